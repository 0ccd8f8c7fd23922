"""An episode as two streams: its T+1 observations, and what was done and got at its T steps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.contents import ATARI_KINDS, contents_of
from observerbench.schemas.errors import InputError, suggestion

AGENT = "agent"
"""The kind that every environment has: what its agent got. It is read through `parts_of`."""


class Outcome(NamedTuple):
    action: Any
    reward: float
    terminated: bool
    truncated: bool


def observation_kind(episode: EpisodeLog, asked: str | None, default: str = "rgb") -> str:
    if asked == AGENT:
        return AGENT
    if asked is not None and asked not in ATARI_KINDS:
        raise InputError(f"Unknown observations {asked!r}. {suggestion(str(asked), (*ATARI_KINDS, AGENT))}")
    return contents_of(episode).observation_kind(asked, default)


def observations_of(episode: EpisodeLog, kind: str) -> Iterator[Any]:
    if kind == AGENT:
        raise InputError(f"The observations 'agent' of {episode.id} cannot be read as one stream. Choose another kind.")
    return contents_of(episode).observations(kind)


def outcomes_of(episode: EpisodeLog) -> Iterator[Outcome]:
    """An episode that stopped without terminating has its last step truncated."""
    contents, last = contents_of(episode), len(episode) - 1
    actions, rewards = contents.actions(), contents.rewards()
    for rows in episode.steps(columns=["step", "terminated", "truncated"]):
        for step, terminated, truncated in zip(*rows.to_pydict().values(), strict=True):
            yield Outcome(next(actions), next(rewards), terminated, truncated or (step == last and not terminated))
