"""What an unwrapped environment was given and returned, and the state that it was found in.

Fields of bytes are stored values, unless a docstring says otherwise.
"""

from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.types import UInt32, UInt64

T = TypeVar("T")

MAX_KEPT_BYTES = 4096
"""The stored size up to which an environment's own observation is kept beside the agent's. A larger has a digest."""

KeptObservation = bytes | UInt32
"""An observation as a stored value or, if it is large, the `digest_of` that."""

ActionType = Literal["torch", "jax"]
"""The library of an action that is stored as a NumPy array, but that computes other last digits than one."""


class EnvState(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Values to put into an environment: plain `attributes` by name, and its generator.

    `unkept` names the methods that were called and the attributes that were set from outside, whose effect may reach
    beyond those values.
    """

    attributes: dict[str, bytes] = {}
    generator: bytes | None = None
    unkept: tuple[str, ...] = ()

    def encode(self) -> bytes:
        return _encode(self)

    @classmethod
    def decode(cls, data: bytes) -> "EnvState":
        return _decoded(_states, data)


class UnwrappedReset(Struct, frozen=True, array_like=True, tag="reset"):
    """A reset. `state` is the encoded `EnvState` that it began from, and the other fields are as in `EnvStart`."""

    seed: UInt64 | None
    options: bytes
    generator: bytes | None
    emulator_state: bytes | None
    state: bytes | None
    observation: KeptObservation


class UnwrappedStep(Struct, frozen=True, array_like=True, tag="step"):
    """A step. `change` is an encoded `EnvState` with what was changed from outside since the call before."""

    change: bytes | None
    action: bytes
    action_type: ActionType | None
    observation: KeptObservation
    reward: float
    terminated: bool
    truncated: bool


UnwrappedCall = UnwrappedReset | UnwrappedStep

_encode = msgspec.msgpack.Encoder().encode
_states = msgspec.msgpack.Decoder(EnvState)
_calls = msgspec.msgpack.Decoder(list[UnwrappedCall])


def encode_calls(calls: list[UnwrappedCall]) -> bytes:
    return _encode(calls)


def decode_calls(data: bytes) -> list[UnwrappedCall]:
    return _decoded(_calls, data)


def digest_of(stored: bytes) -> int:
    """Return the 32-bit digest of a stored value."""
    return xxh3_64_intdigest(stored) & 0xFFFFFFFF


def _decoded(decoder: "msgspec.msgpack.Decoder[T]", data: bytes) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedError(f"What the log has of an unwrapped environment is damaged: {error}.") from None
