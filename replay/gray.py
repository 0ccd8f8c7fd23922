"""The 84×84 gray picture, in integer arithmetic, so that every machine gives the same bytes."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

SIDE = 84

Picture = NDArray[np.uint8]


def luminance(rgb: Picture) -> Picture:
    """Return ALE's own gray value of each colour."""
    gray: Picture = ((rgb @ np.array([2989, 5870, 1140]) + 5000) // 10_000).astype(np.uint8)
    return gray


def shrink(gray: Picture) -> Picture:
    """Shrink a picture to 84×84. Each new pixel is the mean of the area that it covers, rounded."""
    rows = _shrink_rows(gray, "uint16")  # enough for 255 times the tallest screen's 250 rows
    sums = _shrink_rows(np.ascontiguousarray(rows.T), "uint32")
    return ((sums + gray.size // 2) // gray.size).T.astype(np.uint8, order="C")


def _shrink_rows(rows: NDArray[np.integer], wide: str) -> NDArray[np.integer]:
    sources, weights = _overlaps(*rows.shape, wide)
    parts = rows.take(sources, axis=0).astype(wide)
    parts *= weights
    sums: NDArray[np.integer] = parts.sum(axis=0, dtype=wide)
    return sums


@cache
def _overlaps(size: int, width: int, wide: str) -> tuple[NDArray[np.intp], NDArray[np.integer]]:
    """Return the old rows under each new row, and how many 84ths of each it covers."""
    begin = np.arange(SIDE) * size
    sources = begin // SIDE + np.arange(size // SIDE + 2)[:, None]
    covered = np.minimum((sources + 1) * SIDE, begin + size) - np.maximum(sources * SIDE, begin)
    used = (covered > 0).any(axis=1)
    return np.minimum(sources[used], size - 1), covered[used, :, None].clip(0).astype(wide).repeat(width, axis=2)
