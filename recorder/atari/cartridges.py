"""Finding a game by any of the names that people give it."""

import re

from observerbench.recorder.atari.emulator import ale_py, rom_path, rom_sha256
from observerbench.schemas.atari import Cartridge
from observerbench.schemas.errors import InputError, suggestion


def all_games() -> list[str]:
    return sorted(game for game in ale_py().roms.get_all_rom_ids() if rom_path(game))


def find_cartridge(name: str, mode: int | None = None, difficulty: int | None = None) -> Cartridge:
    """Find a game by any of its names: `breakout`, `Breakout`, `ALE/Breakout-v5` or `BreakoutNoFrameskip-v4`."""
    bare = re.sub(r"^ale/|(noframeskip)?-v\d+$", "", name.strip().lower())
    known = {_squeeze(game): game for game in ale_py().roms.get_all_rom_ids()}
    game = known.get(_squeeze(bare))
    if game is None:
        raise InputError(f"Unknown game {name!r}. {suggestion(bare, all_games())}")
    digest = rom_sha256(game)
    if digest is None:
        raise InputError(f"ALE cannot load {game}: its ROM has no single-player game. Choose another.")
    return Cartridge(game, digest, mode, difficulty)


def _squeeze(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name)
