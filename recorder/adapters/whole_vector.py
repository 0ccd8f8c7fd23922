"""What the replay of a vector environment needs beside its steps, if it has no copies of its own."""

from collections.abc import Collection
from copy import deepcopy
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from observerbench.recorder.adapters.env_state import PlainState, StateReader
from observerbench.recorder.adapters.vector_api import ResetRequest, VectorAdapter
from observerbench.recorder.packing import MAX_OBSERVATION_BYTES, ValueEncoder, pack_generator, row_of
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.spaces import batch_values
from observerbench.recorder.steps import UnwrappedValues, Values
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.unwrapped import MAX_KEPT_BYTES, digest_of
from observerbench.schemas.values import storable

_FIRST_CHECKPOINT = 64  # a tick. What starts from a checkpoint is played twice, so an earlier one would save nothing
_FEWEST_TICKS = 32  # between two checkpoints, which are further apart if they would take over a byte for each step
_MAX_CHECKPOINT_BYTES = MAX_OBSERVATION_BYTES // 2
_MAX_ARRAY_BYTES = _MAX_CHECKPOINT_BYTES // 8
_MAX_WATCHED_BYTES = 256  # for each copy. Hashing a larger array twice a step would cost more than recording does
_QUIET = ValueEncoder(lambda notice: None)


class UnwrappedKeeper:
    """Keeps a vector's own values, from beneath its wrappers. Of large observations it keeps only digests."""

    def __init__(self, encoder: ValueEncoder) -> None:
        self._encoder = encoder
        self._keeps_observations: bool | None = None

    def of(self, observations: Values, count: int, actions: Values = None) -> UnwrappedValues:
        """Return the vector's own side of `count` rows, for which vector wrappers may have given the agent another."""
        if self._keeps_observations is None:
            self._keeps_observations = len(self._stored(observations, 0)) <= MAX_KEPT_BYTES
        if self._keeps_observations:
            return UnwrappedValues(observations, None, actions)
        return UnwrappedValues(None, [digest_of(self._stored(observations, row)) for row in range(count)], actions)

    def _stored(self, batch: Values, row: int) -> bytes:
        return self._encoder.stored(row_of(batch, row), "the observation")


class OpaqueVectorLog:
    """Logs the resets of a vector whose state cannot be read, as that of ALE's cannot."""

    def __init__(self, adapter: VectorAdapter, recorder: Recorder) -> None:
        self._recorder = recorder
        self.unwrapped = UnwrappedKeeper(recorder.encoder).of

    def before_reset(self, request: ResetRequest) -> None:
        self._log_reset(request, generator=None, change=None)

    def ignored_mask(self, request: ResetRequest, observations: Any) -> bool:
        """Return whether a reset of some copies has reset all, as `CartPoleVectorEnv` does."""
        return False

    def before_step(self) -> None:
        """Log what a replay must know before the next step."""

    def after_call(self, observations: Any) -> None:
        """Note where a reset or a step has left the vector."""

    def _log_reset(self, request: ResetRequest, generator: bytes | None, change: bytes | None) -> None:
        recorder, (seed, options) = self._recorder, request.call
        if recorder.tick is not None:
            seed = storable(seed, lambda name, kind: None)
            recorder.log_reset(
                0, ResetCall(seed, recorder.pack_options(options), generator, state=change), recorder.tick
            )


class WholeVectorLog(OpaqueVectorLog):
    """Also logs the changes that are made to a vector between its steps, and checkpoints of its state."""

    def __init__(self, adapter: VectorAdapter, recorder: Recorder) -> None:
        super().__init__(adapter, recorder)
        self._base, self._size, self._space = adapter.base, adapter.batch_size, adapter.spaces(adapter.base).observation
        self._state = StateReader(adapter.base, _MAX_ARRAY_BYTES)
        self._watched_bytes = _MAX_WATCHED_BYTES * max(self._size, 64)
        self._next_checkpoint = _FIRST_CHECKPOINT
        self._mark = self._state.mark()
        self._watched: list[tuple[str, Any, int]] = []  # each array's name, its memory, and the digest of that
        self._position: bytes | None = None
        self._shown: Any = None

    def before_reset(self, request: ResetRequest) -> None:
        generator = self._generator() if request.call[0] is None else None
        self._log_reset(request, generator, None if self._shown is None else self._state.change(self._changed(), None))
        if len(request.seeds) < self._size:
            self._shown = deepcopy(self._shown)

    def ignored_mask(self, request: ResetRequest, observations: Any) -> bool:
        if self._shown is None:
            return False
        before, after = (batch_values(self._space, batch, self._size) for batch in (self._shown, observations))
        return changed_others(before, after, request.seeds, self._size)

    def before_step(self) -> None:
        recorder = self._recorder
        if recorder.tick is None:
            return
        generator = self._generator()
        drawn = generator if generator != self._position else None
        if (change := self._state.change(self._changed(), drawn)) is not None:
            recorder.log_state(change, is_checkpoint=False)
        if recorder.tick >= self._next_checkpoint:
            self._next_checkpoint = recorder.tick + max(_FEWEST_TICKS, self._log_checkpoint(generator) // self._size)

    def after_call(self, observations: Any) -> None:
        self._shown, self._mark, self._position = observations, self._state.mark(), self._generator()
        self._watch_arrays()

    def _changed(self) -> PlainState:
        """Return the plain attributes that were assigned to since the last call, and the arrays written to."""
        changed = self._state.rebound(self._mark)
        if written := [name for name, array, digest in self._watched if xxh3_64_intdigest(array) != digest]:
            changed |= {name: stored for name, stored in self._state.snapshot().items() if name in written}
        return changed

    def _watch_arrays(self) -> None:
        self._watched = []
        for name, value in self._mark.items():
            if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.nbytes <= self._watched_bytes:
                flags = value.flags
                if flags.c_contiguous or flags.f_contiguous:  # any other is a view, most likely of one of these
                    array: Any = value if flags.c_contiguous else value.T
                    self._watched.append((name, array, xxh3_64_intdigest(array)))

    def _log_checkpoint(self, generator: bytes | None) -> int:
        """Log a checkpoint if the vector's state may be in NumPy's arrays, and return its size."""
        arrays = [value for value in self._state.attributes.values() if type(value) is np.ndarray]
        if not any(self._size in array.shape for array in arrays):
            return 0
        checkpoint = self._state.change(self._state.snapshot(), generator) or b""
        if 0 < len(checkpoint) <= _MAX_CHECKPOINT_BYTES:
            self._recorder.log_state(checkpoint, is_checkpoint=True)
        return len(checkpoint)

    def _generator(self) -> bytes | None:
        return pack_generator(self._base.np_random)


def changed_others(before: Values, after: Values, copies: Collection[int], size: int) -> bool:
    """Return whether a reset of these copies has changed the observation of any other of a vector's `size`."""
    others = np.ones(size, bool)
    others[list(copies)] = False
    if type(before) is type(after) is np.ndarray and before.dtype == after.dtype != object:
        return bool(before[others].tobytes() != after[others].tobytes())
    return any(
        _QUIET.stored(row_of(before, copy), "") != _QUIET.stored(row_of(after, copy), "")
        for copy in np.flatnonzero(others).tolist()
    )
