"""What the person holds, and whether they have asked to pause or stop."""

from observerbench.play.sdl import pygame

# By position, so that WASD is the same square on every layout.
_CONTROLS = {
    **dict.fromkeys((pygame.KSCAN_UP, pygame.KSCAN_W), "UP"),
    **dict.fromkeys((pygame.KSCAN_DOWN, pygame.KSCAN_S), "DOWN"),
    **dict.fromkeys((pygame.KSCAN_LEFT, pygame.KSCAN_A), "LEFT"),
    **dict.fromkeys((pygame.KSCAN_RIGHT, pygame.KSCAN_D), "RIGHT"),
    pygame.KSCAN_SPACE: "FIRE",
}


class Keyboard:
    """Pressing any control ends a pause."""

    def __init__(self) -> None:
        self.paused = True
        self.stopped = False
        self._down: set[int] = set()
        self._tapped: set[int] = set()

    @property
    def held(self) -> set[str]:
        return {_CONTROLS[key] for key in self._down}

    def take(self) -> set[str]:
        """The controls that are held, or were tapped since the last call."""
        keys, self._tapped = self._down | self._tapped, set()
        return {_CONTROLS[key] for key in keys}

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
        if position in _CONTROLS:
            self._down.add(position)
            self._tapped.add(position)
            self.paused = False
        elif key == pygame.K_p:
            self.paused = not self.paused
        elif key == pygame.K_ESCAPE:
            self.stopped = True
