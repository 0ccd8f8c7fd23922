"""The decisions of a recorded episode, as they are put to another policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recording.sights import Sight
from observerbench.replay.arrays.assembly import assemble
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.arrays.games import AGENT
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.schemas.errors import InputError


class Decided(NamedTuple):
    step: int
    observation: Any
    action: int


@dataclass(frozen=True)
class AgentSight:
    """Exactly what the agent of a user's own loop got."""


def decisions(episode: EpisodeLog, sight: Sight | AgentSight) -> Iterator[Decided]:
    """The steps that an agent's wrappers took by themselves were no decisions, and are passed over."""
    if isinstance(sight, AgentSight):
        for chunk in assemble(EpisodeIndex.of([episode]), AGENT):
            observations, actions = chunk.frames.take(chunk.before).tolist(), map(int, chunk.actions.tolist())
            yield from map(Decided, chunk.steps.tolist(), observations, actions)
        return
    rows = sight.recorded(episode), episode.column("requested_action"), episode.column("by_agent")
    for step, (observation, action, by_agent) in enumerate(zip(*rows, strict=True)):
        if by_agent is not False:
            yield Decided(step, observation, action)


def action_count(episode: EpisodeLog) -> int:
    contents = contents_of(episode)
    if (count := contents.action_count()) is None:
        space = contents.spaces().action
        raise InputError(f"Agreement needs actions numbered from 0, and episode {episode.id} has {space}.")
    return count
