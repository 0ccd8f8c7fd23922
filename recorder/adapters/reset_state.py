"""What a reset starts from: its seed, or else the randomness that the environment had."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.adapters.ale_env import atari_core
from observerbench.recorder.packing import pack_generator
from observerbench.schemas import values
from observerbench.schemas.errors import CannotVerifyError, InputError

ResetState = tuple[bytes | None, bytes | None]
"""The `generator` and `emulator_state` of an `EnvStart`."""

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_ANY_SEED = np.random.SeedSequence(0)  # making a fresh one costs more than the reset that follows


def checked_seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, int | Integral) and int(seed) >= 0):
        raise InputError(f"Cannot store the seed {seed!r}: it must be a whole number of at least 0.")
    return None if seed is None else int(seed)


def storable_seed(seed: int | None) -> int | None:
    """Return the seed, or None if it has more than the 64 bits of its column."""
    return None if seed is None or seed >= 2**64 else seed


def restore_generator(env: Any, saved: bytes) -> None:
    state = values.decode(saved)
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise CannotVerifyError(f"The environment's generator, {state['bit_generator']}, is not one of NumPy's.")
    bits = getattr(np.random, state["bit_generator"])(_ANY_SEED)
    bits.state = state
    env.unwrapped.np_random = np.random.Generator(bits)


def save_emulator(core: Any) -> bytes:
    return bytes(core.ale.cloneState(include_rng=True).serialize())


def randomness_reader(env: gymnasium.Env[Any, Any]) -> Callable[[], ResetState]:
    """Return a function that reads what a reset without a seed would now start from."""
    core, atari = env.unwrapped, atari_core(env) is not None
    return lambda: (pack_generator(core.np_random), save_emulator(core) if atari else None)
