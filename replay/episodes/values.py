"""The observations, actions and infos of one episode that stores its values, one by one and in their recorded types."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, cast

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.reader import read
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.values import decode

_CHUNK_BYTES = 2**20  # a caller often wants only the first few


def env_start(episode: EpisodeLog) -> EnvStart:
    return cast(EnvStart, episode.start.env)


def stored_observations(episode: EpisodeLog, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    """Yield the observations before steps `start` to `stop`, and the one after the last."""
    stop = len(episode) if stop is None else stop
    if start == 0:
        yield decode(env_start(episode).observation)
    for chunk in read([episode], ["next_observation"], range(max(0, start - 1), stop), _CHUNK_BYTES):
        yield from chunk.next_observations.tolist()


def stored_actions(episode: EpisodeLog) -> Iterator[Any]:
    for chunk in read([episode], ["action"]):
        yield from chunk.actions.tolist()


def stored_infos(episode: EpisodeLog) -> Iterator[Any]:
    """Yield the reset's info, and then each step's."""
    for stored in chain([env_start(episode).info], episode.column("info")):
        yield {} if stored is None else decode(stored)
