"""Reading the observations, actions and infos of an episode that stores its values."""

from collections.abc import Iterator
from copy import copy
from itertools import chain
from typing import Any, NamedTuple

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.tables.steps import ABSENT_VALUE, stored_values
from observerbench.schemas.values import decode

_OUTCOMES = ("reward", "terminated", "truncated", "info", "agent_reward", "env_action", "env_digest")
_OBSERVATIONS = ("observation", "encoded_observation", "next_observation", "encoded_next_observation")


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
    owed = False  # the last row left its next observation to this one
    for rows in episode.steps(max(0, start - 1), stop, _OBSERVATIONS):
        for before, after in zip(
            stored_values(rows, "observation"), stored_values(rows, "next_observation"), strict=True
        ):
            if owed:
                yield _present(episode, before)
            if not (owed := after is ABSENT_VALUE):
                yield after
    if owed:
        following = episode.log.rows(episode.step_table, episode.id, range(stop, stop + 1), _OBSERVATIONS)
        yield _present(episode, next((stored_values(rows, "observation")[0] for rows in following), ABSENT_VALUE))


def stored_actions(episode: EpisodeLog, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    for rows in episode.steps(start, stop, ("action", "encoded_action")):
        yield from (_present(episode, action) for action in stored_values(rows, "action"))


def stored_infos(episode: EpisodeLog) -> Iterator[Any]:
    """The reset's, and then each step's."""
    return map(_info, chain([env_start(episode).info], episode.column("info")))


def value_steps(episode: EpisodeLog) -> Iterator[ValueStep]:
    actions, observations = stored_actions(episode), stored_observations(episode)
    next(observations)
    for rows in episode.steps(columns=_OUTCOMES):
        for reward, terminated, truncated, info, got, given, digest in zip(*rows.to_pydict().values(), strict=True):
            action = next(actions)
            outcome = next(observations), reward, terminated, truncated, _info(info)
            given = copy(action) if given is None else decode(given)
            yield ValueStep(
                action, *outcome, agent_reward=reward if got is None else got, env_action=given, env_digest=digest
            )


def _info(stored: bytes | None) -> Any:
    return {} if stored is None else decode(stored)


def _present(episode: EpisodeLog, value: Any) -> Any:
    if value is ABSENT_VALUE:
        raise episode.damage("a step lacks its observation or its action")
    return value
