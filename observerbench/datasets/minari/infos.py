"""Infos and extras as Minari's columns, which have one type, one shape and an item for each observation."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from observerbench.datasets.foreign.episode import KeyPath, nested, place_of
from observerbench.datasets.foreign.equality import alike
from observerbench.datasets.minari.columns import put, rows_in_a_piece
from observerbench.datasets.minari.names import EXTRAS, PRESENT, is_name, unescaped
from observerbench.schemas.lists import in_lists

Row = dict[KeyPath, Any]
"""The leaves of one info."""

MAX_COLUMNS = 1024
_EXACT_INTEGERS = 2**53


@dataclass(slots=True)
class _MinariInfoColumn:
    """A column of infos, with any `fault` that bars it. It is `large` if a float would round an integer in it."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    count: int = 0
    large: bool = False
    fault: str | None = None

    def add(self, array: Any) -> None:
        self.count += 1
        if array is None:
            self.fault = "it is not always a number, a text or a regular array of those"
        elif array.shape != self.shape or (array.dtype == object) != (self.dtype == object):
            self.fault = "its shape or its kind changes"
        else:
            self.dtype = np.promote_types(self.dtype, array.dtype)
            if array.dtype.kind in "iu" and array.size:
                self.large |= max(-int(array.min()), int(array.max())) > _EXACT_INTEGERS
            if self.large and self.dtype.kind not in "iu":
                self.fault = "no one type holds all of its numbers"

    def filled(self, values: list[Any]) -> Any:
        """Return the values with their gaps, which are None, filled."""
        gap = {"f": np.nan, "O": ""}.get(self.dtype.kind, 0)
        array = np.full((len(values), *self.shape), gap, self.dtype)
        for index, value in enumerate(values):
            if value is not None:
                array[index] = value
        return array


def write_infos(group: Any, rows: Callable[[], Iterator[Row]], length: int, note: Callable[[str], None]) -> None:
    """Write the infos, for which `rows` is read twice. A column with gaps is filled, and gets a mask."""
    columns = _writable(_survey(rows(), note), note)
    gapped = [keys for keys, column in columns.items() if column.count < length]
    if places := ", ".join(_place(keys) for keys in gapped if keys[0] != EXTRAS):
        note(f"the reset or a step did not give {places}: NaN, 0 or '' fills in, where infos[{PRESENT!r}] is false")
    group = group.create_group("infos")
    size = rows_in_a_piece(sum(math.prod(column.shape) * column.dtype.itemsize for column in columns.values()))
    kept = ({keys: row[keys] for keys in columns if keys in row} for row in rows()) if columns else ()
    for number, some in enumerate(in_lists(kept, size)):
        piece = {keys: column.filled([row.get(keys) for row in some]) for keys, column in columns.items()}
        piece |= {(PRESENT, *keys): np.array([keys in row for row in some]) for keys in gapped}
        put(group, nested(piece), number * size, length)


def regular_array(value: Any) -> Any:
    """Return the value as an array that HDF5 holds exactly, with text as objects, or None if there is none."""
    if isinstance(value, str):
        return None if "\0" in value else np.array(value, object)
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        return None
    if array.dtype.kind == "U":
        array = np.array(value, object)
        return array if all(isinstance(item, str) and "\0" not in item for item in array.flat) else None
    exact = array.dtype.kind in "biufc" and (not isinstance(value, list | tuple) or alike(value, array))
    return array if exact else None


def _survey(rows: Iterable[Row], note: Callable[[str], None]) -> dict[KeyPath, _MinariInfoColumn]:
    columns: dict[KeyPath, _MinariInfoColumn] = {}
    for row in rows:
        for keys, value in row.items():
            if (column := columns.get(keys)) is not None and column.fault is not None:
                continue
            array = regular_array(value)
            if column is None and len(columns) < MAX_COLUMNS:
                column = columns[keys] = _MinariInfoColumn(getattr(array, "dtype", np.dtype(bool)), np.shape(array))
            if column is None:
                note(f"the infos after the first {MAX_COLUMNS:,} keys are left out")
            else:
                column.add(array)
    return columns


def _writable(
    columns: dict[KeyPath, _MinariInfoColumn], note: Callable[[str], None]
) -> dict[KeyPath, _MinariInfoColumn]:
    groups = {keys[:depth] for keys in columns for depth in range(1, len(keys))}
    for keys, column in columns.items():
        if not all(map(is_name, keys)):
            column.fault = "HDF5 has no such name"
        elif keys in groups:
            column.fault = "at other steps it is a dictionary"
        if column.fault is not None:
            note(f"{_place(keys)} is left out, as {column.fault}")
    return {keys: column for keys, column in columns.items() if column.fault is None}


def _place(keys: KeyPath) -> str:
    return place_of("extras", (unescaped(keys[1]), *keys[2:])) if keys[0] == EXTRAS else place_of("info", keys)
