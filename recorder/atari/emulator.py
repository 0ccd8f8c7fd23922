"""The one place that talks to ale-py: its ROMs, and an emulator with stickiness off."""

import atexit
import hashlib
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.atari.sticky import ale_seed, generator_of
from observerbench.recorder.runs.provenance import installed_version
from observerbench.schemas.atari import Cartridge, Draws, Origin
from observerbench.schemas.errors import CannotVerifyError, DamagedError, InputError

# These keep state that ALE's clone leaves out, so only replaying their inputs restores them.
HIDDEN_STATE = frozenset(
    {
        "amidar",
        "atlantis2",
        "koolaid",
        "miniature_golf",
        "pitfall2",
        "qbert",
        "tetris",
        "tic_tac_toe_3d",
        "trondead",
        "video_checkers",
        "yars_revenge",
    }
)
# Thousands of restores into one interface are reported to crash qbert.
_RESTORES_PER_LOAD = 1000
_GENERATOR = re.compile(rb"(?:\d+ ){623,624}\d+")


@cache
def ale_py() -> Any:
    """Import ale-py and return it. That also registers its environments with Gymnasium."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return ale_py


def ale_version() -> str:
    return installed_version("ale-py")


@cache
def rom_path(game: str) -> Path | None:
    """Return the game's ROM, or None if ale-py lacks it or would exit the process on loading it."""
    roms = ale_py().roms
    if game not in roms.get_all_rom_ids():
        return None
    path: Path = roms.get_rom_path(game)
    return path if ale_py().ALEInterface.isSupportedROM(path) else None


@cache
def rom_sha256(game: str) -> str | None:
    path = rom_path(game)
    return hashlib.sha256(path.read_bytes()).hexdigest() if path else None


def read_draws(ale: Any, seed: int | None) -> Draws:
    """Return the state of an ALE interface's sticky generator, which is just `seed` if it has not moved from there."""
    state = ale.cloneState(include_rng=True).serialize()
    words = [int(word) for word in _GENERATOR.findall(state)[-1].split()]
    # libstdc++ prints the index after the 624 words. Other libraries rotate the words instead.
    found, seeded = Draws(state=np.array([*words, 624][:625], "<u4").tobytes()), Draws(seed=seed)
    return seeded if seed is not None and generator_of(found).bytes(16) == generator_of(seeded).bytes(16) else found


def reseed(ale: Any, cartridge: Cartridge, seed: int) -> None:
    """Give a user's ALE interface other sticky draws. ALE takes a seed only as it loads a game, so a twin lends its."""
    twin = _load(cartridge, ale.getFloat("repeat_action_probability"), seed)
    twin.restoreState(ale.cloneState())
    ale.restoreState(twin.cloneState(include_rng=True))


def restore_state(ale: Any, state: bytes) -> None:
    try:
        ale.restoreState(ale_py().ALEState(state))
    except (SystemError, RuntimeError, ValueError, MemoryError):
        raise DamagedError("ALE refused the stored emulator state.") from None


class Emulator:
    """An ALE interface that is loaded once and reused, as a load costs 400 decisions."""

    def __init__(self, cartridge: Cartridge) -> None:
        self.cartridge = cartridge
        self.ale = _load(cartridge, sticky=0.0, seed=1)
        self._loaded = self.ale.cloneState()
        self._restores = 0
        actions = self.ale.getLegalActionSet if cartridge.full_action_space else self.ale.getMinimalActionSet
        self.meanings: list[str] = [action.name for action in actions()]
        self.noop = self.meanings.index("NOOP") if "NOOP" in self.meanings else -1
        # The extra last entry makes index -1 the NOOP that a few action sets lack.
        self.codes: list[int] = [action.value for action in actions()] + [0]
        self.ale.reset_game()
        self.reset_game_frames: int = self.ale.getEpisodeFrameNumber()
        self.reset_draws = read_draws(self.ale, 1).seed is None

    def reset(self, origin: Origin, sticky: float) -> tuple[Draws, NDArray[np.uint8], bytes, bytes]:
        """Do Gymnasium's reset, and return the draws that follow, the RGB, the palette screen and RAM."""
        if origin.before_reset is not None and origin.ale_version != ale_version():
            raise CannotVerifyError(
                f"The episode began with an unseeded reset, from emulator state that ale-py "
                f"{origin.ale_version} wrote. This is ale-py {ale_version()}: install that version to replay it."
            )
        seed = ale_seed(origin.seed or 0)
        # A few games press buttons through ALE's sticky draws as they reset. A sticky twin does that part.
        ale = _load(self.cartridge, sticky, seed) if self.reset_draws else self.ale
        if origin.before_reset is not None:
            self._restore(ale, origin.before_reset)
        elif ale is self.ale:
            self._restores += 1
            ale.restoreState(self._loaded)
        ale.reset_game()
        if ale is not self.ale:
            self.restore(ale.cloneState().serialize())
        draws = Draws(seed=seed) if ale is self.ale and origin.before_reset is None else read_draws(ale, None)
        return draws, ale.getScreenRGB(), ale.getScreen().tobytes(), ale.getRAM().tobytes()

    def restore(self, state: bytes) -> None:
        self._restore(self.ale, state)

    def release(self) -> None:
        if self._restores < _RESTORES_PER_LOAD:
            _idle[self.cartridge].append(self)

    def _restore(self, ale: Any, state: bytes) -> None:
        restores, self._restores = self._restores, _RESTORES_PER_LOAD  # a failed restore spoils the interface
        restore_state(ale, state)
        self._restores = restores + 1


_idle: defaultdict[Cartridge, list[Emulator]] = defaultdict(list)
atexit.register(_idle.clear)  # ale-py prints a leak report about any interface that outlives the interpreter


def borrow_emulator(cartridge: Cartridge) -> Emulator:
    """Return an emulator that nobody else uses until it is released."""
    try:
        return _idle[cartridge].pop()
    except IndexError:
        for other in list(_idle)[:-8]:
            _idle.pop(other, None)
        return Emulator(cartridge)


def _load(cartridge: Cartridge, sticky: float, seed: int) -> Any:
    found = rom_sha256(cartridge.game)
    if found != cartridge.rom_sha256:
        raise CannotVerifyError(
            f"The ROM hash differs: {cartridge.game} was recorded with SHA-256 {cartridge.rom_sha256}, "
            f"and ale-py {ale_version()} has {found or 'no such ROM'}. Install the ale-py that recorded it."
        )
    ale = ale_py().ALEInterface()
    ale.setFloat("repeat_action_probability", sticky)
    ale.setInt("max_num_frames_per_episode", cartridge.frame_limit)
    ale.setInt("random_seed", int(np.uint32(seed).astype(np.int32)))
    ale.loadROM(rom_path(cartridge.game))
    for name, value, available, choose in (
        ("mode", cartridge.mode, ale.getAvailableModes, ale.setMode),
        ("difficulty", cartridge.difficulty, ale.getAvailableDifficulties, ale.setDifficulty),
    ):
        if value is not None:
            if value not in available():
                raise InputError(f"{cartridge.game} has no {name} {value}. Choose from: {available()}.")
            choose(value)
    return ale
