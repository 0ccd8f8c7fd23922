"""An episode in Minari's HDF5 file, a value at a time. Its own reader loads a whole episode at once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from observerbench.datasets.foreign.episode import KeyPath, from_the_reset
from observerbench.datasets.minari.jpeg import picture_or_value
from observerbench.datasets.minari.libraries import libraries
from observerbench.recorder.spaces import Space
from observerbench.schemas.format import MAX_RECORD_BYTES, MIB

_READ_BYTES = 4 * MIB


class Hdf5Episode:
    def __init__(self, file: Any, number: int) -> None:
        self._group = member(file, f"episode_{number}")
        self.steps = len(member(self._group, "rewards"))
        self.metadata: dict[str, Any] = libraries().hdf5.unflatten_dict(dict(self._group.attrs))

    def values(self, name: str, space: Space | None) -> Iterator[Any]:
        return _values(member(self._group, name), space)

    def infos(self) -> dict[KeyPath, Iterator[Any]]:
        """Return each column from the reset on. One that has no item for each step is given whole, as the reset's."""
        return {keys: self._column(node) for keys, node in self._info_nodes()}

    def whole_infos(self) -> list[KeyPath]:
        """Return the keys of the infos that have no item for each step."""
        return [keys for keys, node in self._info_nodes() if not self._by_step(node)]

    def _info_nodes(self) -> Iterator[tuple[KeyPath, Any]]:
        return datasets_in(member(self._group, "infos")) if "infos" in self._group else iter(())

    def _by_step(self, node: Any) -> bool:
        return bool(node.shape) and len(node) - self.steps in (0, 1)

    def _column(self, node: Any) -> Iterator[Any]:
        if not self._by_step(node):
            check_size(node, node.shape or ())
            return iter([_plain(_readable(node)[()]) if node.shape is not None else None])
        return from_the_reset(_values(node, None), len(node), self.steps)


def member(group: Any, name: str) -> Any:
    """Return a group's member, unless it points into another file on the machine, which an import must not copy."""
    import h5py

    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{group.name.rstrip('/')}/{name} is missing, or is a link")
    node = group[name]
    if isinstance(node, h5py.Dataset) and (node.external or node.is_virtual):
        raise ValueError(f"{node.name} keeps its data in another file")
    return node


def datasets_in(node: Any, keys: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each dataset at or under `node`, with its path after `keys`."""
    import h5py

    if isinstance(node, h5py.Group):
        for key in node:
            yield from datasets_in(member(node, key), (*keys, key))
    else:
        yield keys, node


def _values(node: Any, space: Space | None) -> Iterator[Any]:
    if isinstance(space, spaces.Tuple):
        items = [_values(member(node, f"_index_{i}"), item) for i, item in enumerate(space.spaces)]
        yield from zip(*items, strict=True)
    elif isinstance(space, spaces.Dict):
        named = {key: _values(member(node, key), item) for key, item in space.items() if key in node}
        yield from (dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True))
    else:
        rows_at_once = min(_READ_BYTES // max(check_size(node, node.shape[1:]), 1) + 1, 1024)
        readable = node.asstr("utf-8") if isinstance(space, spaces.Text) else _readable(node)
        for start in range(0, len(node), rows_at_once):
            yield from (picture_or_value(_plain(value), space) for value in readable[start : start + rows_at_once])


def check_size(node: Any, shape: tuple[int, ...]) -> int:
    """Return the bytes of a dataset's value of that shape, and refuse one that is too large to store."""
    size: int = math.prod(shape) * node.dtype.itemsize
    if max(size, math.prod(node.chunks or ()) * node.dtype.itemsize) > MAX_RECORD_BYTES:
        raise ValueError(f"{node.name} has a value or chunk over the limit of {MAX_RECORD_BYTES:,} bytes")
    return size


def _readable(node: Any) -> Any:
    """Return a view of the dataset that reads text as text. By default h5py gives bytes."""
    text = libraries().h5py.check_string_dtype(node.dtype)
    return node.asstr() if text is not None and text.encoding == "utf-8" else node


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype == object else value
