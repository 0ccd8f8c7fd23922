"""The randomness of a branch's samples. The first keeps the environment's own, and each later one has a seed."""

import hashlib

from msgspec.structs import replace

from observerbench.schemas.atari import Draws
from observerbench.schemas.events.episodes import EpisodeStarted
from observerbench.schemas.snapshot import GameState


def hashed_seed(parent: int | str, step: int, sample: int) -> int:
    """Return the seed of a sample after the first. No policy enters into it, so the samples of two are paired."""
    digest = hashlib.sha256(f"observerbench.branch:{parent}:{step}:{sample}".encode()).digest()
    return int.from_bytes(digest[:4], "little")


def seed_of_sample(parent: EpisodeStarted, step: int, sample: int) -> int | None:
    """Return the seed of any sample, or None for the first. A parent without a seed goes by its number in its run."""
    if sample == 0:
        return None
    return hashed_seed(f"#{parent.index}" if parent.seed is None else parent.seed, step, sample)


def with_draws(state: GameState, seed: int | None) -> GameState:
    """Return the state of an Atari game with the sticky draws of the sample that has this seed."""
    return state if seed is None else replace(state, draws=Draws(seed=seed))
