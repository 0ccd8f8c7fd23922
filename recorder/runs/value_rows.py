"""Packing the values of a step into the row that the journal holds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError, warn
from observerbench.schemas.events.episodes import StepDetails
from observerbench.schemas.layout import Layout, layout_of
from observerbench.schemas.tables.steps import StepLayout
from observerbench.schemas.values import MAX_JSON_ITEMS, encode, small_json, storable

Stepped = tuple[Any, Any, Any, Any, Any]
"""What `env.step` returns."""

_EMPTY_INFO = encode({}), "{}"


class Storer:
    """Encodes what an environment takes and returns. What has no stored form gets a marker, and one warning."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._warned: set[str] = set()

    def plain(self, value: Any, name: str) -> Any:
        return storable(value, self._warn, name)

    def encoded(self, value: Any, name: str) -> tuple[bytes, str | None]:
        """The stored value, and its JSON for SQL."""
        if type(value) is dict and not value:
            return _EMPTY_INFO
        try:
            data = encode(value, name)
        except InputError:
            data = encode(value := self.plain(value, name), name)
        return data, small_json(value)

    def stored(self, value: Any, name: str) -> bytes:
        try:
            return encode(value, name)
        except InputError:
            return encode(self.plain(value, name), name)

    def apart(self, value: Any, name: str) -> "Encoded":
        """An observation or action that its row cannot hold."""
        return Encoded(*self.encoded(value, name), integer_action(value))

    def _warn(self, name: str, kind: str) -> None:
        if not self._quiet and kind not in self._warned:
            self._warned.add(kind)
            warn(f"{name} is a {kind}, which has no stored form. A marker with its type is recorded in its place.")


class RowPacker:
    """Packs single steps, in the layout of the first. A value of another layout goes through the codec."""

    def __init__(self, storer: Storer, observation: Any, action: Any) -> None:
        self.layout = StepLayout(layout_of(as_numpy(observation)), layout_of(as_numpy(action)))
        self.text = self.layout.encode()
        self._storer = storer
        self._packers = [
            (one.packer(), bytes(one.numpy_dtype().itemsize)) if one else (lambda value: None, b"")
            for one in (self.layout.observation, self.layout.action)
        ]

    def observation(self, value: Any) -> "Packed":
        return self._packed(value, *self._packers[0], "the observation")

    def action(self, value: Any) -> "Packed":
        return self._packed(value, *self._packers[1], "the action")

    def json(self, observation: "Packed") -> str | None:
        data, encoded = observation
        return encoded.json if encoded else packed_json(self.layout.observation, data)

    def _packed(self, value: Any, pack: Callable[[Any], bytes | None], blank: bytes, name: str) -> "Packed":
        if (data := pack(value)) is not None or (data := pack(value := as_numpy(value))) is not None:
            return data, None
        return blank, self._storer.apart(value, name)


class Encoded(NamedTuple):
    data: bytes
    json: str | None
    integer: int | None


Packed = tuple[bytes, Encoded | None]
"""A value's bytes in a row, and its stored form if they are only a blank."""


def step_details(
    storer: Storer, info: Any, before: Encoded | None, action: Encoded | None, after: Encoded | None
) -> StepDetails | None:
    """None for a step that its row holds whole."""
    if before is None and action is None and after is None and type(info) is dict and not info:
        return None
    details = StepDetails()
    if type(info) is not dict or info:
        details.info, details.info_json = storer.encoded(info, "info")
    if before is not None:
        details.encoded_observation, details.observation_json, _ = before
    if action is not None:
        details.encoded_action, details.action_json, details.requested_action = action
    if after is not None:
        details.encoded_next_observation = after.data
    return details


def packed_json(layout: Layout | None, data: bytes) -> str | None:
    return small_json(layout.unpack(data)) if layout is not None and layout.size <= MAX_JSON_ITEMS else None


def scalar_reward(reward: Any) -> float:
    if type(reward) is float:
        return reward
    array = np.asarray(as_numpy(reward))
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"Cannot store the reward {reward!r}: it must be one real number.")
    return float(array.item())


def integer_action(action: Any) -> int | None:
    if isinstance(action, int | np.integer):
        return int(action) if -(2**63) <= int(action) < 2**63 else None
    return integer_action(action[()]) if type(action) is np.ndarray and action.ndim == 0 else None
