"""Turning the keys that a person holds into one of the game's actions."""

from collections.abc import Mapping, Sequence, Set

from observerbench.play.sdl import pygame

# By position, so that WASD is the same square on every layout.
_CONTROL_OF_KEY = {
    **dict.fromkeys((pygame.KSCAN_UP, pygame.KSCAN_W), "UP"),
    **dict.fromkeys((pygame.KSCAN_DOWN, pygame.KSCAN_S), "DOWN"),
    **dict.fromkeys((pygame.KSCAN_LEFT, pygame.KSCAN_A), "LEFT"),
    **dict.fromkeys((pygame.KSCAN_RIGHT, pygame.KSCAN_D), "RIGHT"),
    pygame.KSCAN_SPACE: "FIRE",
}


class Keyboard:
    """Tracks which controls are held, and whether the person has paused or stopped. Any control ends a pause."""

    def __init__(self) -> None:
        self.paused = True
        self.stopped = False
        self._down: set[int] = set()
        self._tapped: set[int] = set()

    @property
    def held(self) -> set[str]:
        return {_CONTROL_OF_KEY[key] for key in self._down}

    def take(self) -> set[str]:
        """Return the controls that are held, or that were tapped since the last call."""
        keys, self._tapped = self._down | self._tapped, set()
        return {_CONTROL_OF_KEY[key] for key in keys}

    def poll(self) -> None:
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                self.stopped = True
            elif event.type == pygame.WINDOWFOCUSLOST:
                self.paused = True
            elif event.type == pygame.KEYUP:
                self._down.discard(event.scancode)
            elif event.type == pygame.KEYDOWN:
                self._press(event.key, event.scancode)

    def _press(self, key: int, position: int) -> None:
        if position in _CONTROL_OF_KEY:
            self._down.add(position)
            self._tapped.add(position)
            self.paused = False
        elif key == pygame.K_p:
            self.paused = not self.paused
        elif key == pygame.K_ESCAPE:
            self.stopped = True


CONTROLS = ("UP", "DOWN", "LEFT", "RIGHT", "FIRE")


class Joystick:
    """Maps held controls to a game's actions.

    `effects` says where an action moves the player if its name does not: in Pong, RIGHT goes up.
    """

    def __init__(self, meanings: Sequence[str], effects: Mapping[str, str]) -> None:
        self.meanings = list(meanings)
        self._needs = [{control for control in CONTROLS if control in meaning} for meaning in meanings]
        self._stands_for = {effect.upper(): name for name, effect in effects.items() if name in CONTROLS}
        used = {control for needs in self._needs for control in needs}
        self.usable = used | {control for control in CONTROLS if self._stands_for.get(control) in used}

    def action(self, held: Set[str]) -> int | None:
        """Return the action that uses most of the held controls, or None if none fits and the game has no NOOP."""
        pressed = {*held, *(self._stands_for[control] for control in held if control in self._stands_for)}
        for opposites in ({"UP", "DOWN"}, {"LEFT", "RIGHT"}):
            if opposites <= pressed:
                pressed -= opposites
        fitting = [action for action, needs in enumerate(self._needs) if needs <= pressed]
        return max(fitting, key=lambda action: len(self._needs[action]), default=None)
