"""What a policy is shown. Each kind makes the same observations live as from a recording."""

import json
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from msgspec.structs import replace

from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.extracted import LastStep, ObjectTracker
from observerbench.recorder.games.extractor import ConsoleFrame, Extractor, FoundObject
from observerbench.recorder.games.profile import ObjectRules, TrackedProfile
from observerbench.recorder.games.registry import PROFILES, TRACKED, profile_of
from observerbench.recorder.games.stored import found_by
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recording.moments import Moment, live_moment, stored_moments
from observerbench.replay.atari.screens import PIXELS
from observerbench.replay.atari.seek import atari_start
from observerbench.replay.episodes.stacks import FrameStack, RecentFrames
from observerbench.schemas.atari import Setup
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import AtariStep
from observerbench.schemas.observation import ObjectObservation

Look = Callable[[Moment], Any]
"""Is given each moment of one episode in turn."""


@dataclass(frozen=True)
class Sight:
    """`kind` is `ram`, `rgb`, `gray84` or `objects`, which are the `extractor`'s or else the game's bundled ones."""

    kind: str
    extractor: Extractor | None = None
    frame_stack: int | None = None

    def recorded(self, episode: EpisodeLog) -> Iterator[Any]:
        """The observation before each of the episode's steps."""
        look, _ = self.open(episode.id, atari_start(episode).setup, _stored_observations(episode))
        return map(look, islice(stored_moments(episode), len(episode)))

    def open(self, episode_id: str, setup: Setup, tracked: Look) -> tuple[Look, ObjectTracker | None]:
        """`tracked` gives the observation that the console keeps, if it keeps one."""
        look: Look
        game, tracker = setup.cartridge.game, None
        if self.kind in PIXELS:
            look = lambda moment: moment.screens(self.kind, moment.step)  # noqa: E731
        elif self.kind == "ram":
            look = lambda moment: np.frombuffer(bytearray(moment.ram), np.uint8)  # noqa: E731
        elif self.extractor is None and game in TRACKED:
            look = tracked if setup.objects else _from_ram(TRACKED[game], setup)
        else:
            tracker = objects = self._tracker_for(episode_id, setup)
            look = lambda moment: objects.observe(moment.frame(), moment.step, moment.last)  # noqa: E731
        return look if self.frame_stack is None else _stacked(look, self.frame_stack), tracker

    def _tracker_for(self, episode_id: str, setup: Setup) -> ObjectTracker:
        meanings = Console(setup).emulator.meanings
        if self.extractor is not None:
            return ObjectTracker(self.extractor, ObjectRules(), setup, meanings, episode_id)
        if (profile := PROFILES.get(setup.cartridge.game)) is None:
            raise no_objects(setup.cartridge.game)
        return ObjectTracker(profile.extractor, profile, setup, meanings, episode_id)


class LiveSight:
    """A sight, for the recording loop."""

    def __init__(self, sight: Sight) -> None:
        self._sight = sight
        self._before: LastStep | None = None

    def begin(self, episode_id: str, console: Console, earlier: EpisodeLog | None) -> None:
        def tracked(moment: Moment) -> Any:
            return next(stored) if moment.step < console.steps else console.observation

        self._console, self._before = console, None
        stored = iter(()) if earlier is None else earlier.column("observation")
        self._look, self._tracker = self._sight.open(episode_id, console.setup, tracked)
        if earlier is not None:
            # A stack needs only its own depth, but an extractor may remember anything.
            first = 0 if self._sight.kind == "objects" else len(earlier) - (self._sight.frame_stack or 1)
            for moment in stored_moments(earlier):
                if moment.step == len(earlier):
                    self._before = moment.last
                elif moment.step >= first:
                    self._look(moment)

    def look(self, last: AtariStep | None) -> Any:
        return self._look(live_moment(self._console, LastStep.of(last) if last else self._before))

    def facts(self) -> Sequence[Event]:
        return () if self._tracker is None else (self._tracker.found,)


def kind_of(observation: str | None, setup: Setup) -> str:
    """What the setting `observation` shows. In a profile's task, `ram` and `vision` name the source of objects."""
    if observation in (None, "ram", "vision"):
        return "ram" if profile_of(setup) is None else "objects"
    return observation


def live_sight(sight: Sight, setup: Setup) -> Sight | None:
    """None if the console's own observation is just that, which the recording loop then takes directly."""
    return None if sight == Sight("objects" if setup.objects else "ram") else sight


def recorded_sight(episode: EpisodeLog) -> Sight:
    """What the episode's own actor was shown, with an extractor's objects read from the log."""
    settings = json.loads(episode.run.settings)
    extractor = _Logged(episode, name) if (name := settings.get("extractor")) else None
    kind = kind_of(settings.get("observation"), atari_start(episode).setup)
    return Sight(kind, extractor, settings.get("frame_stack"))


def no_objects(game: str) -> InputError:
    return InputError(f"There are bundled objects for {' and '.join(PROFILES)}. For {game}, give an extractor.")


class _Logged:
    """An extractor that repeats what another found."""

    def __init__(self, episode: EpisodeLog, name: str) -> None:
        self.name, self._episode = name, episode

    def reset(self) -> None:
        self._steps = found_by(self._episode, self.name)

    def extract(self, frame: ConsoleFrame) -> list[FoundObject]:
        return next(self._steps)


def _stored_observations(episode: EpisodeLog) -> Look:
    observations = episode.column("observation")
    return lambda moment: next(observations)


def _from_ram(profile: TrackedProfile, setup: Setup) -> Look:
    """For a recording that lacks the observation, the one that the console would have kept."""
    seen: ObjectObservation

    def look(moment: Moment) -> dict[str, Any]:
        nonlocal seen
        if (last := moment.last) is None:
            seen = profile.first_observation(replace(setup, objects="ram"), moment.ram, b"")
        else:
            seen = profile.next_observation(seen, last.action, last.rewards, moment.ram, memoryview(b""))
        return seen.to_dict()

    return look


def _stacked(look: Look, depth: int) -> Look:
    """Oldest first. The episode's first observation fills the stack."""
    recent = RecentFrames(FrameStack(depth))

    def stacked(moment: Moment) -> Any:
        frames = recent.push(seen := look(moment))
        return np.stack(frames) if isinstance(seen, np.ndarray) else [deepcopy(frame) for frame in frames]

    return stacked
