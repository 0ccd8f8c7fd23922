"""Reading the observations, actions and infos of an episode that stores its values."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import pyarrow as pa

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.tables.steps import ABSENT_VALUE, stored_values
from observerbench.schemas.values import decode

_OUTCOMES = ("reward", "terminated", "truncated", "info", "agent_reward", "env_action", "env_digest")
_OBSERVATIONS = ("observation", "encoded_observation", "next_observation", "encoded_next_observation")
_ACTIONS = ("action", "encoded_action")
_STEP = (*_OUTCOMES, *_OBSERVATIONS, *_ACTIONS)


class ValueStep(NamedTuple):
    """A step's action and what followed it. `env_action` is the action that got past any vector wrappers."""

    action: Any
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Any
    agent_reward: float
    env_action: Any
    env_digest: int | None


def env_start(episode: EpisodeLog) -> EnvStart:
    assert episode.start.env is not None
    return episode.start.env


def stored_observations(episode: EpisodeLog, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    """The observations before steps `start` to `stop`, and the one after the last."""
    stop = len(episode) if stop is None else stop
    if start == 0:
        yield decode(env_start(episode).observation)
    step = max(0, start - 1)
    for rows in episode.steps(step, stop, _OBSERVATIONS):
        step += len(rows)
        yield from _next_observations(episode, rows, step, _OBSERVATIONS)


def stored_actions(episode: EpisodeLog, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    for rows in episode.steps(start, stop, _ACTIONS):
        yield from (_present(episode, action) for action in stored_values(rows, "action"))


def stored_infos(episode: EpisodeLog) -> Iterator[Any]:
    """The reset's, and then each step's."""
    return map(_info, chain([env_start(episode).info], episode.column("info")))


def value_steps(episode: EpisodeLog) -> Iterator[ValueStep]:
    step = 0
    for rows in episode.steps(columns=_STEP):
        step += len(rows)
        values = stored_values(rows, "action"), _next_observations(episode, rows, step, _STEP)
        outcomes = (rows.column(name).to_pylist() for name in _OUTCOMES)
        for action, seen, reward, terminated, truncated, info, got, given, digest in zip(
            *values, *outcomes, strict=True
        ):
            given = copy(_present(episode, action)) if given is None else decode(given)
            got = reward if got is None else got
            yield ValueStep(action, seen, reward, terminated, truncated, _info(info), got, given, digest)


def _next_observations(episode: EpisodeLog, rows: pa.Table, stop: int, columns: Sequence[str]) -> list[Any]:
    """Of the rows that end at step `stop`. One that lacks its own has left it to the next row."""
    befores, afters = stored_values(rows, "observation")[1:], stored_values(rows, "next_observation")
    if afters[-1] is ABSENT_VALUE:  # the same columns, so that the row group is decoded once
        following = episode.log.rows(episode.step_table, episode.id, range(stop, stop + 1), columns)
        afters[-1] = next((stored_values(row, "observation")[0] for row in following), ABSENT_VALUE)
    pairs = zip_longest(befores, afters, fillvalue=ABSENT_VALUE)
    return [_present(episode, before) if after is ABSENT_VALUE else after for before, after in pairs]


def _info(stored: bytes | None) -> Any:
    return {} if stored is None else decode(stored)


def _present(episode: EpisodeLog, value: Any) -> Any:
    if value is ABSENT_VALUE:
        raise episode.damage("a step lacks its observation or its action")
    return value
