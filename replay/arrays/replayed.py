"""Making again, by a checked replay, the unwrapped environment's observations that the log does not keep."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import groupby
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.jobs.execution import no_progress
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.transitions import Transitions
from observerbench.replay.arrays.unwrapped import NotKept
from observerbench.replay.comparers.values import QUIET_ENCODER
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import Replays, kind_of
from observerbench.replay.episodes.stored import Values
from observerbench.replay.groups import groups_in
from observerbench.replay.options import MakeEnv, RebuildError, ReplayOptions
from observerbench.replay.replayers.choice import replayer_of
from observerbench.replay.values.seeking import copy_positions
from observerbench.replay.values.vector import vector_positions
from observerbench.replay.verdict import DivergedAtError, diverged_at
from observerbench.schemas.errors import CannotVerifyError, ObenchError
from observerbench.schemas.unwrapped import digest_of
from observerbench.schemas.values import decode

_ShownPair = tuple[bytes, bytes]
"""What the last step led to, and what the next is taken from, as stored values. A reset may lie between the two."""


def with_replayed_frames(
    chunks: Iterable[Transitions], make_env: MakeEnv | None, chunk_bytes: int
) -> Iterator[Transitions]:
    """Yield the same transitions with an observation for each `NotKept`, about `chunk_bytes` of those at a time."""
    pieces = (piece for chunk in chunks for piece in (chunk.by_part() if _lacks_frames(chunk) else [chunk]))
    for place, of_episode in groupby(pieces, lambda piece: int(piece.places[0])):
        with ExitStack() as stack:
            replay = None
            for piece in of_episode:
                if _lacks_frames(piece):
                    replay = replay or stack.enter_context(closing(_OwnReplay(piece.episodes[place], make_env)))
                    yield from replay.filled(piece, chunk_bytes)
                else:
                    yield piece


def _lacks_frames(chunk: Transitions) -> bool:
    return chunk.frames.layout is None and any(isinstance(frame, NotKept) for frame in chunk.frames.arrays)


class _OwnReplay:
    """One episode's replay, which only goes forward."""

    def __init__(self, episode: EpisodeLog, make_env: MakeEnv | None) -> None:
        self._episode, self._options, self._stack = episode, replayer_of(episode, make_env).options, ExitStack()
        self._positions = _SHOWN[kind_of(episode).replays](episode, self._options, self._stack)
        self._reached, self._shown = -1, (b"", b"")
        self._made_bytes = 0

    def close(self) -> None:
        self._stack.close()

    def filled(self, piece: Transitions, chunk_bytes: int) -> Iterator[Transitions]:
        """Yield consecutive steps of one part with all of their frames."""
        first_frame, *later = piece.frames.tolist()
        frames, first = [self._frame(first_frame, piece.numbers.item(0), after_a_step=False)], 0
        for stop, (frame, number) in enumerate(zip(later, piece.numbers.tolist(), strict=True), 1):
            frames.append(self._frame(frame, number + 1, after_a_step=True))
            if self._made_bytes >= chunk_bytes or stop == len(piece):
                yield replace(piece.take(slice(first, stop)), frames=Values.of(frames), before=np.arange(stop - first))
                frames, first, self._made_bytes = frames[-1:], stop, 0

    def _frame(self, frame: Any, steps: int, *, after_a_step: bool) -> Any:
        """Return the frame itself if it was kept, and else what the environment shows after so many steps."""
        if not isinstance(frame, NotKept):
            return frame
        while self._reached < steps:
            self._reached, self._shown = self._reached + 1, self._next()
        stored = self._shown[0 if after_a_step else 1]
        if frame.digest not in (None, digest_of(stored)):
            raise self._failure(diverged_at(self._episode.id, None))
        self._made_bytes += len(stored)
        return decode(stored)

    def _next(self) -> _ShownPair:
        try:
            return next(self._positions)
        except StopIteration:
            raise self._failure(None) from None
        except DivergedAtError as error:
            raise self._failure(error) from None
        except CannotVerifyError as error:
            raise self._needs_a_replay(str(error), needs_make_env=isinstance(error, RebuildError)) from None

    def _failure(self, difference: DivergedAtError | None) -> ObenchError:
        """Return the error to raise. A replay in another environment is no evidence against the recording."""
        only = EpisodeIndex.of([self._episode])
        ((group, _),) = groups_in(only)
        (verdict,) = group.check(only, only.lengths, self._options, no_progress)
        if verdict.outcome == "diverged" and difference is not None:
            return difference
        reason = "A replay does not give them." if verdict.outcome == "match" else str(verdict.detail)
        return self._needs_a_replay(reason, needs_make_env=verdict.needs_make_env)

    def _needs_a_replay(self, reason: str, *, needs_make_env: bool) -> CannotVerifyError:
        return (RebuildError if needs_make_env else CannotVerifyError)(
            f"The observations 'env' of episode {self._episode.id} are not all stored, and need a replay. {reason}"
        )


class _StepListener(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps what the last step led to, which a reset before the next step would hide."""

    led_to = b""

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.led_to = _stored(result[0])
        return result


def _shown_by_a_copy(episode: EpisodeLog, options: ReplayOptions, stack: ExitStack) -> Iterator[_ShownPair]:
    listener = None
    for simulator in copy_positions(episode, options, stack, by_own_steps=True):
        if listener is None:
            stack.callback(setattr, simulator, "env", simulator.env)
            simulator.env = listener = _StepListener(simulator.env)
        yield listener.led_to, _stored(simulator.observation)


def _shown_by_a_vector(episode: EpisodeLog, options: ReplayOptions, stack: ExitStack) -> Iterator[_ShownPair]:
    for copy in vector_positions(episode, options, None, stack):
        stored = _stored(copy.observation)
        yield stored, stored


_SHOWN = {Replays.ALONE: _shown_by_a_copy, Replays.AS_A_WHOLE: _shown_by_a_vector}


def _stored(observation: Any) -> bytes:
    return QUIET_ENCODER.stored(observation, "the observation")
