"""Dictionary encoding of the rows of frames, which repeat so often that each distinct one is kept once."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_CODES = 2**16
_MOST_BYTES = 16 * 2**20


class RowDictionary:
    """Gives each distinct row a code. When those run out it begins again, so it does not grow with the frames."""

    def __init__(self, row_bytes: int) -> None:
        self._known = np.empty((0, row_bytes), np.uint8)
        self._begin = 0

    def encode(self, frames: NDArray[np.uint8]) -> tuple[NDArray[np.uint16], NDArray[np.int64], NDArray[np.uint8]]:
        """Return the codes of each frame's rows, the place of its code 0 among all rows so far, and the new rows."""
        codes, begins, added = [], [], []
        while len(frames):
            known = len(self._known)
            found, distinct = _distinct(np.concatenate([self._known, frames.reshape(-1, frames.shape[2])]))
            found = found[known:].reshape(frames.shape[:2])
            fitting = found[: np.searchsorted(np.maximum.accumulate(found.max(axis=1)), _CODES)]
            self._known = distinct[: max(known, fitting.max(initial=-1) + 1)]
            codes.append(fitting.astype(np.uint16))
            begins.append(np.full(len(fitting), self._begin))
            added.append(self._known[known:])
            frames = frames[len(fitting) :]
            if len(frames) or self._known.nbytes > _MOST_BYTES:
                self._begin += len(self._known)
                self._known = self._known[:0]
        return np.concatenate(codes), np.concatenate(begins), np.concatenate(added)


def _distinct(rows: NDArray[np.uint8]) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return each row's number among the distinct ones, and those, in the order of their first appearance."""
    count, width = rows.shape
    encoded = pa.Array.from_buffers(pa.binary(width), count, [None, pa.py_buffer(rows)]).dictionary_encode()
    distinct = np.frombuffer(encoded.dictionary.buffers()[1], np.uint8, len(encoded.dictionary) * width)
    return encoded.indices.to_numpy(), distinct.reshape(-1, width)
