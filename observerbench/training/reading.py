"""An episode as two streams: its T+1 observations, and what was done and got at its T steps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from observerbench.recorder.log.episode import EpisodeLog
from observerbench.replay.seek import atari_start, read_script
from observerbench.schemas.errors import InputError, suggestion
from observerbench.schemas.values import decode
from observerbench.training.objects import object_columns, object_features
from observerbench.training.pixels import screens

PIXELS = ("rgb", "gray84")
ATARI_KINDS = (*PIXELS, "ram", "objects")
VALUES = "values"
"""The one kind of observation that other environments have: what they returned."""


class Outcome(NamedTuple):
    action: Any
    reward: float
    terminated: bool
    truncated: bool


def observation_kind(episode: EpisodeLog, asked: str | None, default: str = "rgb") -> str:
    if asked is not None and asked not in ATARI_KINDS:
        raise InputError(f"Unknown observations {asked!r}. {suggestion(str(asked), ATARI_KINDS)}")
    if episode.atari is None:
        if asked is not None:
            raise InputError(
                f"Episode {episode.id} is of {episode.start.game}, and holds only the observations that it returned. "
                f"Leave out the choice of {asked}, which is for Atari recordings."
            )
        return VALUES
    if (asked or default) == "objects" and episode.atari.setup.objects is None:
        raise InputError(
            f"Episode {episode.id} has no object observations, which the task atari_pong records. "
            "Choose rgb, gray84 or ram."
        )
    return asked or default


def observations_of(episode: EpisodeLog, kind: str) -> Iterator[Any]:
    if kind in PIXELS:
        yield from screens(read_script(episode), kind)
    elif kind == "objects":
        for column in object_columns(episode):
            yield from object_features(column)
    elif (start := episode.start.env) is not None:
        yield decode(start.observation)
        yield from map(decode, stored_column(episode, "next_observation"))
    else:
        yield np.frombuffer(atari_start(episode).ram, np.uint8)
        yield from (np.frombuffer(ram, np.uint8) for ram in stored_column(episode, "ram"))


def outcomes_of(episode: EpisodeLog) -> Iterator[Outcome]:
    """An episode that stopped without terminating has its last step truncated."""
    atari, last = episode.atari is not None, len(episode) - 1
    columns = ["step", "requested_action" if atari else "action", "reward", "terminated", "truncated"]
    for rows in episode.steps(columns=columns):
        for step, action, reward, terminated, truncated in zip(*rows.to_pydict().values(), strict=True):
            stopped = step == last and not terminated
            yield Outcome(action if atari else decode(action), reward, terminated, truncated or stopped)


def stored_column(episode: EpisodeLog, name: str) -> Iterator[Any]:
    for rows in episode.steps(columns=[name]):
        yield from rows[name].to_pylist()
