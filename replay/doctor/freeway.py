"""The checks of Freeway's objects: the actions' effects, and the boxes against the pixels."""

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.atari.cartridges import find_cartridge
from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.starts import from_reset
from observerbench.recorder.games.extractor import ConsoleFrame
from observerbench.recorder.games.freeway import CARS, Freeway
from observerbench.replay.doctor.checks import Check, CheckFailedError, expect_same
from observerbench.schemas.atari import Origin, Setup

_CAR_COLOURS = (
    (167, 26, 26),
    (180, 231, 117),
    (105, 105, 15),
    (228, 111, 111),
    (24, 26, 167),
    (162, 98, 33),
    (84, 92, 214),
    (184, 50, 50),
    (135, 183, 84),
    (210, 210, 64),
)
_COLOURS = {"player": (252, 252, 84), **dict(zip(CARS, _CAR_COLOURS, strict=True))}
_PLAY_STEPS = 300
_LEFT_BORDER = 8  # black, and hides whatever is under it
_CENTRE_LINE = [102, 104]  # rows of the chicken's colour
# RAM runs a frame ahead of the screen, in which a car or the chicken moves up to a pixel.
_NEAR_PIXELS = 1


def movement_aliases() -> str:
    for action, (meaning, effect) in enumerate(Freeway.action_effects.items()):
        console = _console()
        console.play(1, 8)  # off the bottom, so that it can go down
        console.play(0, 2)
        before = _drawn(console.rgb, "player")[1].min()
        console.play(action, 4)
        moved = _drawn(console.rgb, "player")[1].min() - before
        found = console.emulator.meanings[action], "hold" if moved == 0 else "up" if moved < 0 else "down"
        expect_same(f"action {action}", (meaning, effect), found)
    return "each of the three actions moves the drawn chicken as its alias says"


def ram_observation() -> str:
    console, compared = _console(), 0
    for action in np.random.default_rng(0).choice([0, 1, 1, 1, 2], _PLAY_STEPS).tolist():
        if console.play(action, 4).reward:
            continue  # the chicken may be back at the bottom in RAM, and not yet on the screen
        rgb = console.rgb
        for name, x, y, width, height in Freeway.extractor.extract(ConsoleFrame(console.ram, lambda *_: rgb, 0)):  # noqa: B023
            columns, rows = _drawn(rgb, name)
            across, down = (columns - x + _NEAR_PIXELS) % 160, rows - y + _NEAR_PIXELS
            inside = (across < width + 2 * _NEAR_PIXELS) & (down >= 0) & (down < height + 2 * _NEAR_PIXELS)
            if not inside.all() or not (len(inside) or x + width <= _LEFT_BORDER + _NEAR_PIXELS or name == "player"):
                drawn = f"from x {columns.min()}, y {rows.min()}" if len(inside) else "nowhere"
                raise CheckFailedError(f"{name} at step {console.steps}: RAM gives {x}, {y}, and it is drawn {drawn}")
            compared += bool(len(inside))
    if compared < 10 * _PLAY_STEPS:
        raise CheckFailedError(f"RAM and the screen both showed an object only {compared} times")
    return f"{compared} boxes from RAM hold the pixels of their objects"


FREEWAY_CHECKS: dict[str, Check] = {check.__name__: check for check in (movement_aliases, ram_observation)}


def _console() -> Console:
    return from_reset(Setup(find_cartridge(Freeway.game), 4, 0.0), Origin(ale_version(), 0), reset_frames=8)


def _drawn(rgb: NDArray[np.uint8], name: str) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the columns and rows of its pixels. The right chicken and the centre line share the left one's colour."""
    red, green, blue = _COLOURS[name]
    mask = (rgb[..., 0] == red) & (rgb[..., 1] == green) & (rgb[..., 2] == blue)
    mask[:15] = mask[195:] = False  # the scores, and the logo
    if name == "player":
        mask[:, 80:] = mask[_CENTRE_LINE] = False
    rows, columns = np.nonzero(mask)
    return columns, rows
