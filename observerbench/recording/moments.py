"""The moment before a decision, from a live console or from a recording."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.extracted import LastStep
from observerbench.recorder.games.extractor import ConsoleFrame, Screens
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.atari.seek import atari_start
from observerbench.replay.gray import Picture, luminance, shrink
from observerbench.schemas.errors import InputError


class Moment(NamedTuple):
    step: int
    ram: bytes
    screens: Screens
    last: LastStep | None

    def frame(self) -> ConsoleFrame:
        return ConsoleFrame(self.ram, self.screens, self.step)


def live_moment(console: Console, last: LastStep | None) -> Moment:
    return Moment(console.steps, console.ram, partial(_live_screen, console), last)


def stored_moments(episode: EpisodeLog) -> Iterator[Moment]:
    """All T+1. The episode is replayed only as far as pictures are asked for."""
    screens, lasts = StoredScreens(episode), chain([None], _last_steps(episode))
    for step, (ram, last) in enumerate(zip(stored_rams(episode), lasts, strict=True)):
        yield Moment(step, ram, screens, last)


def stored_rams(episode: EpisodeLog) -> Iterator[bytes]:
    """All T+1."""
    atari_start(episode)
    return (ram.tobytes() for ram in contents_of(episode).observations("ram"))


class StoredScreens:
    """An episode's `Screens`. Nothing is replayed until it is called."""

    def __init__(self, episode: EpisodeLog) -> None:
        self._episode = episode
        self._replays: dict[str, Iterator[tuple[int, Any]]] = {}
        self._step = -1

    def __call__(self, kind: str, step: int) -> Picture:
        if step <= self._step:
            raise _too_late(step)
        if kind not in self._replays:
            self._replays[kind] = enumerate(contents_of(self._episode).observations(kind))
        self._step = step
        picture: Picture = next(picture for at, picture in self._replays[kind] if at == step)
        return picture


def _live_screen(console: Console, kind: str, step: int) -> Picture:
    if step != console.steps:
        raise _too_late(step)
    if kind == "rgb":
        return console.rgb
    return shrink(console.emulator.ale.getScreenGrayscale() if console.kept_rgb is None else luminance(console.rgb))


def _last_steps(episode: EpisodeLog) -> Iterator[LastStep]:
    rewards = contents_of(episode).rewards()
    for rows in episode.steps(columns=["requested_action", "hold_frames", "rewards", "events"]):
        for action, hold, by_frame, events in zip(*rows.to_pydict().values(), strict=True):
            total = next(rewards)  # a wrapped environment tells only the sum
            yield LastStep(action, by_frame or [0] * (hold - 1) + [int(total)], events)


def _too_late(step: int) -> InputError:
    return InputError(f"The picture before step {step} is gone. Read frame.rgb within extract, and keep the array.")
