"""Saving and restoring the randomness that an unseeded reset starts from."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.atari.stock import atari_core
from observerbench.schemas import values
from observerbench.schemas.errors import CannotVerifyError

ResetState = tuple[bytes | None, bytes | None]
"""The `generator` and `emulator_state` of an `EnvStart`."""
NO_STATE: ResetState = None, None

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_ANY_SEED = np.random.SeedSequence(0)  # making a fresh one costs more than the reset that follows


def save_generator(env: Any) -> bytes | None:
    return generator_state(env.unwrapped.np_random)


def generator_state(generator: object) -> bytes | None:
    return values.encode(generator.bit_generator.state) if isinstance(generator, np.random.Generator) else None


def restore_generator(env: Any, saved: bytes) -> None:
    state = values.decode(saved)
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise CannotVerifyError(f"The environment's generator, {state['bit_generator']}, is not one of NumPy's.")
    bits = getattr(np.random, state["bit_generator"])(_ANY_SEED)
    bits.state = state
    env.unwrapped.np_random = np.random.Generator(bits)


def save_emulator(core: Any) -> bytes:
    return bytes(core.ale.cloneState(include_rng=True).serialize())


def state_reader(env: gymnasium.Env[Any, Any]) -> Callable[[], ResetState]:
    """Reads what a reset without a seed would now start from."""
    core, atari = env.unwrapped, atari_core(env) is not None
    return lambda: (generator_state(core.np_random), save_emulator(core) if atari else None)
