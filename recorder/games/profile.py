"""What is known of one game beyond its RAM and pixels."""

from abc import ABC, abstractmethod
from typing import ClassVar

from observerbench.schemas.atari import Setup
from observerbench.schemas.observation import ObjectObservation


class GameProfile(ABC):
    """A game with a task of its own, in which the actor sees objects."""

    game: ClassVar[str]
    task: ClassVar[str]
    noop_max: ClassVar[int]
    default_policy: ClassVar[str]
    action_effects: ClassVar[dict[str, str]]
    """What each action does on the screen, by ALE's name for it."""
    colours: ClassVar[dict[str, str]]
    """Of each object's outline in an overlay."""
    restores_exactly: ClassVar[bool] = False
    """Whether a restore is proved at every step, so that stretches of an episode may play apart."""

    @abstractmethod
    def first_observation(self, setup: Setup, ram: bytes, screen: bytes) -> ObjectObservation:
        """`screen` holds palette indices."""

    @abstractmethod
    def next_observation(
        self, last: ObjectObservation, action: int, rewards: list[int], ram: bytes, screen: memoryview
    ) -> ObjectObservation:
        """What the actor sees, events included, after requesting `action` for a raw frame for each of `rewards`."""

    @abstractmethod
    def continuation(self, observation: ObjectObservation) -> int:
        """The action of the rule that continues every branch."""
