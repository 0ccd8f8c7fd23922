"""The 84×84 gray picture, in integer arithmetic, so that every machine gives the same bytes."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

SIDE = 84

Picture = NDArray[np.uint8]


def luminance(rgb: Picture) -> Picture:
    """ALE's own gray value of each colour."""
    gray: Picture = ((rgb @ np.array([2989, 5870, 1140]) + 5000) // 10_000).astype(np.uint8)
    return gray


def shrink(gray: Picture) -> Picture:
    """Each new pixel is the mean of the area that it covers, rounded."""
    sums = _shrink_rows(np.ascontiguousarray(_shrink_rows(gray).T)).T
    return np.ascontiguousarray((sums + gray.size // 2) // gray.size, np.uint8)


def _shrink_rows(rows: NDArray[np.integer]) -> NDArray[np.int32]:
    sources, weights = _overlaps(len(rows))
    sums: NDArray[np.int32] = (rows[sources] * weights).sum(axis=0, dtype=np.int32)
    return sums


@cache
def _overlaps(size: int) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """The old rows under each new row, and how many 84ths of each it covers."""
    begin = np.arange(SIDE) * size
    sources = begin // SIDE + np.arange(size // SIDE + 2)[:, None]
    covered = np.minimum((sources + 1) * SIDE, begin + size) - np.maximum(sources * SIDE, begin)
    used = (covered > 0).any(axis=1)
    return np.minimum(sources[used], size - 1), covered[used].clip(0).astype(np.int32)[:, :, None]
