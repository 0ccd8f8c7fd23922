"""The policy `human`, which also keeps the game to its real speed."""

import time
from typing import Any

from observerbench.play.controls import Joystick, Keyboard
from observerbench.play.window import Window
from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.registry import PROFILES
from observerbench.replay.simulators.base import FPS

_MOST_LATE = 0.1  # seconds that are made up for; a longer stall would be followed by a rush


class Stopped(KeyboardInterrupt):
    """The person left in the middle of a game."""


class Human:
    name = "human"

    def __init__(self, console: Console) -> None:
        game = console.setup.cartridge.game
        self._joystick = Joystick(console.emulator.meanings, PROFILES[game].action_effects if game in PROFILES else {})
        self._picture = console.rgb
        self._window = Window(f"{game} - obench play", self._picture, self._joystick.usable)
        self._keyboard = Keyboard()
        self._action = self._game = ""
        self._due = 0.0

    def is_ready(self, number: int, games: int) -> bool:
        """Wait for a key that begins a game, and return False if the person stops instead."""
        self._game = f"Game {number} of {games}"
        self._keyboard.paused = True
        self._keyboard.take()
        self._wait("Press Space or an arrow to start" if number == 1 else "Game over. Press Space for the next")
        return not self._keyboard.stopped

    def act(self, observation: Any) -> int:
        while True:
            self._wait("Paused. Press P to go on")
            if self._keyboard.stopped:
                raise Stopped
            if (action := self._joystick.action(self._keyboard.take())) is not None:
                self._action = self._joystick.meanings[action]
                return action
            self._show()  # a game without NOOP waits for a move

    def watch(self, console: Console) -> None:
        self._picture = console.rgb
        self._show(f"{self._action}  ·  {self._game}  ·  step {console.steps:,}")

    def _wait(self, banner: str) -> None:
        while self._keyboard.paused and not self._keyboard.stopped:
            self._show(banner=banner)

    def _show(self, status: str | None = None, banner: str | None = None) -> None:
        """Draw one frame, wait until the next is due, and read the keyboard."""
        self._window.draw(self._picture, self._keyboard.held, status or self._game, banner)
        now = time.monotonic()
        self._due = (self._due if now - self._due < _MOST_LATE else now) + 1 / FPS
        time.sleep(max(0, self._due - now))
        self._keyboard.poll()
