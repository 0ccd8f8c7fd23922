"""Pong's objects, events, continuation rule and overlay."""

from typing import ClassVar

from observerbench.recorder.games.pong.perception import PongObjects, first_sight, next_sight, see_ram, see_screen
from observerbench.recorder.games.pong.tracking import tracking_action
from observerbench.recorder.games.profile import TrackedProfile, point_events
from observerbench.schemas.atari import Setup
from observerbench.schemas.observation import ACTIONS, ObjectObservation


class Pong(TrackedProfile):
    game = "pong"
    task = "atari_pong"
    noop_max = 30
    default_policy = "track"
    extractor = PongObjects()
    action_effects: ClassVar = dict(ACTIONS)
    colours: ClassVar = {"player": "#7df9ff", "opponent": "#ffb3f0", "ball": "#ffe94d"}
    restores_exactly = True

    def first_observation(self, setup: Setup, ram: bytes, screen: bytes) -> ObjectObservation:
        return first_sight(setup, see_screen(screen) if setup.objects == "vision" else see_ram(ram))

    def next_observation(
        self, last: ObjectObservation, action: int, rewards: list[int], ram: bytes, screen: memoryview
    ) -> ObjectObservation:
        seen = see_screen(screen.tobytes()) if last.source == "vision" else see_ram(ram)
        return next_sight(last, seen, action, len(rewards), point_events(rewards) if any(rewards) else ())

    def continuation(self, observation: ObjectObservation) -> int:
        player, _, ball = observation.boxes
        return tracking_action(player, ball)
