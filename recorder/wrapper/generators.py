"""Saving and restoring the randomness that an unseeded reset starts from."""

from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.atari.stock import atari_core
from observerbench.schemas import values
from observerbench.schemas.errors import CannotVerifyError

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def save_generator(env: Any) -> bytes | None:
    return generator_state(env.unwrapped.np_random)


def generator_state(generator: object) -> bytes | None:
    return values.encode(generator.bit_generator.state) if isinstance(generator, np.random.Generator) else None


def restore_generator(env: Any, saved: bytes) -> None:
    state = values.decode(saved)
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise CannotVerifyError(f"The environment's generator, {state['bit_generator']}, is not one of NumPy's.")
    bits = getattr(np.random, state["bit_generator"])()
    bits.state = state
    env.unwrapped.np_random = np.random.Generator(bits)


def save_emulator(env: gymnasium.Env[Any, Any]) -> bytes | None:
    core = atari_core(env)
    return None if core is None else bytes(core.ale.cloneState(include_rng=True).serialize())


def states_before_reset(env: gymnasium.Env[Any, Any]) -> dict[str, bytes | None]:
    """What a reset without a seed starts from, as the fields of an `EnvStart`."""
    return {"generator": save_generator(env), "emulator_state": save_emulator(env)}
