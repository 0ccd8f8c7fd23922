"""Many stored observations or actions: as arrays where they share a layout, and else as the objects that they were."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.schemas import trees
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.layout import Layout, layout_of_batch
from observerbench.schemas.tables.steps import ENCODED_TWINS, decode_layout, layout_text
from observerbench.schemas.trees import Tree
from observerbench.schemas.values import decode

ABSENT_VALUE = object()


class Values:
    """A sequence of values. With a `layout`, `arrays` is a tree of arrays, each with an item for each value.

    Without one, `arrays` is a single array of objects. `tolist` gives the values in their recorded types either way.
    """

    __slots__ = ("arrays", "layout")

    def __init__(self, layout: Layout | None, arrays: Tree) -> None:
        self.layout = layout
        self.arrays = arrays

    @classmethod
    def of(cls, values: Sequence[Any]) -> "Values":
        """Hold any values as objects."""
        return cls(None, np.fromiter(values, object, len(values)))

    @classmethod
    def of_array(cls, array: NDArray[Any]) -> "Values":
        """Hold the items of an array of numbers that is not empty."""
        return cls(layout_of_batch(array), array)

    @classmethod
    def of_numbers(cls, array: NDArray[np.int64] | NDArray[np.float64]) -> "Values":
        """Hold numbers that `tolist` gives as Python's own."""
        return cls(Layout("python", array.dtype.str), array)

    @classmethod
    def join(cls, parts: Sequence["Values"]) -> "Values":
        """Put sequences end to end. If their layouts differ, the values become objects."""
        filled = [part for part in parts if len(part)] or list(parts[:1])
        if filled and all(part.layout == filled[0].layout for part in filled):
            return cls(filled[0].layout, trees.concatenate([part.arrays for part in filled]))
        return cls.of([value for part in filled for value in part.tolist()])

    def __len__(self) -> int:
        return len(next(trees.leaves(self.arrays)))

    def take(self, rows: NDArray[Any] | slice) -> "Values":
        return Values(self.layout, trees.take(self.arrays, rows))

    def zero(self) -> "Values":
        """Return one value in the form of the first, with zeros for its numbers."""
        if self.layout is None:
            return Values.of([trees.map_leaves(np.zeros_like, self.arrays[0])])
        return Values(self.layout, trees.map_leaves(lambda array: np.zeros_like(array[:1]), self.arrays))

    def may_differ(self, other: "Values") -> NDArray[np.bool_]:
        """Compare two sequences of one length. A pair is marked unless it has the same bytes, or is the same object."""
        if self.layout is None and other.layout is None:
            return np.fromiter(map(operator.is_not, self.arrays, other.arrays), bool, len(self))
        if self.layout != other.layout:
            return np.ones(len(self), bool)
        differs = np.zeros(len(self), bool)
        for ours, theirs in zip(trees.leaves(self.arrays), trees.leaves(other.arrays), strict=True):
            bits = f"u{ours.itemsize}"
            differs |= (ours.view(bits) != theirs.view(bits)).any(axis=tuple(range(1, ours.ndim)))
        return differs

    def names(self) -> list[Any]:
        """Return every key that any of some dictionaries has."""
        if self.layout is not None and self.layout.kind == "dict":
            return list(self.arrays)
        return list({key: None for value in self.tolist() for key in value})

    def item(self, key: Any) -> "Values":
        """Return `value[key]` for each value."""
        if self.layout is None or not self.layout.items:
            return Values.of([value[key] for value in self.tolist()])
        arrays = self.arrays[key]
        return Values(dict(self.layout.items)[str(key)], arrays)

    def tolist(self) -> list[Any]:
        return list(self.arrays) if self.layout is None else self.layout.values(self.arrays)


def column_values(tables: Sequence[pa.Table], name: str) -> tuple[Values, NDArray[np.int64]]:
    """Return the values in a typed column of `env_steps` and in its encoded twin, in tables put end to end.

    Beside them comes each row's position among the values, or -1 for a row that has none.
    """
    parts: list[Values] = []
    positions = np.full(sum(map(len, tables)), -1)
    first_row = count = 0
    for rows in tables:
        for values, present in _typed_and_encoded(rows, name):
            positions[first_row : first_row + len(rows)][present] = np.arange(count, count + len(values))
            parts.append(values)
            count += len(values)
        first_row += len(rows)
    return Values.join(parts), positions


def stored_values(rows: pa.Table, name: str) -> list[Any]:
    """Return each row's value in a typed column or in its encoded twin, and `ABSENT_VALUE` where it has neither."""
    values, positions = column_values([rows], name)
    found = [*values.tolist(), ABSENT_VALUE]
    return [found[position] for position in positions.tolist()]


def _typed_and_encoded(rows: pa.Table, name: str) -> list[tuple[Values, NDArray[np.bool_] | slice]]:
    """Return the typed values and the encoded ones, where there are any, each with the rows that have them."""
    found: list[tuple[Values, NDArray[np.bool_] | slice]] = []
    layout = decode_layout(layout_text(rows.schema)).typed().get(name)
    untyped = np.ones(len(rows), bool)
    if layout is not None:
        column = _one_array(rows.column(name))
        try:
            typed = Values(layout, layout.stacked(column))
        except (ValueError, TypeError, AttributeError) as error:
            raise DamagedError(f"A stored {name} is damaged: {error}.") from None
        if not column.null_count:
            return [(typed, slice(None))]
        untyped = ~_validity(column)
        found.append((typed, ~untyped))
    encoded = _one_array(rows.column(ENCODED_TWINS[name]))
    if encoded.null_count < len(encoded):
        present = untyped & _validity(encoded)
        found.append((Values.of([decode(data) for data in encoded.filter(present).to_pylist()]), present))
    return found


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _validity(column: pa.Array) -> NDArray[np.bool_]:
    """Return which items are not null. Arrow's own `is_valid` costs ten times as much on a short episode."""
    if not column.null_count:
        return np.ones(len(column), bool)
    first, skipped = divmod(column.offset, 8)
    bits = np.frombuffer(column.buffers()[0], np.uint8, offset=first)
    return np.unpackbits(bits, count=skipped + len(column), bitorder="little")[skipped:].view(bool)
