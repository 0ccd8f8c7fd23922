"""The unwrapped environment's own steps as transitions, for episodes that store their values.

A chunk of rows is first laid out as a sequence of calls, each with the observation that it led to. Most rows are one
step, and go in bulk. A row or a reset with `env_calls` has those calls put in its place.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.recorder.runs.attachments import logged_resets
from observerbench.replay.arrays.transitions import NO_ROW, Transitions
from observerbench.replay.episodes.index import EpisodeIndex, index_of_copies
from observerbench.replay.episodes.reader import Chunk, read
from observerbench.replay.episodes.stored import Values
from observerbench.replay.episodes.unwrapped import CALL_COLUMNS, step_calls
from observerbench.schemas.unwrapped import KeptObservation, UnwrappedCall, UnwrappedStep, decode_calls
from observerbench.schemas.values import decode
from observerbench.storage.scan import Integers

_CALL = np.dtype(
    [
        ("place", np.int64),
        ("step", np.int64),
        ("frame", np.int64),
        ("action", np.int64),
        ("reward", np.float64),
        ("terminated", bool),
        ("truncated", bool),
        ("is_step", bool),
        ("is_reset", bool),
    ]
)


@dataclass(frozen=True, slots=True)
class NotKept:
    """Stands among the frames for an observation that only a replay can give. The log may have its `digest`."""

    digest: int | None


class _Calls(NamedTuple):
    """Calls in their order. The `frame` and the `action` of each of the `rows` are positions among the values."""

    rows: NDArray[Any]
    frames: Values
    actions: Values


def kept_transitions(episodes: EpisodeIndex, chunk_bytes: int) -> Iterator[Transitions]:
    """Yield the episodes' own steps in order, with `NotKept` among the frames where the log lacks one."""
    reader, held = _CallReader(episodes), None
    for chunk in read(episodes, CALL_COLUMNS, chunk_bytes=chunk_bytes):
        calls = reader.calls_of(chunk)
        if calls.rows["is_step"].any():
            transitions = _transitions(chunk.episodes, calls, held)
            if held is not None:  # only now is it known whether its last step ended a part
                held.is_last[-1] = transitions.ages[0] == 0
                yield held.closed()
            held = transitions
    if held is not None:
        yield held.closed()


def _transitions(episodes: EpisodeIndex, calls: _Calls, earlier: Transitions | None) -> Transitions:
    """Return the steps among the calls, which follow the `earlier` ones. The last is taken to end its part."""
    is_step = calls.rows["is_step"]
    rows = calls.rows[is_step | np.append(is_step[1:], False)]  # of resets in a row, only the last is ever seen
    before = np.flatnonzero(rows["is_step"]) - 1
    own, begins_part = rows[before + 1], rows["is_reset"][before]
    place, step, number, age, part = -1, NO_ROW, 0, 0, 0
    if earlier is not None:
        counts = earlier.places, earlier.steps, earlier.numbers, earlier.ages, earlier.parts
        place, step, number, age, part = (int(array[-1]) for array in counts)
    begins_episode = np.diff(own["place"], prepend=place) != 0
    every_step = np.ones(len(own), bool)
    return Transitions(
        episodes=episodes,
        places=own["place"].copy(),
        parts=_counted(begins_part, begins_episode, part),
        steps=own["step"].copy(),
        numbers=_counted(every_step, begins_episode, number),
        opens_row=(begins_episode | (np.diff(own["step"], prepend=step) != 0)) & (own["step"] != NO_ROW),
        ages=_counted(every_step, begins_part, age),
        is_last=np.append(begins_part[1:], True),
        frames=calls.frames.take(rows["frame"]),
        before=before,
        actions=calls.actions.take(own["action"]),
        rewards=own["reward"].copy(),
        terminations=own["terminated"].copy(),
        truncations=own["truncated"].copy(),
    )


def _counted(counts: NDArray[np.bool_], restarts: NDArray[np.bool_], reached: int) -> Integers:
    """Count on from `reached` at each item that `counts`, and go back to 0 at each that `restarts`."""
    totals = counts.cumsum()
    counted: Integers = totals - np.maximum.accumulate(np.where(restarts, totals, -reached))
    return counted


class _CallReader:
    """Lays out consecutive chunks of some episodes as calls."""

    def __init__(self, episodes: EpisodeIndex) -> None:
        self._episodes = episodes
        self._has_two_views = any(kind.two_views for kind, _ in episodes.kinds())
        self._episodes_of = cache(partial(index_of_copies, episodes.log, episodes.run_id))
        self._last_was_reset = False
        self._last_frame = Values.of([])

    def calls_of(self, chunk: Chunk) -> _Calls:
        """Return the chunk's calls. If it begins within an episode, the first only repeats the call before it."""
        calls, after = _regular_calls(chunk)
        if self._has_two_views:
            calls = self._with_details(chunk, calls, after)
        self._last_was_reset = calls.rows["is_reset"][-1]
        self._last_frame = calls.frames.take(calls.rows["frame"][-1:])
        return calls

    def _with_details(self, chunk: Chunk, calls: _Calls, after: Integers) -> _Calls:
        """Mark the observations that have only a digest, and put in the `env_calls`."""
        firsts = np.flatnonzero(chunk.steps == 0)
        digests = dict(_present(chunk.column("env_observation_digest"), after))
        stored = dict(_present(chunk.column("env_calls"), after))
        if len(firsts):
            starts = chunk.episodes.take(chunk.places[firsts]).starts(["env"])["env"].combine_chunks()
            digests |= _present(pc.struct_field(starts, "env_observation_digest"), after[firsts] - 1)
            stored |= _present(pc.struct_field(starts, "env_calls"), after[firsts] - 1)
        frames = {position: NotKept(digest) for position, digest in digests.items()}
        if chunk.steps[0] > 0:
            calls.rows["is_reset"][0] = self._last_was_reset
            if isinstance(last := self._last_frame.tolist()[0], NotKept):
                frames[0] = last
        if frames:
            marked = [frames.get(position, frame) for position, frame in enumerate(calls.frames.tolist())]
            calls = calls._replace(frames=Values.of(marked))
        if not stored:
            return calls
        return self._expanded(calls, {position: decode_calls(stored[position]) for position in sorted(stored)})

    def _expanded(self, calls: _Calls, listed: dict[int, list[UnwrappedCall]]) -> _Calls:
        """Put the `listed` calls in the place of those at their positions."""
        frames: list[Any] = []
        actions: list[Any] = []
        added: list[tuple[Any, ...]] = []
        counts, is_listed = np.ones(len(calls.rows), np.int64), np.zeros(len(calls.rows), bool)
        first_frame, first_action = len(calls.frames), len(calls.actions)
        for position, made in listed.items():
            place, step, *_, was_truncated, is_row, _ = calls.rows[position].item()
            if not is_row and not made:  # the wrappers' reset left the environment as it stood
                continue
            count = len(added)
            if not is_row and isinstance(made[0], UnwrappedStep):
                added.append(_reset_call(place, step, first_frame + len(frames)))
                frames.append(self._observation_before(place))
            for call in made:
                frame = first_frame + len(frames)
                frames.append(_decoded(call.observation))
                if isinstance(call, UnwrappedStep):
                    # A time limit lies over the environment, so only the row shows that one was reached.
                    ends = call.terminated, call.truncated or (was_truncated and call is made[-1])
                    added.append((place, step, frame, first_action + len(actions), call.reward, *ends, True, False))
                    actions.append(decode(call.action))
                else:
                    added.append(_reset_call(place, step, frame))
            counts[position], is_listed[position] = len(added) - count, True
        rows = calls.rows.repeat(counts)
        rows[is_listed.repeat(counts)] = np.array(added, _CALL)
        return _Calls(
            rows, Values.join([calls.frames, Values.of(frames)]), Values.join([calls.actions, Values.of(actions)])
        )

    def _observation_before(self, place: int) -> Any:
        """Return what the environment showed when an episode began without resetting it, as with a new life."""
        copy, ordinal = self._episodes.copies.item(place), self._episodes.ordinals.item(place)
        of_copy = self._episodes_of(range(copy, copy + 1))
        before = of_copy.take((of_copy.ordinals == ordinal - 1) & (of_copy.lengths > 0))
        if len(before) != 1 or (copy, ordinal) in logged_resets(of_copy.log):
            return NotKept(None)
        (chunk,) = read(before, CALL_COLUMNS, range(before.lengths.item() - 1, before.lengths.item()))
        (calls,) = step_calls(chunk)
        return _decoded(calls[-1].observation) if calls else NotKept(None)


def _reset_call(place: int, step: int, frame: int) -> tuple[Any, ...]:
    """Return the fields of a `_CALL` that is a reset, and so has no action, no reward and no end."""
    return place, step, frame, 0, 0.0, False, False, False, True


def _regular_calls(chunk: Chunk) -> tuple[_Calls, Integers]:
    """Return a step for each row and a reset before each episode's first, with the position of each row's call."""
    own = chunk.unwrapped()
    frames, before = own.observation_sequence()
    rows, after = np.zeros(len(frames), _CALL), before + 1
    rows["frame"], rows["step"] = np.arange(len(frames)), NO_ROW
    rows["place"][before] = rows["place"][after] = chunk.places
    rows["step"][after], rows["action"][after], rows["is_step"][after] = chunk.steps, np.arange(len(chunk)), True
    rows["is_reset"][before[chunk.steps == 0]] = True
    for name in ("reward", "terminated", "truncated"):
        rows[name][after] = chunk.array(name)
    return _Calls(rows, frames, own.actions), after


def _present(column: pa.Array, positions: Integers) -> Iterator[tuple[int, Any]]:
    """Yield the items of a column that are not null, each after its number in `positions`."""
    valid = column.is_valid().to_numpy(zero_copy_only=False)
    return zip(positions[valid].tolist(), column.drop_null().to_pylist(), strict=True)


def _decoded(kept: KeptObservation) -> Any:
    return decode(kept) if isinstance(kept, bytes) else NotKept(kept)
