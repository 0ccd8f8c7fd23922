"""Regenerating and compressing the screens of many episodes, here or on workers."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from observerbench.recorder.jobs.pool import Workers
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.screens import screens, split_inputs
from observerbench.replay.atari.seek import RecordedInputs, read_inputs
from observerbench.replay.gray import Picture

Encode = Callable[[Picture], bytes]

_STRETCH_STEPS = 512


def encoded_screens(episodes: Iterable[EpisodeLog], kind: str, encode: Encode, workers: Workers) -> Iterator[bytes]:
    """Yield each episode's T+1 screens, one episode after another. A worker gets its inputs, and needs no disk."""
    if workers.executor is None:
        for episode in episodes:
            yield from map(encode, screens(read_inputs(episode), kind))
        return
    stretches = (inputs for episode in episodes for inputs in split_inputs(episode, _STRETCH_STEPS))
    for stretch in workers.map(partial(_encode_stretch, kind, encode), stretches, ahead=2):
        yield from stretch


def _encode_stretch(kind: str, encode: Encode, inputs: RecordedInputs) -> list[bytes]:
    return [encode(screen) for screen in screens(inputs, kind)]
