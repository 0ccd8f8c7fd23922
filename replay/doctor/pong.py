"""The checks of Pong's observation: the actions' movement aliases, and both sources of boxes."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from observerbench.recorder.atari.cartridges import find_cartridge
from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.starts import from_reset
from observerbench.replay.doctor.checks import Check, CheckFailedError, expect_same
from observerbench.schemas.atari import Origin, Setup

_COLOURS = {"player": (92, 186, 92), "opponent": (213, 130, 74), "ball": (236, 236, 236)}
_PLAY_STEPS = 120
# RAM runs a frame ahead of the screen, so the two sources agree only roughly.
_NEAR_PIXELS = 12


def movement_aliases() -> str:
    for candidate in _console("ram").observation["candidate_actions"]:
        console = _console("ram")
        before = _drawn_box(console, "player") or [0, 0]
        console.play(candidate["id"], 6)
        moved = (_drawn_box(console, "player") or [0, 0])[1] - before[1]
        effect = "hold" if moved == 0 else "up" if moved < 0 else "down"
        found = console.emulator.meanings[candidate["id"]], effect
        expect_same(f"action {candidate['id']}", (candidate["ale_meaning"], candidate["effect"]), found)
    return "each of the six actions moves the drawn paddle as its alias says"


def ram_observation() -> str:
    compared = 0
    for where, box, drawn in _sightings("ram"):
        if box and drawn:
            compared += 1
            if max(abs(box[0] - drawn[0]), abs(box[1] - drawn[1])) > _NEAR_PIXELS:
                raise CheckFailedError(f"{where}: RAM gives {box}, and it is drawn at {drawn}")
    if compared < 2 * _PLAY_STEPS:
        raise CheckFailedError(f"RAM and the screen both showed an object only {compared} times")
    return f"{compared} boxes from RAM lie where the objects are drawn"


def vision_observation() -> str:
    found = 0
    for where, box, drawn in _sightings("vision"):
        expect_same(where, drawn, box)
        found += box is not None
    if found < 2 * _PLAY_STEPS:
        raise CheckFailedError(f"only {found} objects had their expected colours")
    return f"{found} boxes equal those of the true RGB colours"


PONG_CHECKS: dict[str, Check] = {
    check.__name__: check for check in (movement_aliases, ram_observation, vision_observation)
}


def _console(source: Literal["ram", "vision"]) -> Console:
    """Return a console past the opening frames, which have other colours."""
    return from_reset(Setup(find_cartridge("pong"), 4, 0.0, source), Origin(ale_version(), 0), reset_frames=70)


def _sightings(source: Literal["ram", "vision"]) -> Iterator[tuple[str, list[int] | None, list[int] | None]]:
    console = _console(source)
    for action in np.random.default_rng(0).integers(6, size=_PLAY_STEPS).tolist():
        console.play(action, 4)
        for item in console.observation["objects"]:
            yield f"{item['id']} at step {console.steps}", item["bbox"], _drawn_box(console, item["id"])


def _drawn_box(console: Console, name: str) -> list[int] | None:
    rows, columns = np.nonzero((console.rgb[34:194] == _COLOURS[name]).all(axis=2))
    if not len(rows):
        return None
    return [int(columns.min()), int(rows.min()) + 34, int(np.ptp(columns)) + 1, int(np.ptp(rows)) + 1]
