"""Whole columns of episode ids, to the episodes' numbers in their run and back."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_FEWEST_DIGITS = 4
_MOST_DIGITS = 18
_LOWEST = np.array([10 ** (digits - 1) if digits > _FEWEST_DIGITS else 0 for digits in range(_MOST_DIGITS + 1)])


def episode_numbers(run_id: str, ids: pa.Array) -> NDArray[np.int64]:
    """Return the number of each id, or -1 for one that `episode_id_of` does not give in this run."""
    prefix = f"{run_id}-"
    ids = ids.fill_null("") if ids.null_count else ids
    digits = pc.binary_slice(ids.view(pa.binary()), len(prefix.encode()), 2**16).view(pa.string())
    lengths = pc.binary_length(digits).to_numpy()
    valid = (lengths >= _FEWEST_DIGITS) & (lengths <= _MOST_DIGITS)
    valid &= pc.and_(pc.starts_with(ids, prefix), pc.ascii_is_decimal(digits)).to_numpy(zero_copy_only=False)
    numbers = np.full(len(ids), -1)
    numbers[valid] = (digits if valid.all() else digits.filter(valid)).cast(pa.int64()).to_numpy()
    numbers[valid & (numbers < _LOWEST[np.minimum(lengths, _MOST_DIGITS)])] = -1
    return numbers


def episode_ids(run_id: str, numbers: NDArray[np.int64]) -> pa.Array:
    """Return `episode_id_of` for each number."""
    digits = pc.ascii_lpad(pa.array(numbers).cast(pa.string()), _FEWEST_DIGITS, "0")
    return pc.binary_join_element_wise(run_id, digits, "-")
