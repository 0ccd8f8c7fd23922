"""What the replay of a vector environment needs beside its steps, if it has no copies of its own."""

from copy import deepcopy
from typing import Any

import numpy as np

from observerbench.recorder.adapters.env_state import StateReader
from observerbench.recorder.adapters.vector_api import ResetRequest, VectorAdapter
from observerbench.recorder.packing import MAX_OBSERVATION_BYTES, pack_generator, row_of
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.spaces import batch_values
from observerbench.recorder.steps import UnwrappedValues, Values
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.unwrapped import MAX_KEPT_BYTES, digest_of
from observerbench.schemas.values import storable

# A checkpoint takes about as many bytes as two steps, and a seek replays at most the steps between two.
_FEWEST_TICKS, _MOST_TICKS, _STEPS_BETWEEN_CHECKPOINTS = 64, 256, 2**16
_MAX_CHECKPOINT_BYTES = MAX_OBSERVATION_BYTES // 2


class WholeVectorLog:
    """Logs a vector's resets, the changes that are made to it between its steps, and checkpoints of its state."""

    def __init__(self, adapter: VectorAdapter, recorder: Recorder, *, is_atari: bool) -> None:
        self._base, self._recorder, self._is_atari = adapter.base, recorder, is_atari
        self._size, self._space = adapter.batch_size, adapter.spaces(adapter.base).observation
        self._state = StateReader(adapter.base, _MAX_CHECKPOINT_BYTES // 8)
        self._interval = min(max(_STEPS_BETWEEN_CHECKPOINTS // adapter.size, _FEWEST_TICKS), _MOST_TICKS)
        self._mark = self._state.mark()
        self._position: bytes | None = None
        self._shown: Any = None
        self._keeps_observations: bool | None = None

    def before_reset(self, request: ResetRequest) -> None:
        recorder, (seed, options) = self._recorder, request.call
        if recorder.tick is None:
            return
        generator = self._generator() if seed is None else None
        change = None if self._shown is None else self._state.change(self._state.rebound(self._mark), None, ())
        seed = storable(seed, lambda name, kind: None)
        recorder.log_reset(0, ResetCall(seed, recorder.pack_options(options), generator, state=change), recorder.tick)
        if len(request.seeds) < self._size:
            self._shown = deepcopy(self._shown)

    def ignored_mask(self, request: ResetRequest, observations: Any) -> bool:
        """Return whether a reset of some copies has reset all, as `CartPoleVectorEnv` does."""
        others = [copy for copy in range(self._size) if copy not in request.seeds]
        if self._is_atari or self._shown is None or not others:
            return False
        before, after = (batch_values(self._space, batch, self._size) for batch in (self._shown, observations))
        return any(self._stored(before, copy) != self._stored(after, copy) for copy in others)

    def before_step(self) -> None:
        recorder, state = self._recorder, self._state
        if self._is_atari or recorder.tick is None:
            return
        generator = self._generator()
        drawn = generator if generator != self._position else None
        if (change := state.change(state.rebound(self._mark), drawn, ())) is not None:
            recorder.log_state(change, is_checkpoint=False)
        if recorder.tick and not recorder.tick % self._interval and self._has_arrays():
            checkpoint = state.change(state.snapshot(), generator, ())
            if checkpoint is not None and len(checkpoint) <= _MAX_CHECKPOINT_BYTES:
                recorder.log_state(checkpoint, is_checkpoint=True)

    def after_call(self, observations: Any) -> None:
        """Note where a reset or a step has left the vector."""
        self._shown, self._mark, self._position = observations, self._state.mark(), self._generator()

    def unwrapped(self, observations: Values, count: int, actions: Values = None) -> UnwrappedValues:
        """Return the vector's own side of `count` rows, for which vector wrappers may have given the agent another."""
        if self._keeps_observations is None:
            self._keeps_observations = len(self._stored(observations, 0)) <= MAX_KEPT_BYTES
        if self._keeps_observations:
            return UnwrappedValues(observations, None, actions)
        return UnwrappedValues(None, [digest_of(self._stored(observations, row)) for row in range(count)], actions)

    def _has_arrays(self) -> bool:
        """Return whether its state may be in NumPy's arrays, so that a checkpoint can hold it."""
        return any(type(value) is np.ndarray and self._size in value.shape for value in self._state.attributes.values())

    def _generator(self) -> bytes | None:
        return None if self._is_atari else pack_generator(self._base.np_random)

    def _stored(self, batch: Values, row: int) -> bytes:
        return self._recorder.encoder.stored(row_of(batch, row), "the observation")
