"""The decisions of a recorded episode, as they are put to another policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gymnasium.spaces import Discrete

from observerbench.recorder.atari.console import Console
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recording.sights import Sight
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.arrays.parts import parts_of
from observerbench.replay.arrays.reading import AGENT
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
        for part in parts_of(episode, AGENT):
            for observation, step, outcome in zip(part.observations(), part.steps, part.outcomes(), strict=False):
                yield Decided(int(step), observation, int(outcome.action))
        return
    rows = sight.recorded(episode), episode.column("requested_action"), episode.column("by_agent")
    for step, (observation, action, by_agent) in enumerate(zip(*rows, strict=True)):
        if by_agent is not False:
            yield Decided(step, observation, action)


def action_count(episode: EpisodeLog) -> int:
    if episode.atari is not None:
        return Console(episode.atari.setup).action_count
    space = contents_of(episode).spaces().action
    if not isinstance(space, Discrete) or space.start:
        raise InputError(f"Agreement needs actions numbered from 0, and episode {episode.id} has {space}.")
    return int(space.n)
