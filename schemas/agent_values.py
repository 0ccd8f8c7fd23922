"""What an Atari agent got from wrappers that no replay can follow: its stored form, and the digests that tie it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.values import decode

# A column's place in these is part of the format. The observations are covered by way of their digests.
TIED_ATARI_COLUMNS = (
    *("raw_frame", "requested_action", "hold_frames", "frame_requests", "executed_actions", "sticky_frames", "reward"),
    *("events", "terminated", "truncated", "ram", "ram_digest", "screen_digest", "interference", "by_agent"),
    *("agent_action", "agent_reward", "agent_terminated", "agent_truncated", "agent_digest", "reset_digest"),
)

_to_msgpack = msgspec.msgpack.Encoder().encode


class ShownObservation(NamedTuple):
    """An observation as it is stored. If it `is_moved`, its last axis is first, so each frame lies in one piece.

    A stack that follows on from the last one has only its new frames as its `value`, which come after `kept` old ones.
    The stored value is the list of `is_moved`, `kept` and `value`, and so ends with an array's own bytes.
    """

    is_moved: bool
    value: Any
    kept: int = 0

    @classmethod
    def of(cls, observation: Any) -> Self:
        if type(observation) is np.ndarray and observation.ndim == 3 and observation.shape[2] < observation.shape[0]:
            return cls(True, observation.transpose(2, 0, 1))
        return cls(False, observation)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        match decode(data):
            case [False, 0, value]:
                return cls(False, value)
            case [bool(is_moved), int(kept), np.ndarray(ndim=axes) as value] if axes == 3 or (axes and not is_moved):
                return cls(is_moved, value, kept)
        raise DamagedError("A stored observation is damaged.")

    def after(self, last: "ShownObservation | None") -> "ShownObservation":
        """Return the whole observation, given the whole one before it."""
        if not self.kept:
            return self
        if last is None or np.shape(last.value) != (self.kept + len(self.value), *self.value.shape[1:]):
            raise DamagedError("A stored observation does not fit the one before it.")
        return ShownObservation(self.is_moved, np.concatenate([last.value[-self.kept :], self.value]))

    def as_seen(self) -> Any:
        """Return the value with its axes as the agent got them."""
        return np.ascontiguousarray(self.value.transpose(1, 2, 0)) if self.is_moved else self.value


def row_tie(values: Sequence[Any]) -> int:
    """Return the digest of a row's values in the `TIED_ATARI_COLUMNS`."""
    return xxh3_64_intdigest(_to_msgpack(values)) & 0xFFFFFFFF
