"""Finding the episodes in a recorder's batches: their rows, step numbers, positions, totals and ends.

All of it is done on whole arrays. Sealing makes tables of the result, and a recorder uses the same code to learn where
its open episodes stand when it begins a new journal.
"""

from collections import defaultdict
from collections.abc import Sequence, Sized
from functools import cached_property
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from observerbench.schemas.events.batches import (
    COPY,
    COUNTERS,
    NO_COPY,
    AtariSteps,
    Batch,
    EnvSteps,
    EpisodeEnds,
    EpisodeStarts,
    OpenEpisodes,
    StepExtras,
    StreamOpened,
)
from observerbench.schemas.events.episodes import AtariStep
from observerbench.schemas.tables.value_columns import JoinedValues

B = TypeVar("B", bound=Batch)
S = TypeVar("S", bound=Sized)
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
_MOST_LOOKED_BACK = 512  # batches


class Stream:
    """One recorder's batches, of which `fold` keeps only what later ones build on.

    A writer counts in `unfolded_bytes` what it adds to `batches`, and notes in `journal` where the stream was last
    introduced.
    """

    def __init__(self, header: StreamOpened) -> None:
        self.header = header
        self.batches: list[Batch] = []
        self.unfolded_bytes = 0
        self.journal: object = None

    def take_timeline(self) -> "Timeline":
        """Return the episodes in the batches so far, and fold those batches."""
        timeline = Timeline(self.header, self.batches)
        self.batches = timeline.latest_episodes()
        return timeline

    def fold(self) -> None:
        """Replace the batches so far by the state of each copy's latest episode."""
        timeline = Timeline(self.header, self.batches[self._first_needed() :], only_latest=True)
        self.batches, self.unfolded_bytes = timeline.latest_episodes(), 0

    def _first_needed(self) -> int:
        """Return the place of a batch from which on every copy has begun an episode, or else 0."""
        waiting = np.ones(len(self.header.games), bool)
        for place in reversed(range(len(self.batches))[-_MOST_LOOKED_BACK:]):
            if type(batch := self.batches[place]) is EpisodeStarts:
                waiting.put(np.frombuffer(batch.copies, COPY), False)
                if not waiting.any():
                    return place
        return 0


class BatchRows(Generic[B]):
    """The rows of some batches of one kind, end to end. `places` are the batches' places in their stream."""

    def __init__(self, batches: list[B], places: list[int]) -> None:
        self.batches = batches
        copies = [batch.copies for batch in batches]
        self.sizes = np.fromiter(map(len, copies), np.intp, len(copies)) // COPY.itemsize
        self.copies = np.frombuffer(b"".join(copies), COPY)
        self._places = np.array(places, np.int64)

    def __len__(self) -> int:
        return len(self.copies)

    @cached_property
    def batch_of_row(self) -> NDArray[np.int32]:
        return np.repeat(np.arange(len(self.batches), dtype=np.int32), self.sizes)

    def keys(self) -> NDArray[np.int64]:
        """Return a number for each row that sorts it by copy, and then by time."""
        return np.asarray(self.copies.astype(np.int64) << 32 | np.repeat(self._places, self.sizes))

    def by_copy(self, among: Flags | None = None) -> Indices:
        """Return the order of the keys, without the rows of `NO_COPY`, and with only those `among` some."""
        if among is not None:
            rows = np.flatnonzero(among & (self.copies > NO_COPY))
            return rows.take(_stable_order(self.copies.take(rows)))
        return _stable_order(self.copies)[: np.count_nonzero(self.copies > NO_COPY)]

    def field(self, name: str) -> list[Any]:
        """Return each batch's value of a field."""
        return list(map(attrgetter(name), self.batches))

    def numbers(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """Return a field of bytes as an array, with zeros for the batches that lack it."""
        parts, width = self.field(name), np.dtype(dtype).itemsize
        if None in parts:
            parts = [part or bytes(size * width) for part, size in zip(parts, self.sizes.tolist(), strict=True)]
        return self._whole(np.frombuffer(b"".join(parts), dtype))

    def has(self, name: str) -> Flags | None:
        """Return whether each row's batch has the field, or None if no batch has."""
        present = np.array([value is not None for value in self.field(name)], bool)
        return np.repeat(present, self.sizes) if present.any() else None

    def items(self, name: str) -> list[Any]:
        """Return a field of lists as one list, with None for the rows of the batches that lack it."""
        parts = zip(self.field(name), self.sizes.tolist(), strict=True)
        return self._whole(list(chain.from_iterable(part or repeat(None, size) for part, size in parts)))

    def objects(self, name: str) -> NDArray[np.object_] | None:
        """Return a field of lists as one array, or None if no batch has it."""
        return np.fromiter(self.items(name), object, len(self)) if any(self.field(name)) else None

    def _whole(self, values: S) -> S:
        if len(values) != len(self):
            raise ValueError("the fields of a batch differ in their number of rows")
        return values


class _Outcomes(NamedTuple):
    """What each step adds to its episode. The last two fields are only Atari's."""

    reward: Floats
    agent_reward: Floats
    terminated: Flags
    ends: Flags
    raw_frames_after: NDArray[np.int64] | None = None
    has_checkpoint: Flags | None = None


class Ends(NamedTuple):
    """Ends of episodes. Each has its episode's place and `COUNTERS` then, and a place in `Timeline.observations`."""

    episodes: Indices
    counters: NDArray[Any]
    observation: Indices


class Timeline:
    """The episodes in some batches of one stream.

    Episodes are in the order of their numbers, and their steps are put together in the order played. For each step,
    `order` is its row in `steps`, and `owner` is its episode's place in `counters`, which say where each episode stood
    before these batches. With `only_latest`, it has just the latest episode of each copy.
    """

    def __init__(self, header: StreamOpened, batches: Sequence[Batch], *, only_latest: bool = False) -> None:
        self.header = header
        kinds: defaultdict[type, list[int]] = defaultdict(list)
        for place, batch in enumerate(batches):
            kinds[type(batch)].append(place)

        def rows_of(kind: type[B]) -> BatchRows[B]:
            return BatchRows(cast(list[B], list(map(batches.__getitem__, kinds[kind]))), kinds[kind])

        self.carried, self.starts = rows_of(OpenEpisodes), rows_of(EpisodeStarts)
        self.extras, self.end_requests = rows_of(StepExtras), rows_of(EpisodeEnds)
        self.steps: BatchRows[Any] = rows_of(AtariSteps) if AtariSteps in kinds else rows_of(EnvSteps)
        self.stores_values = any(self.carried.field("observation")[:1] + self.starts.field("observation")[:1])
        self._find_episodes(only_latest)
        self._group_steps(only_latest)
        self._count_events()

    def __len__(self) -> int:
        return len(self.order)

    def _find_episodes(self, only_latest: bool) -> None:
        fresh = np.zeros(len(self.starts), COUNTERS)
        fresh["episode"], fresh["position"] = self.starts.numbers("episodes", "<i8"), 1
        counters = np.concatenate([self.carried.numbers("counters", COUNTERS), fresh])
        keys = np.concatenate([self.carried.keys(), self.starts.keys()])
        kept = np.argsort(keys) if only_latest else np.arange(len(keys))
        if only_latest:
            kept = kept[_is_last_of_its_kind(keys[kept] >> 32)]
        self.beginning = kept[np.argsort(counters["episode"][kept], kind="stable")]
        """The row at which each episode begins, counting the rows of `carried` first and then those of `starts`."""
        self.counters, keys = counters.take(self.beginning), keys[self.beginning]
        self.copies = keys >> 32
        self._by_time = np.argsort(keys)
        self._episode_keys = keys[self._by_time]

    def _group_steps(self, only_latest: bool) -> None:
        """Give each step to the latest episode that its copy began before it."""
        keys, needed = self.steps.keys(), None
        if only_latest and len(self.copies):
            began = np.zeros(max(self.copies.max(), self.steps.copies.max(initial=0)) + 1, np.int64)
            began[self._episode_keys >> 32] = self._episode_keys
            needed = keys >= began.take(self.steps.copies)
        by_copy = self.steps.by_copy(needed)
        self._step_keys = keys.take(by_copy)
        firsts = np.searchsorted(self._step_keys, self._episode_keys)
        ends_of_copies = np.searchsorted(self._step_keys, (self._episode_keys >> 32) + 1 << 32)
        self._first_by_copy, self.lengths = np.empty_like(firsts), np.empty_like(firsts)
        self._first_by_copy[self._by_time] = firsts
        self.lengths[self._by_time] = np.minimum(np.append(firsts[1:], len(by_copy)), ends_of_copies) - firsts
        self.offsets = np.cumsum(self.lengths) - self.lengths
        self.owner = np.repeat(np.arange(len(firsts)), self.lengths)
        if len(self.owner) < len(by_copy) and not only_latest:
            raise ValueError("a step follows no reset")
        places = np.repeat(self._first_by_copy - self.offsets, self.lengths)
        places += np.arange(len(places))
        self.order = by_copy.take(places)
        self.stepped = np.flatnonzero(self.lengths)
        self.last_rows = (self.offsets + self.lengths - 1)[self.stepped]

    def _count_events(self) -> None:
        """Find the steps that end or reopen their episode, and so each step's position in its episode's events."""
        self.outcomes = outcomes = self._outcomes()
        firsts = self.offsets[self.stepped]
        # Gymnasium allows a step after the end. It reopens the episode.
        self.reopens = np.roll(outcomes.ends, 1)
        self.reopens[firsts] = self.counters["ended"][self.stepped]
        events = 1 + self.reopens.view(np.int8) + outcomes.ends
        if outcomes.has_checkpoint is not None:
            events += outcomes.has_checkpoint
        counted = np.cumsum(events, dtype=np.int64)
        before = np.zeros(len(self.counters), np.int64)
        before[self.stepped] = counted[firsts] - events[firsts]
        self._next_position = counted + np.repeat(self.counters["position"] - before, self.lengths)
        self._later_events = events - self.reopens

    def _outcomes(self) -> _Outcomes:
        steps, order = self.steps, self.order
        if self.stores_values:
            reward = agent_reward = steps.numbers("reward", "<f8").take(order)
            if (own := steps.has("agent_reward")) is not None:
                agent_reward = np.where(own[order], steps.numbers("agent_reward", "<f8")[order], reward)
            terminated = steps.numbers("terminated", "?").take(order)
            ends = terminated | steps.numbers("truncated", "?").take(order)
            return _Outcomes(reward, agent_reward, terminated, ends & self.header.ends_on_flags)
        rows = self.atari_steps
        ends = np.array([bool(row.terminated or row.truncated or row.agent_truncated) for row in rows], bool)
        return _Outcomes(
            reward=np.array([row.reward for row in rows], np.float64),  # NaN where only a replay can tell
            agent_reward=np.array([row.agent_reward or 0.0 for row in rows], np.float64),
            terminated=np.array([row.terminated for row in rows], bool),
            ends=ends & self.header.ends_on_flags,
            raw_frames_after=np.array([row.frames_after for row in rows], np.int64),
            has_checkpoint=np.array([found is not None for found in steps.items("checkpoints")], bool)[order],
        )

    @cached_property
    def atari_steps(self) -> list[AtariStep]:
        """The steps of a compact log, in the timeline's order."""
        return list(map(self.steps.items("steps").__getitem__, self.order.tolist()))

    @cached_property
    def observations(self) -> JoinedValues:
        """Every observation: those of `carried`, then of `starts`, then of `steps`."""
        return self._joined("observation", "next_observation")

    @cached_property
    def env_observations(self) -> JoinedValues | None:
        """The unwrapped environment's observations in the same order, if the stream keeps them."""
        is_kept = any(self.carried.field("env_observation")[:1] + self.starts.field("env_observation")[:1])
        return self._joined("env_observation", "env_observation") if is_kept else None

    def _joined(self, first: str, later: str) -> JoinedValues:
        sizes = np.concatenate([self.carried.sizes, self.starts.sizes, self.steps.sizes])
        return JoinedValues([*self.carried.field(first), *self.starts.field(first), *self.steps.field(later)], sizes)

    def step_numbers(self, rows: Indices) -> NDArray[np.int64]:
        numbers: NDArray[np.int64] = rows + self._step_of_row_0.take(self.owner.take(rows))
        return numbers

    def positions(self, rows: Indices) -> NDArray[np.int64]:
        positions: NDArray[np.int64] = self._next_position.take(rows) - self._later_events.take(rows)
        return positions

    def observations_after(self, rows: Indices) -> Indices:
        """Return the place in `observations` of what each of these steps gave."""
        places: Indices = self.order.take(rows) + len(self.carried) + len(self.starts)
        return places

    def observations_before(self, steps: slice) -> Indices:
        """Return the place in `observations` of what each action of these consecutive steps was chosen on."""
        places = self.observations_after(np.arange(steps.start - 1, steps.stop - 1))
        firsts = self.offsets[self.stepped]
        within = slice(*np.searchsorted(firsts, [steps.start, steps.stop]))
        places[firsts[within] - steps.start] = self.beginning[self.stepped[within]]
        return places

    def episodes_at(self, keys: NDArray[np.int64]) -> Indices:
        """Return the episode that each key's copy was in at the key's time, or -1 if it was in none."""
        if not len(self.counters):
            return np.full(len(keys), -1)
        found = np.searchsorted(self._episode_keys, keys, "right") - 1
        episodes = self._by_time[found]
        return np.where((found >= 0) & (self.copies[episodes] == keys >> 32), episodes, -1)

    def latest_steps(self, keys: NDArray[np.int64], episodes: Indices) -> NDArray[np.int64]:
        """Return the number of the latest step that each of these episodes had taken at the key's time."""
        taken = np.searchsorted(self._step_keys, keys, "right") - self._first_by_copy[episodes]
        numbers: NDArray[np.int64] = self.counters["steps"][episodes] + taken - 1
        return numbers

    def flagged_ends(self) -> tuple[Indices, Ends]:
        """Return the steps that ended their episodes, and those ends."""
        rows = np.flatnonzero(self.outcomes.ends)
        owners = self.owner[rows]
        counters = self._after_steps.take(owners)
        counters["position"], counters["steps"] = self._next_position[rows] - 1, self.step_numbers(rows) + 1
        if self.outcomes.raw_frames_after is not None:
            counters["raw_frames"] = self.outcomes.raw_frames_after[rows]
        for episode in np.unique(owners[counters["steps"] < self._after_steps["steps"][owners]]).tolist():
            # It was stepped past an end, whose totals are those of only its first steps.
            first, ends = self.offsets[episode], slice(*np.searchsorted(owners, [episode, episode + 1]))
            for name, rewards in self._rewards():
                played = np.append(self.counters[name][episode], rewards[first : first + self.lengths[episode]])
                counters[name][ends] = np.cumsum(played)[rows[ends] - first + 1]
        return rows, Ends(owners, counters, self.observations_after(rows))

    def requested_ends(self) -> tuple[Indices, Ends]:
        """Return the rows of `end_requests` that ended an episode, and those ends."""
        episodes, requests = self._granted_ends
        return requests, Ends(episodes, self._after_steps.take(episodes), self._last_observations()[episodes])

    def latest(self) -> Indices:
        """Return each copy's latest episode."""
        return self._by_time.compress(_is_last_of_its_kind(self.copies[self._by_time]))

    def latest_episodes(self) -> list[Batch]:
        """Return the batch, if any is needed, from which later batches can go on without these."""
        if not len(latest := self.latest()):
            return []
        counters, (ended, _) = self._after_steps.copy(), self._granted_ends
        counters["position"][ended] += 1
        counters["ended"][ended] = True
        places = self._last_observations()[latest]
        seen = self.observations.column(places) if self.stores_values else None
        own = None if self.env_observations is None else self.env_observations.column(places)
        copies = self.copies[latest].astype(COPY).tobytes()
        return [OpenEpisodes(self.header.stream, copies, counters.take(latest).tobytes(), seen, own)]

    @cached_property
    def _step_of_row_0(self) -> NDArray[np.int64]:
        numbers: NDArray[np.int64] = self.counters["steps"] - self.offsets
        return numbers

    @cached_property
    def _after_steps(self) -> NDArray[Any]:
        """The counters of each episode after its last step here."""
        counters, stepped, last = self.counters.copy(), self.stepped, self.last_rows
        counters["steps"] += self.lengths
        counters["position"][stepped] = self._next_position[last]
        counters["ended"][stepped] = self.outcomes.ends[last]
        if self.outcomes.raw_frames_after is not None:
            counters["raw_frames"][stepped] = self.outcomes.raw_frames_after[last]
        # Unlike `reduceat`, `bincount` adds in the order of the steps, so a total has the last digits of a plain loop.
        for name, rewards in self._rewards():
            rewards = rewards.copy()
            rewards[self.offsets[stepped]] += counters[name][stepped]
            counters[name][stepped] = np.bincount(self.owner, rewards)[stepped]
        return counters

    @cached_property
    def _granted_ends(self) -> tuple[Indices, Indices]:
        """The episodes that were asked to end while they were open, and the first such request for each."""
        episodes, requests = np.unique(self.episodes_at(self.end_requests.keys()), return_index=True)
        episodes, requests = episodes[episodes >= 0], requests[episodes >= 0]
        still_open = ~self._after_steps["ended"][episodes]
        return episodes[still_open], requests[still_open]

    def _rewards(self) -> list[tuple[str, Floats]]:
        return [("total_reward", self.outcomes.reward), ("agent_return", self.outcomes.agent_reward)]

    def _last_observations(self) -> Indices:
        places = self.beginning.copy()
        places[self.stepped] = self.observations_after(self.last_rows)
        return places


def _stable_order(copies: NDArray[np.int32]) -> Indices:
    """Return the order that sorts copies' numbers, with `NO_COPY` last."""
    # NumPy sorts numbers of up to 16 bits by radix, ten times as fast.
    return np.argsort(copies.astype(np.min_scalar_type(int(copies.max(initial=0)) + 1)), kind="stable")


def _is_last_of_its_kind(values: NDArray[np.int64]) -> Flags:
    """Return whether each of some sorted values is the last that has its value."""
    return np.append(values[1:] != values[:-1], True)[: len(values)]
