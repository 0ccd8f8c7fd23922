"""Freeway's profile: the left chicken and the ten cars.

The RAM addresses derive from OCAtari (MIT licence, © 2023 Quentin Delfosse and others). See NOTICE.
"""

from collections.abc import Container, Sequence
from typing import ClassVar

from observerbench.recorder.games.extractor import ConsoleFrame, FoundObject
from observerbench.recorder.games.profile import GameProfile

CARS = tuple(f"car_{lane}" for lane in range(10))
"""The cars' names, from the top lane down."""
_WIDTH = 160


class FreewayObjects:
    name = "freeway-ocatari-derived-v1"

    def extract(self, frame: ConsoleFrame) -> list[FoundObject]:
        ram = frame.ram.tolist()
        cars = [(name, ram[117 - lane] - 3, 27 + 16 * lane, 8, 10) for lane, name in enumerate(CARS)]
        return [("player", 44, 193 - ram[14], 6, 8), *cars]


class Freeway(GameProfile):
    game = "freeway"
    task = "atari_freeway"
    noop_max = 30
    default_policy = "random"
    extractor = FreewayObjects()
    action_effects: ClassVar = {"NOOP": "hold", "UP": "up", "DOWN": "down"}
    colours: ClassVar = {"player": "#7df9ff", **dict.fromkeys(CARS, "#ffb3f0")}

    def kind_of(self, name: str) -> str:
        return "chicken" if name == "player" else "car"

    def displacement(self, before: Sequence[int], now: Sequence[int]) -> tuple[int, int]:
        """Return how far an object moved, given that a car which leaves one side comes in at the other.

        No car covers half the road in the longest hold, so the shorter way round is the right one.
        """
        return (now[0] - before[0] + _WIDTH // 2) % _WIDTH - _WIDTH // 2, now[1] - before[1]

    def tracks_ended_by(self, events: Sequence[str]) -> Container[str]:
        """End the chicken's track at a crossing, which puts it back at the bottom."""
        return ("player",) if "point_scored" in events else ()
