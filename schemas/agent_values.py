"""What an Atari agent got from wrappers that no replay can follow: its stored form, and the digests that tie it."""

from collections.abc import Sequence
from typing import Any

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


def channels_first(observation: Any) -> list[Any]:
    """Return what is stored for an observation: whether its last axis was moved to the front, and the value then.

    Each frame of a stack then lies in one piece, and compression finds it again in the next row.
    """
    if type(observation) is np.ndarray and observation.ndim == 3 and observation.shape[2] < observation.shape[0]:
        return [True, observation.transpose(2, 0, 1)]
    return [False, observation]


def stored_observation(data: bytes) -> Any:
    """Return an observation as its agent got it."""
    match decode(data):
        case [False, observation]:
            return observation
        case [True, np.ndarray(ndim=3) as moved]:
            return np.ascontiguousarray(moved.transpose(1, 2, 0))
    raise DamagedError("A stored observation is damaged.")


def row_tie(values: Sequence[Any]) -> int:
    """Return the digest of a row's values in the `TIED_ATARI_COLUMNS`."""
    return xxh3_64_intdigest(_to_msgpack(values)) & 0xFFFFFFFF
