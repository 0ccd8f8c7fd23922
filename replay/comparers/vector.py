"""Comparing a vector environment exactly with its log, a whole tick at a time.

A *tick* is one step of the whole vector environment, counted from its first reset.
Arrays can show only that a row is the same. Any other row goes to a `ValueComparer`, which decides and explains.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from observerbench.recorder.spaces import ARRAY_SPACES
from observerbench.replay.comparers.unwrapped import kept_difference
from observerbench.replay.comparers.values import (
    RecordedStep,
    ValueComparer,
    env_starts,
    recorded_steps,
    value_comparer,
    wrapper_spaces,
)
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import Kind
from observerbench.replay.episodes.reader import Chunk
from observerbench.replay.episodes.stored import Values
from observerbench.replay.simulators.environment import StepResult
from observerbench.replay.simulators.vector import VectorResult, VectorSimulator
from observerbench.replay.verdict import MATCH, Verdict
from observerbench.schemas import trees
from observerbench.schemas.layout import layout_of_batch
from observerbench.schemas.values import decode, encode
from observerbench.storage.scan import Integers


class RecordedRows:
    """A chunk of whole ticks, as the arrays that results are compared with. `copies` count within the vector.

    Each episode is compared up to its step in `stops`, which is 0 for one that is only played. With `two_views`,
    the values are the vector's own, from beneath its wrappers. `digests` are format 2's, of both sides of those.
    """

    def __init__(self, chunk: Chunk, copies: Integers, stops: Integers, *, two_views: bool) -> None:
        self._chunk, self._two_views = chunk, two_views
        self._own = chunk.unwrapped() if two_views else chunk
        self.copies = copies
        self.places = chunk.places
        self.compared = chunk.steps < stops[chunk.places]
        self.is_last_compared = chunk.steps + 1 == stops[chunk.places]
        self.is_first_compared = self.compared & (chunk.steps == 0)
        self.observations = self._own.next_observations
        self.rewards = chunk.array("reward")
        self.terminated, self.truncated = chunk.array("terminated"), chunk.array("truncated")
        self.has_info = _is_set(chunk, "info")
        self.has_digest = _is_set(chunk, "env_digest")
        self.digests = chunk.column("env_digest").fill_null(0).to_numpy()
        if two_views:
            self.agent_rewards, self.is_large = self.rewards, _is_set(chunk, "env_observation_digest")
        else:
            self.agent_rewards = np.where(_is_set(chunk, "agent_reward"), chunk.array("agent_reward"), self.rewards)
            self.is_large = np.zeros(len(chunk), bool)

    @property
    def before(self) -> Values:
        return self._own.observations

    def compare_step(self, row: int, result: StepResult, comparer: ValueComparer) -> None:
        """Have the comparer of the row's episode hold a result against it."""
        recorded = self._steps[row]
        if self.is_large[row]:
            digest = self._large_digests[row]
            comparer.note(recorded.step, "observation", kept_difference("next_observation", digest, result.observation))
            result = result._replace(observation=recorded.observation)
        comparer.step(recorded._replace(agent_reward=None) if self._two_views else recorded, result)

    def compare_start(self, row: int, result: StepResult, comparer: ValueComparer) -> None:
        """Have the comparer hold a reset's result against the start of the episode that this row is the first of."""
        (start,) = env_starts(self._starts.slice(self._first_rows.searchsorted(row), 1))
        if (digest := start.env_observation_digest) is not None:
            comparer.note(0, "observation", kept_difference("reset.observation", digest, result.observation))
            result = result._replace(observation=decode(start.observation))
        elif self._two_views:
            start = replace(start, observation=encode(self.before.take(slice(row, row + 1)).tolist()[0]))
        comparer.reset(start, result)

    @cached_property
    def has_plain_start(self) -> NDArray[np.bool_]:
        """Whether each row is the first of an episode whose start has just the row's observation, and no info."""
        starts, plain = self._starts, np.zeros(len(self.places), bool)
        no_digest = pc.and_(starts.field("env_digest").is_null(), starts.field("env_observation_digest").is_null())
        no_info = pc.and_(pc.equal(starts.field("info"), encode({})), no_digest)
        same = stores_these(starts.field("observation"), self._chunk.observations.take(self._first_rows))
        plain[self._first_rows] = same & no_info.fill_null(False).to_numpy(zero_copy_only=False)
        return plain

    @cached_property
    def _steps(self) -> list[RecordedStep]:
        return list(recorded_steps(self._own))

    @cached_property
    def _large_digests(self) -> list[int]:
        digests: list[int] = self._chunk.column("env_observation_digest").to_pylist()
        return digests

    @cached_property
    def _first_rows(self) -> Integers:
        return np.flatnonzero(self.is_first_compared)

    @cached_property
    def _starts(self) -> pa.StructArray:
        return self._chunk.episodes.take(self.places[self._first_rows]).starts(["env"])["env"].combine_chunks()


class Tick(NamedTuple):
    """What is recorded of one vector step: its `rows` of a chunk."""

    number: int
    chunk: RecordedRows
    rows: slice


class VectorComparer:
    """Reaches a verdict on each episode at its last compared step, or at once where its trajectory differs."""

    def __init__(self, episodes: EpisodeIndex, kind: Kind, ignored: Collection[str]) -> None:
        self.reached = -1
        """The last tick whose resets were compared."""
        self._episodes, self._kind, self._ignored = episodes, kind, ignored
        self._wrapper_spaces = wrapper_spaces(kind)
        self._verdicts: dict[int, Verdict] = {}
        self._by_row: dict[int, ValueComparer] = {}
        self._done = np.zeros(len(episodes), bool)

    def take_verdicts(self) -> dict[int, Verdict]:
        """Return the verdicts that were reached since the last call, by the episodes' places."""
        verdicts, self._verdicts = self._verdicts, {}
        return verdicts

    def of_episode(self, place: int) -> ValueComparer:
        """Return the comparer that gets those of the episode's rows that arrays cannot show to be the same."""
        if place not in self._by_row:
            self._by_row[place] = value_comparer(self._kind, self._ignored)
        return self._by_row[place]

    def reset(self, tick: Tick, simulator: VectorSimulator) -> None:
        self.reached = tick.number
        chunk = tick.chunk
        rows = tick.rows.start + np.flatnonzero(chunk.is_first_compared[tick.rows])
        if len(rows) and (batch := simulator.standing_without_infos()) is not None:
            rows = rows[
                ~(chunk.has_plain_start[rows] & _same_values(chunk.before.take(rows), batch, chunk.copies[rows]))
            ]
        for row in rows.tolist():
            place = chunk.places.item(row)
            if (result := simulator.standing(chunk.copies.item(row))) is None:
                raise self._episodes[place].damage("no reset came before it")
            chunk.compare_start(row, result, self.of_episode(place))
            self._conclude_if_diverged(place)

    def step(self, tick: Tick, result: VectorResult) -> None:
        chunk, rows = tick.chunk, tick.rows
        places, copies = chunk.places[rows], chunk.copies[rows]
        compared = chunk.compared[rows] & ~self._done[places]
        if not compared.any():
            return
        for row in np.flatnonzero(compared & ~self._same_rows(chunk, rows, result)).tolist():
            place = int(places[row])
            chunk.compare_step(rows.start + row, result.of_copy(int(copies[row])), self.of_episode(place))
            self._conclude_if_diverged(place)
        ended = places[compared & chunk.is_last_compared[rows] & ~self._done[places]]
        self._done[ended] = True
        for place in ended.tolist():
            comparer = self._by_row.pop(place, None)
            self._verdicts[place] = MATCH if comparer is None else comparer.verdict

    def _conclude_if_diverged(self, place: int) -> None:
        if self._by_row[place].first is not MATCH:
            self._verdicts[place] = self._by_row.pop(place).first
            self._done[place] = True

    def _same_rows(self, chunk: RecordedRows, rows: slice, result: VectorResult) -> NDArray[np.bool_]:
        batch, copies = result.batch, chunk.copies[rows]
        rewards = np.asarray(batch.rewards)
        if batch.info or rewards.ndim != 1 or rewards.dtype.kind not in "biuf":
            return np.zeros(len(copies), bool)
        rewards = rewards[copies]
        same: NDArray[np.bool_] = (
            (rewards == chunk.rewards[rows])
            & (batch.terminated[copies] == chunk.terminated[rows])
            & (batch.truncated[copies] == chunk.truncated[rows])
            & ~chunk.has_info[rows]
            & ~chunk.is_large[rows]
        )
        if batch.finals:  # the batch shows what followed their resets
            same &= ~np.isin(copies, list(batch.finals))
        stored, has_digest = chunk.observations.take(rows), chunk.has_digest[rows]
        shown = _same_values(stored, batch.observations, copies) & (rewards == chunk.agent_rewards[rows])
        if has_digest.any():
            digests = self._digests(batch.observations, copies, stored, chunk.agent_rewards[rows])
            shown = np.where(has_digest, digests == chunk.digests[rows], shown)
        same &= shown
        return same

    def _digests(self, made: Any, copies: Integers, stored: Values, agent_rewards: NDArray[Any]) -> Integers:
        """Return the digest that each row should have, or -1 for all if the observations are not plain arrays."""
        spaces = self._wrapper_spaces
        if spaces is None or stored.layout is None or not all(isinstance(space, ARRAY_SPACES) for space in spaces):
            return np.full(len(copies), -1)
        own, seen = np.asarray(made, spaces[0].dtype)[copies], np.asarray(stored.arrays, spaces[1].dtype)
        rows = np.hstack([_bytes_by_row(part) for part in (own, seen, agent_rewards.astype("<f8"))])
        digests = map(xxh3_64_intdigest, rows.view(f"V{rows.shape[1]}").ravel().tolist())
        return (np.fromiter(digests, np.uint64, len(rows)) & 0xFFFFFFFF).astype(np.int64)


def stores_these(stored: pa.BinaryArray, values: Values) -> NDArray[np.bool_]:
    """Return whether each stored value has just the bytes that encoding its counterpart in `values` gives."""
    if values.layout is not None and values.layout.kind == "array" and values.layout.shape:
        # The encodings of such arrays are one header, and then each one's items.
        items = _bytes_by_row(values.arrays)
        header = np.frombuffer(encode(values.arrays[0])[: -items.shape[1]], np.uint8)
        rows = np.hstack([np.broadcast_to(header, (len(items), len(header))), items])
        buffers = [None, pa.py_buffer(rows)]
        encoded = pa.Array.from_buffers(pa.binary(rows.shape[1]), len(rows), buffers).cast(pa.binary())
    else:
        encoded = pa.array(map(encode, values.tolist()), pa.binary())
    return np.array(pc.equal(stored, encoded).fill_null(False).to_numpy(zero_copy_only=False), bool)


def same_rows(ours: trees.Tree, theirs: trees.Tree) -> NDArray[np.bool_]:
    """Return whether each row has the same bytes in two trees of arrays that have one layout."""
    same = np.ones(len(next(trees.leaves(ours))), bool)
    for one, other in zip(trees.leaves(ours), trees.leaves(theirs), strict=True):
        if one.tobytes() != other.tobytes():
            same &= (_bytes_by_row(one) == _bytes_by_row(other)).all(axis=1)
    return same


def _same_values(stored: Values, batch: Any, copies: Integers) -> NDArray[np.bool_]:
    """Return whether each stored value has the layout and the bytes of its copy's in the batch."""
    if stored.layout is None or stored.layout != layout_of_batch(batch):
        return np.zeros(len(copies), bool)
    return same_rows(stored.arrays, trees.take(batch, copies))


def _bytes_by_row(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.frombuffer(array.tobytes(), np.uint8).reshape(len(array), -1)


def _is_set(chunk: Chunk, name: str) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = chunk.column(name).is_valid().to_numpy(zero_copy_only=False)
    return found
