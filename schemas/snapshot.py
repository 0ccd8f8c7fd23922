"""The snapshot file: a versioned, checksummed msgpack map around the state of a game."""

import hashlib
import zlib
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from observerbench.schemas.atari import Draws, Origin, Setup
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.episodes import Split
from observerbench.schemas.format import FORMAT_VERSION, MAX_SNAPSHOT_BYTES, check_version
from observerbench.schemas.observation import ObjectObservation
from observerbench.schemas.types import Int8, UInt64

_KIND = "observerbench.snapshot"
_Count = Annotated[int, Meta(ge=0, lt=2**40)]


class Screen(Struct, frozen=True):
    """An RGB picture, deflated."""

    height: Annotated[int, Meta(ge=1, le=512)]
    width: Annotated[int, Meta(ge=1, le=512)]
    pixels: bytes

    @classmethod
    def of(cls, rgb: NDArray[np.uint8]) -> "Screen":
        return cls(rgb.shape[0], rgb.shape[1], zlib.compress(rgb.tobytes(), 1))

    def rgb(self) -> NDArray[np.uint8]:
        try:
            raw = zlib.decompressobj().decompress(self.pixels, self.height * self.width * 3)
            return np.frombuffer(raw, np.uint8).reshape(self.height, self.width, 3).copy()
        except (zlib.error, ValueError):
            raise DamagedError("The snapshot's screen is damaged.") from None


class GameState(Struct, frozen=True):
    """All that a game's future depends on, and what it shows now.

    `inputs` holds the executed action of each raw frame since the reset, as signed bytes: playing
    them from `origin` reaches this state without `state`. `episode_id` and `step` say where it is from.
    """

    setup: Setup
    origin: Origin
    ale_version: str
    state: bytes
    draws: Draws
    previous_action: Int8
    inputs: bytes
    screen: Screen
    ram: Annotated[bytes, Meta(min_length=128, max_length=128)]
    tracker: ObjectObservation | None
    raw_frames: _Count
    terminated: bool
    truncated: bool
    episode_id: str | None
    step: _Count
    seed: UInt64 | None
    split: Split


class _Envelope(Struct):
    kind: str
    format: int
    sha256: bytes = b""
    body: bytes = b""


def encode_snapshot(state: GameState) -> bytes:
    body = msgspec.msgpack.encode(state)
    return msgspec.msgpack.encode(_Envelope(_KIND, FORMAT_VERSION, hashlib.sha256(body).digest(), body))


def decode_snapshot(data: bytes, where: object) -> GameState:
    """Check and decode a snapshot. `where` names its source in messages."""
    if len(data) > MAX_SNAPSHOT_BYTES:
        raise DamagedError(f"{where} is not a snapshot: it is over the limit of {MAX_SNAPSHOT_BYTES} bytes.")
    try:
        envelope = msgspec.msgpack.decode(data, type=_Envelope)
        if envelope.kind != _KIND:
            raise ValueError("it does not say that it is one")
        check_version(envelope.format, where)
        if hashlib.sha256(envelope.body).digest() != envelope.sha256:
            raise ValueError("its checksum does not match")
        state = msgspec.msgpack.decode(envelope.body, type=GameState)
        if state.tracker is not None:
            state.tracker.check()
        return state
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise DamagedError(f"{where} is damaged, or is not a snapshot: {error}.") from None
