"""Rendering the steps of one copy's episode.

Where a picture is costly to reach, the simulator is cached where it stands, and so are the pictures on its way there.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.base import Frame
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.replay.values.cache import SeekCache, SeekKey
from observerbench.replay.values.images import image_in
from observerbench.replay.values.seeking import EpisodeSeek, SeekPosition

_DRAWN_BEFORE = 2048  # steps before a wanted one whose pictures are kept too, for stepping back
_PICTURE_BYTES = 128 * 2**20
_LIVE_SIMULATORS = 4


class _CompressedPicture(NamedTuple):
    shape: tuple[int, ...]
    compressed: bytes


def copy_pictures(episode: EpisodeLog, options: ReplayOptions, first: int, stack: ExitStack) -> Iterator[Frame | None]:
    """Yield the picture before each step from `first` on, and after the last, or None where the environment draws none.

    The rest is as in `copy_positions`.
    """
    seek = EpisodeSeek(episode, options, with_wrappers=False)
    if seek.plan.first is None and not seek.draws_every_step:
        simulators = seek.simulators(stack.enter_context(seek.new_replay("rgb_array")))
        yield from (image_in(simulator.render()) for simulator in islice(simulators, first, None))
    else:
        pictures = _CachedPictures(seek)
        stack.callback(pictures.park)
        yield from map(pictures.at, range(first, len(episode) + 1))


class _LiveCopy:
    """A simulator that draws, and that stands at `position` once it has been taken anywhere."""

    def __init__(self, seek: EpisodeSeek) -> None:
        self.position: SeekPosition | None = None
        self._replay = seek.new_replay("rgb_array")
        self._simulators: Iterator[EnvironmentSimulator] = iter(())

    def close(self) -> None:
        self._replay.simulator.close()

    def draw(self, seek: EpisodeSeek, step: int) -> Frame | None:
        """Go on to a step of the episode and return its picture. It is kept, and so are those on the way."""
        if self.position is None or self.position.key != seek.key:
            for _ in self._simulators:
                pass
            if seek.plan.first is not None:
                seek.play_history(self._replay, None if self.position is None else self.position.ordinal + 1)
            self.position, self._simulators = seek.position(-1), seek.simulators(self._replay)
        for passed in range(self.position.step + 1, step + 1):
            next(self._simulators)
            is_wanted = step - _DRAWN_BEFORE <= passed and _PICTURES.get((seek.key, passed)) is None
            if passed < step and (is_wanted or seek.draws_every_step):
                self._render(seek, passed)
        self.position = seek.position(step)
        return self._render(seek, step)

    def _render(self, seek: EpisodeSeek, step: int) -> Frame | None:
        if (image := image_in(self._replay.simulator.render())) is not None:
            _PICTURES.put(
                (seek.key, step), _CompressedPicture(image.shape, pa.compress(image.tobytes(), "zstd", asbytes=True))
            )
        return image


class _CachedPictures:
    """The pictures of an episode that needs its order, or all earlier pictures. Call `park` after the last is taken."""

    def __init__(self, seek: EpisodeSeek) -> None:
        self._seek = seek
        self._live: _LiveCopy | None = None

    def at(self, step: int) -> Frame | None:
        seek = self._seek
        if (picture := _PICTURES.get((seek.key, step))) is not None:
            pixels = pa.decompress(picture.compressed, np.prod(picture.shape), "zstd")
            return np.frombuffer(pixels, np.uint8).reshape(picture.shape)
        if self._live is None and (position := seek.nearest(_PARKED, step)) and (parked := _PARKED.take(position)):
            with suppress(Exception):  # a new simulator shows whether the fault is the old one's
                return self._draw(parked, step)
        return self._draw(self._live or _LiveCopy(seek), step)

    def park(self) -> None:
        """Keep the simulator for a later seek. MuJoCo's is closed, as it would draw in another's OpenGL context."""
        if (live := self._live) is None:
            return
        if live.position is None or "mujoco" in kind_of(self._seek.episode).environment.libraries:
            live.close()
        else:
            _PARKED.put(live.position, live)

    def _draw(self, live: _LiveCopy, step: int) -> Frame | None:
        self._live = None
        try:
            image = live.draw(self._seek, step)
        except BaseException:
            live.close()
            raise
        self._live = live
        return image


_PARKED: SeekCache[SeekPosition, _LiveCopy] = SeekCache(_LIVE_SIMULATORS, discard=_LiveCopy.close)
_PICTURES: SeekCache[tuple[SeekKey, int], _CompressedPicture] = SeekCache(
    _PICTURE_BYTES, lambda picture: len(picture.compressed) + 512
)
