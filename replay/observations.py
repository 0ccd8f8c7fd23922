"""What a policy is shown. Each kind of observation is made in the same way from a live console as from a recording."""

import json
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.extracted import LastStep, ObjectTracker
from observerbench.recorder.games.extractor import ConsoleFrame, Extractor, FoundObject, Screens
from observerbench.recorder.games.profile import ObjectRules, TrackedProfile
from observerbench.recorder.games.registry import PROFILES, TRACKED, profile_of
from observerbench.recorder.games.stored import found_by
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.atari.screens import PIXELS, screen_of
from observerbench.replay.atari.seek import atari_start
from observerbench.replay.episodes.lineage import earlier_steps
from observerbench.replay.episodes.stacks import FrameStack, RecentFrames
from observerbench.replay.gray import Picture
from observerbench.schemas.atari import Setup
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import AtariStep
from observerbench.schemas.observation import ObjectObservation


class DecisionPoint(NamedTuple):
    """The console just before a decision, with the `last` step if there was one.

    A point on the way to a branch has the observation that the console `kept` there, if it kept one.
    """

    step: int
    ram: bytes
    screens: Screens
    last: LastStep | None
    kept: Any = None

    def frame(self) -> ConsoleFrame:
        return ConsoleFrame(self.ram, self.screens, self.step)


def _live_point(console: Console, last: LastStep | None) -> DecisionPoint:
    return DecisionPoint(console.steps, console.ram, partial(_live_screen, console), last)


def _stored_points(episode: EpisodeLog) -> Iterator[DecisionPoint]:
    """Yield the point before each step, and one after the last. It replays only as far as pictures are asked for."""
    screens, lasts = StoredScreens(episode), chain([None], _last_steps(episode))
    for step, (ram, last) in enumerate(zip(stored_rams(episode), lasts, strict=True)):
        yield DecisionPoint(step, ram, screens, last)


Lead = Sequence[tuple[EpisodeLog, int]]
"""The episodes that led to a branch, the oldest first, each with the number of its steps that did."""


def _observe_lead(lead: Lead, observe: "ObservationMaker") -> LastStep | None:
    """Show the maker each point on the way to a branch, to fill its stacks and tracks. Return the last step."""
    last = None
    for episode, steps in lead:
        kept = episode.column("observation")
        for point in islice(_stored_points(episode), steps + 1):
            last = point.last or last
            if point.step < steps:
                observe(point._replace(last=last, kept=next(kept)))
    return last


def stored_rams(episode: EpisodeLog) -> Iterator[bytes]:
    """Yield the RAM before each step, and after the last."""
    atari_start(episode)  # which raises unless the episode is an Atari game that replays
    return (ram.tobytes() for ram in contents_of(episode).observations("ram"))


class StoredScreens:
    """Gives a recorded episode's pictures, as `Screens`. Nothing is replayed until it is called."""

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
    return screen_of(console, kind)


def _last_steps(episode: EpisodeLog) -> Iterator[LastStep]:
    rewards = contents_of(episode).rewards()
    for rows in episode.steps(columns=["requested_action", "hold_frames", "rewards", "events"]):
        for action, hold, by_frame, events in zip(*rows.to_pydict().values(), strict=True):
            total = next(rewards)  # a wrapped environment tells only the sum
            yield LastStep(action, by_frame or [0] * (hold - 1) + [int(total)], events)


def _too_late(step: int) -> InputError:
    return InputError(f"The picture before step {step} is gone. Read frame.rgb within extract, and keep the array.")


ObservationMaker = Callable[[DecisionPoint], Any]
"""Returns the observation at a point. It must be given each point of one episode in turn."""


@dataclass(frozen=True)
class ObservationSpec:
    """Says what a policy is shown: a `kind` of observation, perhaps in stacks.

    The kind is `ram`, `rgb`, `gray84` or `objects`. Objects are the `extractor`'s, or else the game's bundled ones.
    """

    kind: str
    extractor: Extractor | None = None
    frame_stack: int | None = None

    def remembers(self, setup: Setup) -> bool:
        """Return whether an observation depends on earlier ones, in a way that the console does not keep."""
        is_kept = self.extractor is None and setup.objects is not None
        return self.frame_stack is not None or (self.kind == "objects" and not is_kept)

    def recorded(self, episode: EpisodeLog) -> Iterator[Any]:
        """Yield the observation before each of the episode's steps."""
        setup = atari_start(episode).setup
        observe, _ = self.open(episode.id, setup, _stored_observations(episode))
        last = _observe_lead(earlier_steps(episode), observe) if self.remembers(setup) else None
        points = islice(_stored_points(episode), len(episode))
        return (observe(point._replace(last=point.last or last)) for point in points)

    def open(
        self, episode_id: str, setup: Setup, tracked: ObservationMaker
    ) -> tuple[ObservationMaker, ObjectTracker | None]:
        """Return the maker of one episode's observations, and the tracker of its objects if it needs one.

        `tracked` gives the observation that the console keeps, if it keeps one.
        """
        observe: ObservationMaker
        game, tracker = setup.cartridge.game, None
        if self.kind in PIXELS:
            observe = partial(_picture_at, self.kind)
        elif self.kind == "ram":
            observe = _ram_at
        elif self.extractor is None and game in TRACKED:
            observe = (lambda point: point.kept or tracked(point)) if setup.objects else _from_ram(TRACKED[game], setup)
        else:
            tracker = self._tracker_for(episode_id, setup)
            observe = partial(_objects_at, tracker)
        if self.frame_stack is not None:
            observe = _stacked(observe, self.frame_stack)
        return observe, tracker

    def _tracker_for(self, episode_id: str, setup: Setup) -> ObjectTracker:
        meanings = Console(setup).emulator.meanings
        if self.extractor is not None:
            return ObjectTracker(self.extractor, ObjectRules(), setup, meanings, episode_id)
        if (profile := PROFILES.get(setup.cartridge.game)) is None:
            raise no_objects(setup.cartridge.game)
        return ObjectTracker(profile.extractor, profile, setup, meanings, episode_id)


class LiveObservations:
    """Makes the observations of a spec for the recording loop, step by step. A branch goes on from its `lead`."""

    def __init__(self, spec: ObservationSpec, lead: Lead = ()) -> None:
        self._spec, self._lead = spec, lead
        self._before: LastStep | None = None

    def begin(self, episode_id: str, console: Console, earlier: EpisodeLog | None) -> None:
        """Begin an episode. If it is being resumed, go through its `earlier` steps to rebuild stacks and tracks."""

        def tracked(point: DecisionPoint) -> Any:
            return next(stored) if point.step < console.steps else console.observation

        self._console = console
        stored = iter(()) if earlier is None else earlier.column("observation")
        self._observe, self._tracker = self._spec.open(episode_id, console.setup, tracked)
        self._before = _observe_lead(self._lead, self._observe)
        if earlier is not None:
            # A stack needs only its own depth, but an extractor may remember anything.
            first = 0 if self._spec.kind == "objects" else len(earlier) - (self._spec.frame_stack or 1)
            for point in _stored_points(earlier):
                if point.step == len(earlier):
                    self._before = point.last
                elif point.step >= first:
                    self._observe(point)

    def observe(self, last: AtariStep | None) -> Any:
        return self._observe(_live_point(self._console, LastStep.of(last) if last else self._before))

    def facts(self) -> Sequence[Event]:
        return () if self._tracker is None else (self._tracker.found,)


def observation_kind_of(observation: str | None, setup: Setup) -> str:
    """Return the kind of observation that the setting `observation` asks for.

    In a profile's task, `ram` and `vision` name the source of the objects.
    """
    if observation in (None, "ram", "vision"):
        return "ram" if profile_of(setup) is None else "objects"
    return observation


def live_spec(spec: ObservationSpec, setup: Setup) -> ObservationSpec | None:
    """Return the spec, or None if it is the console's own observation, which the loop then takes directly."""
    return None if spec == ObservationSpec("objects" if setup.objects else "ram") else spec


def recorded_spec(episode: EpisodeLog) -> ObservationSpec:
    """Return what the episode's own policy was shown, with an extractor's objects read from the log."""
    settings = json.loads(episode.run.settings)
    extractor = _LoggedExtractor(episode, name) if (name := settings.get("extractor")) else None
    kind = observation_kind_of(settings.get("observation"), atari_start(episode).setup)
    return ObservationSpec(kind, extractor, settings.get("frame_stack"))


def no_objects(game: str) -> InputError:
    return InputError(f"There are bundled objects for {' and '.join(PROFILES)}. For {game}, give an extractor.")


class _LoggedExtractor:
    """Repeats the objects that an extractor logged."""

    def __init__(self, episode: EpisodeLog, name: str) -> None:
        self.name, self._episode = name, episode

    def reset(self) -> None:
        self._steps = found_by(self._episode, self.name)

    def extract(self, frame: ConsoleFrame) -> list[FoundObject]:
        return next(self._steps)


def _picture_at(kind: str, point: DecisionPoint) -> Any:
    return point.screens(kind, point.step)


def _ram_at(point: DecisionPoint) -> Any:
    return np.frombuffer(bytearray(point.ram), np.uint8)


def _objects_at(tracker: ObjectTracker, point: DecisionPoint) -> dict[str, Any]:
    return tracker.observe(point.frame(), point.step, point.last)


def _stored_observations(episode: EpisodeLog) -> ObservationMaker:
    observations = episode.column("observation")
    return lambda point: next(observations)


def _from_ram(profile: TrackedProfile, setup: Setup) -> ObservationMaker:
    """Make the observation that the console would have kept, for a recording that lacks it."""
    seen: ObjectObservation

    def observe(point: DecisionPoint) -> dict[str, Any]:
        nonlocal seen
        if (last := point.last) is None:
            seen = profile.first_observation(replace(setup, objects="ram"), point.ram, b"")
        else:
            seen = profile.next_observation(seen, last.action, last.rewards, point.ram, memoryview(b""))
        return seen.to_dict()

    return observe


def _stacked(observe: ObservationMaker, depth: int) -> ObservationMaker:
    """Stack observations oldest first. The episode's first observation fills the stack."""
    recent = RecentFrames(FrameStack(depth))

    def stacked(point: DecisionPoint) -> Any:
        frames = recent.push(seen := observe(point))
        return np.stack(frames) if isinstance(seen, np.ndarray) else [deepcopy(frame) for frame in frames]

    return stacked
