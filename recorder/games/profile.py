"""What is known of one game beyond its RAM and pixels."""

from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from typing import ClassVar

from observerbench.recorder.games.extractor import Extractor
from observerbench.schemas.atari import Setup
from observerbench.schemas.observation import ObjectObservation


class ObjectRules:
    """Says how to follow objects from one decision to the next. The defaults serve any user's extractor."""

    source: ClassVar[str] = "extractor"
    action_effects: ClassVar[dict[str, str]] = {}
    """What each action does on the screen, by ALE's name for it."""

    def kind_of(self, name: str) -> str:
        return name

    def displacement(self, before: Sequence[int], now: Sequence[int]) -> tuple[int, int]:
        return now[0] - before[0], now[1] - before[1]

    def tracks_ended_by(self, events: Sequence[str]) -> Container[str]:
        """Return the names of the objects that start afresh after these events."""
        return ()


class GameProfile(ObjectRules):
    """A game with a task of its own, in which the actor sees what `extractor` finds in RAM."""

    source = "ram"
    game: ClassVar[str]
    task: ClassVar[str]
    noop_max: ClassVar[int]
    default_policy: ClassVar[str]
    extractor: ClassVar[Extractor]
    colours: ClassVar[dict[str, str]]
    """The colour of each object's outline in an overlay."""
    restores_exactly: ClassVar[bool] = False
    """Whether restoring is proved exact at every step, so that an episode's stretches can replay separately."""


class TrackedProfile(GameProfile, ABC):
    """A game whose observation the console itself keeps, so that steps, snapshots and branches all have it."""

    @abstractmethod
    def first_observation(self, setup: Setup, ram: bytes, screen: bytes) -> ObjectObservation:
        """Return the observation at the start of an episode. `screen` holds palette indices."""

    @abstractmethod
    def next_observation(
        self, last: ObjectObservation, action: int, rewards: list[int], ram: bytes, screen: memoryview
    ) -> ObjectObservation:
        """Return the observation after `action` was held for one raw frame for each of `rewards`."""

    @abstractmethod
    def continuation(self, observation: ObjectObservation) -> int:
        """Return the action that the rule which continues every branch takes on `observation`."""


def point_events(rewards: list[int]) -> tuple[str, ...]:
    return tuple("point_scored" if reward > 0 else "point_lost" for reward in rewards if reward)
