"""The recorder, through which every episode is written.

Adapters and other sources hand it batches of resets and steps. It journals their arrays as they are, and leaves step
numbers, positions, totals and ends for sealing to derive.
"""

import itertools
import struct
from collections.abc import Mapping, Sequence
from time import time_ns
from typing import Any, NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from observerbench.recorder.last_steps import GamePlace, GameRows, placed_extras
from observerbench.recorder.packing import (
    MAX_ACTION_BYTES,
    MAX_INFO_BYTES,
    MAX_OBSERVATION_BYTES,
    ColumnPacker,
    InfoPacker,
    ValueEncoder,
    pack_infos,
)
from observerbench.recorder.runs.extras import extras_of_rows
from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.steps import ONLY_COPY, EnvIndex, ExtraColumn, PerCopy, ResetBatch, StepBatch
from observerbench.schemas.credentials import safe_message
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.events.base import Event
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
    select_rows,
)
from observerbench.schemas.events.episodes import (
    NO_OPTIONS,
    EndReason,
    EnvStart,
    EpisodeResumed,
    EpisodeStarted,
    Split,
    Totals,
    split_of,
)
from observerbench.schemas.events.runs import EnvironmentReset, VectorState
from observerbench.schemas.observation import ObjectObservation
from observerbench.schemas.tables.stream import Stream

_stream_numbers = itertools.count()
_AFTER_ERROR = "An environment was stepped after an error, without a reset. It is recorded from its next reset on."
_pack_double, _pack_integer = struct.Struct("<d").pack, struct.Struct("<q").pack
_unpack_copies = struct.Struct("<i").iter_unpack
_DOUBLE = np.dtype("<f8")
_FEW_COPIES = 8


class Parent(NamedTuple):
    """The episode that branches go on from, and the step of it that they take the place of."""

    episode_id: str
    step: int


class EnvGroup(Protocol):
    """A wrapped environment's part in its run, from which its episodes get their identities.

    `games` has an item for each copy. A run without a `split` gives each episode that of its last seed.
    """

    games: tuple[str, ...]
    split: Split | None
    parent: Parent | None

    def first_copy(self) -> int:
        """Return the run's number for the first copy, and see that the log describes the copies."""

    def reserve_episodes(self, count: int) -> int:
        """Reserve `count` consecutive episode numbers, and return the first."""

    def labels(self) -> str | None:
        """Return, as JSON, the labels of an episode that starts now."""

    def global_step(self) -> int | None:
        """Return the run's count of steps. Branches have none."""


_NO_TOTALS = Totals(0, 0, 0.0)


class Recorder:
    """Writes the episodes of some copies of an environment. Each step is in the journal when `step` returns.

    With a `group`, a `reset` becomes an episode at the copy's first step, and a step that terminates or truncates ends
    it. Without one, the source plans its own episodes, one at a time: it calls `open` and `end` for each.
    """

    def __init__(
        self, run: RunWriter, run_id: str, group: EnvGroup | None = None, encoder: ValueEncoder | None = None
    ) -> None:
        self.encoder = encoder or ValueEncoder()
        self.tick: int | None = None
        """A vector environment's count of steps, which its adapter keeps for replays of the whole."""
        self.logs_unstepped_resets = True
        """False for a vector that replays only as a whole, whose adapter logs every reset."""
        self.steps_together = False
        """True for a vector in which a copy that has been reset always takes part in the next step."""
        self.sees_agent = True
        """False for a source of games whose rows have nothing of what an agent got."""
        self.is_tied = False
        """True if wrappers may change what passes. Every batch of values then has its `unwrapped` side."""
        self.last_steps: EnvIndex | dict[int, GamePlace] | None = None
        """The agent's steps in the environment's latest call: the rows of a batch of values, or places in games."""
        self.answered: Sequence[int] | None = None
        """The copy that each row of that call was of, which a source of games sets if they are not all in order."""
        self._game_rows = GameRows()
        self._run, self._run_id, self._group = run, run_id, group
        self._size = 1 if group is None else len(group.games)
        self._stream: Stream | None = None
        self._observations, self._env_observations = self._new_observation_packer(), self._new_observation_packer()
        self._actions = ColumnPacker(self.encoder, "the action", MAX_ACTION_BYTES)
        self._env_actions = ColumnPacker(self.encoder, "the action", MAX_ACTION_BYTES)
        self._infos = InfoPacker(self.encoder)
        self._split: Split = "train"  # that of the last seed, for a group that has none
        self._ordinals = np.zeros(self._size, "<i8")
        self._ordinal_cells = self._ordinals.data.cast("B").cast("q")  # for a few copies, at a tenth of NumPy's cost
        self._unstarted: list[EpisodeStarts] = []  # resets that no step has followed yet
        self._resets_to_log: list[tuple[int, int, ResetCall]] = []
        self._facts_due: list[Event] = []  # events to write with the next record
        self._idle = set(range(self._size))  # copies that have no episode, and record nothing until they are reset
        self._missed: set[int] = set()

    def reset(self, batch: ResetBatch) -> None:
        """Hold the resets until their copies step. A copy's earlier reset that no step followed is kept for replays."""
        index, size = batch.env_index, len(batch.env_index)
        if self._unstarted:
            for earlier in self._take_unstarted(index):
                self._log_unstepped(earlier)
        if self._idle:
            self._idle.difference_update(index.tolist())
            self._missed &= self._idle
        if batch.seed and batch.seed[0] is not None and self._group is not None and self._group.split is None:
            self._split = split_of(batch.seed[0])
        starts = EpisodeStarts(
            0,
            (index if index.dtype is COPY else index.astype(COPY)).tobytes(),
            episodes=b"",
            ordinals=b"",
            split=self._split,
            labels=None,
            tick=None,
            automatic=batch.automatic,
            observation=None if batch.atari else self._first_packer(self._observations).pack(batch.observation, size),
            info=pack_infos(batch.info, self.encoder) if batch.info else None,
            generators=batch.generator,
            emulator_states=batch.emulator_state,
            states=batch.state,
            seeds=batch.seed,
            options=batch.options and self._pack_options(batch.options),
            atari=batch.atari,
        )
        if (own := batch.unwrapped) is not None:
            packer = self._first_packer(self._env_observations)
            observation = None if own.observation is None else packer.pack(own.observation, size)
            starts = replace(starts, env_observation=observation, env_digests=own.digests, env_calls=batch.env_calls)
        self._unstarted.append(starts)

    def step(self, batch: StepBatch) -> None:
        """Journal the steps, their extras and the starts of the episodes that they begin, as one record."""
        index, size, stream = batch.env_index, len(batch.env_index), self._stream or self._open_stream()
        if self._idle and (index := self._without_idle(index)).max() == NO_COPY:
            return
        number, group = stream.header.stream, self._group
        copies = (index if index.dtype is COPY else index.astype(COPY)).tobytes()
        global_step, time = (None, None) if group is None else (group.global_step(), time_ns() // 1000)
        batches = self._start_episodes(index, stream) if self._unstarted else []
        if batch.atari is None:
            steps = EnvSteps(
                number,
                copies,
                global_step,
                time,
                self._actions.pack(batch.action, size),
                self._observations.pack(batch.next_observation, size),
                _doubles(batch.reward),
                bytes((batch.terminated,)) if type(batch.terminated) is bool else batch.terminated.tobytes(),
                bytes((batch.truncated,)) if type(batch.truncated) is bool else batch.truncated.tobytes(),
                self._infos.pack(batch.info) if batch.info else None,
                None if batch.agent_reward is None else _doubles(batch.agent_reward),
                batch.details,
            )
            if (own := batch.unwrapped) is not None:
                action = self._env_actions.pack(own.action, size)
                observation = None if own.observation is None else self._env_observations.pack(own.observation, size)
                steps = replace(steps, env_action=action, env_observation=observation, env_digests=own.digests)
            if batch.by_agent is not None and batch.agent_terminated is not None:
                steps = replace(steps, by_agent=bytes(batch.by_agent), agent_terminated=bytes(batch.agent_terminated))
            batches.append(steps)
            self.last_steps, further_rows = index, 0
        else:
            rows, checkpoints = map(list, zip(*batch.atari, strict=True))
            if places := self._game_rows.add(batches, index, rows):
                self.last_steps = places
            batches.append(
                AtariSteps(number, copies, global_step, time, rows, checkpoints if any(checkpoints) else None)
            )
            further_rows = size - 1
        if batch.extras:
            batches += _extra_batches(number, copies, batch.extras)
        self._write(batches, batch.facts, further_rows)

    def log_last(self, extras: Mapping[str, ExtraColumn]) -> None:
        """Attach values, with a row for each that the latest call answered with, to the steps among those."""
        if (last := self.last_steps) is None or self._stream is None or not extras:
            return
        if isinstance(last, dict):
            places = [last.get(copy) for copy in self.answered or range(self._size)]
            self._write([], placed_extras(self._run_id, places, extras))
        else:
            rows = extras_of_rows(extras, last)
            self._write(_extra_batches(self._stream.header.stream, last.astype(COPY).tobytes(), rows))

    def log_reset(self, copy: int, call: ResetCall, before: int | None = None) -> None:
        """Keep a reset that no episode's start tells of. `before` is by default the ordinal of the copy's next."""
        self._resets_to_log.append((copy, int(self._ordinals[copy]) if before is None else before, call))

    def log_state(self, state: bytes, *, is_checkpoint: bool) -> None:
        """Keep an `EnvState` of a vector that replays only as a whole, from just before its next step."""
        assert self.tick is not None
        first = (self._stream or self._open_stream()).header.first_copy
        self._facts_due.append(VectorState(self._run_id, first, self.tick, state, is_checkpoint))

    def begin(self, env_index: EnvIndex = ONLY_COPY) -> None:
        """Make episodes of these copies' resets now, without waiting for a step."""
        if self._unstarted:
            live = env_index[[copy not in self._idle for copy in env_index.tolist()]]
            self._write(self._start_episodes(live, self._stream or self._open_stream()))

    def open(
        self, opening: EpisodeStarted | EpisodeResumed, totals: Totals = _NO_TOTALS, reset: ResetBatch | None = None
    ) -> None:
        """Write the start or the resumption of an episode that the source has numbered itself.

        `totals` are those of a resumed episode's steps so far. The start of one that stores values has a `reset`.
        """
        observation = None
        if reset is not None and isinstance(opening, EpisodeStarted):
            opening = replace(opening, env=self._env_start(reset))
            observation = self._first_packer(self._observations).pack(reset.observation, 1)
        number, (steps, raw_frames, reward) = int(opening.episode_id.rpartition("-")[2]), totals
        counters = np.array([(number, opening.position + 1, steps, raw_frames or 0, reward, 0.0, False)], COUNTERS)
        stream = (self._stream or self._open_stream()).header.stream
        self._write([OpenEpisodes(stream, bytes(COPY.itemsize), counters.tobytes(), observation)], [opening])
        self._idle.clear()

    def end(
        self,
        reason: EndReason,
        env_index: EnvIndex | None = None,
        *,
        error: str | None = None,
        final_observation: ObjectObservation | None = None,
    ) -> None:
        """End the open episodes of these copies, or of all. They record nothing more until they are reset."""
        copies = sorted(set(range(self._size) if env_index is None else env_index.tolist()) - self._idle)
        self._idle.update(copies)
        if copies and self._stream is not None:
            global_step, time = (None, None) if self._group is None else (self._group.global_step(), time_ns() // 1000)
            packed = np.array(copies, COPY).tobytes()
            stream = self._stream.header.stream
            self._write([EpisodeEnds(stream, packed, global_step, time, reason, error, final_observation)])

    def close(self, error: BaseException | None = None, *, final_observation: ObjectObservation | None = None) -> None:
        """End every open episode: as `error` if an exception stopped it, and otherwise as `interrupted`."""
        if isinstance(error, Exception):
            # Redacting comes first, as the cut could leave a part of a credential that no rule would know.
            text = safe_message(f"{type(error).__name__}: {error}")[:1000].encode(errors="replace").decode()
            self.end("error", error=text, final_observation=final_observation)
        else:
            self.end("interrupted", final_observation=final_observation)

    def skip_ordinals(self, copies: Sequence[int]) -> None:
        """Leave a gap in these copies' episodes, by which a replay in order knows that the log lacks something."""
        self._ordinals[list(copies)] += 1

    def _open_stream(self) -> Stream:
        header, group = StreamOpened(next(_stream_numbers), self._run_id), self._group
        if group is not None:
            header = replace(
                header,
                first_copy=group.first_copy(),
                games=group.games,
                ends_on_flags=True,
                sees_agent=self.sees_agent and group.split is not None,  # wrappers may be over `RecordEpisodes`
                sees_env=True,
                is_tied=self.is_tied,
                parent=group.parent,
            )
        self._stream = Stream(header)
        return self._stream

    def _write(self, batches: list[Batch], facts: Sequence[Event] = (), rows: int = 0) -> None:
        assert self._stream is not None
        if self._facts_due:
            facts, self._facts_due = [*facts, *self._facts_due], []
        try:
            self._run.append_to_stream(self._stream, batches, facts, rows)
        except BaseException:
            # The record may or may not be in the journal, so nothing more can be said of the open episodes.
            self._stream, self._idle, self._run.has_failed = None, set(range(self._size)), True
            raise

    def _start_episodes(self, index: EnvIndex, stream: Stream) -> list[Batch]:
        """Return the batches that make episodes of the resets that these copies are waiting with."""
        batches: list[Batch] = []
        group = self._group
        assert group is not None
        if self.steps_together and not self._idle:
            begun, self._unstarted = self._unstarted, []
        else:
            begun = self._take_unstarted(index)
        for starts in begun:
            episodes, ordinals = self._number_episodes(starts.copies, group)
            batches.append(
                replace(
                    starts,
                    stream=stream.header.stream,
                    episodes=episodes,
                    ordinals=ordinals,
                    split=group.split or starts.split,
                    labels=group.labels(),
                    tick=self.tick,
                )
            )
        if batches and self._resets_to_log:
            resets, self._resets_to_log, first = self._resets_to_log, [], stream.header.first_copy
            self._facts_due += [
                EnvironmentReset(self._run_id, first + copy, at, call.encode()) for copy, at, call in resets
            ]
        return batches

    def _number_episodes(self, packed: bytes, group: EnvGroup) -> tuple[bytes, bytes]:
        """Return the numbers in the run, and the ordinals, of an episode for each of these copies."""
        first = group.reserve_episodes(count := len(packed) // COPY.itemsize)
        if count <= _FEW_COPIES:
            numbers, places, cells = b"", b"", self._ordinal_cells
            for number, (copy,) in enumerate(_unpack_copies(packed), first):
                numbers, places = numbers + _pack_integer(number), places + _pack_integer(cells[copy])
                cells[copy] += 1
            return numbers, places
        ordinals = self._ordinals.take(copies := np.frombuffer(packed, COPY))
        self._ordinals.put(copies, ordinals + 1)
        return np.arange(first, first + count, dtype="<i8").tobytes(), ordinals.tobytes()

    def _take_unstarted(self, index: EnvIndex) -> list[EpisodeStarts]:
        """Remove these copies' resets from those that are waiting, and return them."""
        waiting, self._unstarted, taken = self._unstarted, [], []
        is_chosen = np.zeros(self._size + 1, bool)  # the last is for `NO_COPY`
        is_chosen[index] = True
        for starts in waiting:
            chosen = is_chosen.take(np.frombuffer(starts.copies, COPY))
            if (count := np.count_nonzero(chosen)) == len(chosen):
                taken.append(starts)
            elif count == 0:
                self._unstarted.append(starts)
            else:
                taken.append(select_rows(starts, np.flatnonzero(chosen), len(chosen)))
                self._unstarted.append(select_rows(starts, np.flatnonzero(~chosen), len(chosen)))
        return taken

    def _log_unstepped(self, starts: EpisodeStarts) -> None:
        """Keep resets that no step followed, where a copy's replay in order must repeat them."""
        if starts.atari is not None or not self.logs_unstepped_resets:
            return
        nothing = [None] * starts.size
        fields = (
            starts.seeds,
            starts.options,
            starts.generators,
            starts.emulator_states,
            starts.states,
            starts.env_calls,
        )
        rows = zip(np.frombuffer(starts.copies, COPY).tolist(), *(items or nothing for items in fields), strict=True)
        for copy, seed, options, generator, emulator_state, state, calls in rows:
            call = ResetCall(seed, options or NO_OPTIONS, generator, emulator_state, starts.automatic, state, calls)
            self.log_reset(copy, call)

    def _without_idle(self, index: EnvIndex) -> EnvIndex:
        """Leave out the rows of copies that go on after an error. What became of their last step is not known."""
        is_idle = np.array([copy in self._idle for copy in index.tolist()])
        if is_idle.any():
            self.encoder.notice_once("idle", _AFTER_ERROR)
            self.skip_ordinals(sorted(missed := set(index[is_idle].tolist()) - self._missed))
            self._missed |= missed
        return np.where(is_idle, NO_COPY, index)

    def _new_observation_packer(self) -> ColumnPacker:
        return ColumnPacker(self.encoder, "the observation", MAX_OBSERVATION_BYTES)

    def _first_packer(self, of_steps: ColumnPacker) -> ColumnPacker:
        """Return a packer for resets, which do not choose the layout: some have other types than the steps."""
        return of_steps if of_steps.has_layout else self._new_observation_packer()

    def _pack_options(self, options: list[Any]) -> list[bytes | None] | None:
        if all(given is None for given in options):
            return None
        return [None if given is None else self.pack_options(given) for given in options]

    def pack_options(self, options: Any) -> bytes:
        return self.encoder.encoded(options, "the reset options", MAX_ACTION_BYTES).data

    def _env_start(self, reset: ResetBatch) -> EnvStart:
        assert isinstance(reset.observation, PerCopy) and isinstance(reset.info, PerCopy)
        info = self.encoder.encoded(reset.info[0], "info", MAX_INFO_BYTES)
        return EnvStart(
            options=self.pack_options(reset.options and reset.options[0]),
            observation=self.encoder.encoded(reset.observation[0], "the observation", MAX_OBSERVATION_BYTES).data,
            info=info.data,
            info_json=info.json,
            generator=reset.generator[0] if reset.generator else None,
            emulator_state=reset.emulator_state[0] if reset.emulator_state else None,
        )


def _extra_batches(stream: int, copies: bytes, extras: Mapping[str, ExtraColumn]) -> list[Batch]:
    return [
        StepExtras(stream, copies, name, None, (), b"", column)
        if isinstance(column, list)
        else StepExtras(stream, copies, name, column.dtype.str, column.shape[1:], column.tobytes())
        for name, column in extras.items()
    ]


def _doubles(numbers: Any) -> bytes:
    if type(numbers) is float:
        return _pack_double(numbers)
    if type(numbers) is tuple:
        return b"".join(map(_pack_double, numbers))
    doubles: NDArray[np.float64] = numbers if numbers.dtype is _DOUBLE else numbers.astype(_DOUBLE)
    return doubles.tobytes()
