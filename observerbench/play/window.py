"""The game's picture, with the keys under it."""

from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress

from observerbench.play.sdl import pygame
from observerbench.replay.simulators.base import Frame
from observerbench.schemas.errors import InputError

_WIDTH, _STRIP = 640, 84  # a television shows each of the 160 pixels about twice as wide as it is tall
_GROUND, _KEY, _TEXT, _FAINT, _UNUSED, _HELD = "#14171c", "#39414f", "#f2f4f7", "#9aa4b2", "#1d2128", "#3b78f0"
_KEYS = {
    "UP": (54, 10, 34, 30),
    "LEFT": (16, 44, 34, 30),
    "DOWN": (54, 44, 34, 30),
    "RIGHT": (92, 44, 34, 30),
    "FIRE": (142, 44, 112, 30),
}
_ARROWS = {"UP": -1j, "DOWN": 1j, "LEFT": -1, "RIGHT": 1}
_WITHOUT_A_SCREEN = ("dummy", "offscreen")


@contextmanager
def display() -> Iterator[None]:
    with suppress(pygame.error):
        pygame.display.init()
    try:
        if not pygame.display.get_init() or pygame.display.get_driver() in _WITHOUT_A_SCREEN:
            raise InputError("There is no display to open a window on. Play on a desktop, or connect with: ssh -X")
        pygame.font.init()
        yield
    finally:
        pygame.quit()


class Window:
    """Draws the game above a strip of its keys. The keys that are not `usable` are dark."""

    def __init__(self, title: str, picture: Frame, usable: Set[str]) -> None:
        self._usable = usable
        self._game = pygame.Rect(0, 0, _WIDTH, round(len(picture) * 2.4))
        pygame.display.set_caption(title)
        self._screen = pygame.display.set_mode((_WIDTH, self._game.height + _STRIP))
        self._font, self._large = pygame.font.Font(None, 22), pygame.font.Font(None, 32)

    def draw(self, picture: Frame, held: Set[str], status: str, banner: str | None) -> None:
        pixels = pygame.image.frombuffer(picture.tobytes(), (picture.shape[1], picture.shape[0]), "RGB").convert()
        self._screen.blit(pygame.transform.scale(pixels, self._game.size))
        strip = self._screen.subsurface(0, self._game.bottom, _WIDTH, _STRIP)
        strip.fill(_GROUND)
        for control in _KEYS:
            self._draw_key(strip, control, control in held)
        for words, colour, middle in ((status, _TEXT, 25), ("Arrows or WASD  ·  P pauses  ·  Esc stops", _FAINT, 59)):
            text = self._font.render(words, True, colour)
            strip.blit(text, text.get_rect(midright=(_WIDTH - 16, middle)))
        if banner is not None:
            text = self._large.render(banner, True, _TEXT)
            place = text.get_rect(center=self._game.center)
            pygame.draw.rect(self._screen, _GROUND, place.inflate(40, 28), border_radius=10)
            self._screen.blit(text, place)
        pygame.display.flip()

    def _draw_key(self, strip: pygame.Surface, control: str, held: bool) -> None:
        key, usable = pygame.Rect(_KEYS[control]), control in self._usable
        fill = _HELD if held else _KEY
        pygame.draw.rect(strip, fill if usable else _UNUSED, key, border_radius=6)
        ink = _TEXT if usable else _KEY
        if control in _ARROWS:
            corners = (complex(*key.center) + _ARROWS[control] * corner for corner in (6, -4 + 6j, -4 - 6j))
            pygame.draw.polygon(strip, ink, [(corner.real, corner.imag) for corner in corners])
        else:
            text = self._font.render("Space: fire", True, ink)
            strip.blit(text, text.get_rect(center=key.center))
