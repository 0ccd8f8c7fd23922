"""The tables that sealing derives from a recorder's batches: steps, checkpoints, extras, starts, resumes and ends."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.events.batches import StepExtras
from observerbench.schemas.events.episodes import (
    NO_OPTIONS,
    AtariStep,
    Checkpoint,
    EnvStep,
    EpisodeEnded,
    EpisodeResumed,
    EpisodeStarted,
)
from observerbench.schemas.events.notes import Extra
from observerbench.schemas.tables.arrow import schema_of, to_column, to_table
from observerbench.schemas.tables.episode_ids import episode_ids
from observerbench.schemas.tables.steps import LAYOUT_KEY, StepLayout
from observerbench.schemas.tables.stream import BatchRows, Ends, Indices, Timeline
from observerbench.schemas.tables.tallies import tally_stretches
from observerbench.schemas.tables.ties import TIED_START_FIELDS, TIED_STEP_COLUMNS, end_ties, row_ties, start_ties
from observerbench.schemas.tables.unwrapped_columns import UnwrappedColumns, other_digests
from observerbench.schemas.tables.value_columns import JoinedInfos, JoinedValues
from observerbench.schemas.values import encode

_PIECE_ROWS = 2**15
_PIECE_ATARI_ROWS = 2**12
_PIECE_BYTES = 4 * 2**20


class TableRows(NamedTuple):
    """Rows for a table, built only if they are asked for. Those of steps have `tallies`.

    With `in_order`, the rows of each piece are in the order of their episodes' numbers.
    """

    table: str
    size: int
    pieces: Callable[[], Iterable[pa.Table]]
    tallies: Callable[[], Iterable[pa.Table]] = tuple
    in_order: bool = False


def stream_tables(timeline: Timeline) -> list[TableRows]:
    """Return what the timeline adds to each table."""
    tables, checkpoints = _Tables(timeline), timeline.outcomes.has_checkpoint
    kind, steps = (EnvStep, tables.env_steps) if timeline.stores_values else (AtariStep, tables.atari_steps)
    ends = int(timeline.outcomes.ends.sum()) + len(timeline.requested_ends()[0])
    found = [
        TableRows(table_of(EpisodeStarted), len(timeline.starts), tables.starts),
        TableRows(table_of(EpisodeResumed), int(timeline.reopens.sum()), tables.resumes),
        TableRows(table_of(EpisodeEnded), ends, tables.ends),
        TableRows(table_of(kind), len(timeline), steps, tables.tallies),
        TableRows(table_of(Checkpoint), 0 if checkpoints is None else int(checkpoints.sum()), tables.checkpoints),
        TableRows(table_of(Extra), len(timeline.extras), tables.extras),
    ]
    return [rows._replace(in_order=True) for rows in found if rows.size]


class _Tables:
    """Builds each table in pieces of bounded size. Its rows are in the order of their episodes."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._header = timeline.header

    @cached_property
    def _ids(self) -> pa.Array:
        return episode_ids(self._header.run_id, np.ascontiguousarray(self._timeline.counters["episode"]))

    def starts(self) -> Iterator[pa.Table]:
        timeline, starts = self._timeline, self._timeline.starts
        episodes = np.flatnonzero(timeline.beginning >= len(timeline.carried))
        fresh = timeline.beginning[episodes]
        names = ("seeds", "options", "generators", "emulator_states", "states", "atari", "env_calls", "env_digests")
        lists = {name: starts.objects(name) for name in names}
        numbers, ordinals = starts.numbers("episodes", "<i8"), starts.numbers("ordinals", "<i8")
        infos = JoinedInfos(starts.field("info"), starts.sizes)
        types, games = schema_of(EpisodeStarted), pa.array(self._header.games, pa.string())
        shared = {name: pa.array(starts.field(name), types.field(name).type) for name in ("split", "labels", "tick")}
        shared["automatic"] = pa.array([flag or None for flag in starts.field("automatic")], pa.bool_())

        def listed(name: str, rows: Indices, kind: pa.DataType) -> pa.Array:
            return (
                pa.nulls(len(rows), kind) if (found := lists[name]) is None else to_column(found[rows].tolist(), kind)
            )

        for piece in _pieces(len(fresh), timeline.observations.row_bytes if timeline.stores_values else 0):
            rows = fresh[piece] - len(timeline.carried)
            columns = {name: column.take(starts.batch_of_row[rows]) for name, column in shared.items()} | {
                "episode_id": self._ids.take(episodes[piece]),
                "position": np.zeros(len(rows), np.int64),
                "run_id": pa.repeat(self._header.run_id, len(rows)),
                "index": numbers[rows],
                "game": games.take(starts.copies[rows]),
                "seed": listed("seeds", rows, pa.uint64()),
                "atari": listed("atari", rows, types.field("atari").type),
                "env_index": starts.copies[rows].astype(np.int64) + self._header.first_copy,
                "ordinal": ordinals[rows],
            }
            if self._header.parent is not None:
                for name, value in zip(("parent_episode_id", "parent_step"), self._header.parent, strict=True):
                    columns[name] = pa.repeat(value, len(rows))
            if timeline.stores_values:
                info, info_json = infos.columns(rows)
                fields = {
                    "options": listed("options", rows, pa.binary()).fill_null(NO_OPTIONS),
                    "observation": timeline.observations.stored(fresh[piece]),
                    "info": info.fill_null(encode({})),
                    "info_json": pc.if_else(info.is_null(), "{}", info_json),
                    "generator": listed("generators", rows, pa.binary()),
                    "emulator_state": listed("emulator_states", rows, pa.binary()),
                    "state": listed("states", rows, pa.binary()),
                    "env_calls": listed("env_calls", rows, pa.binary()),
                }
                if (digests := lists["env_digests"]) is not None:
                    fields["env_observation_digest"] = other_digests(digests[rows], fields["observation"])
                if self._header.is_tied:
                    fields["tie"] = row_ties(pa.table(fields), TIED_START_FIELDS)
                columns["env"] = _table(pa.schema(types.field("env").type), fields).to_struct_array()
            table = _table(types, columns)
            table = table.set_column(table.schema.get_field_index("tie"), "tie", [start_ties(table)])
            yield self._without_unused(table, "atari")

    def resumes(self) -> Iterator[pa.Table]:
        rows = np.flatnonzero(self._timeline.reopens)
        place = self._place(rows)
        yield _table(schema_of(EpisodeResumed), place | {"position": place["position"] - 1})

    def ends(self) -> Iterator[pa.Table]:
        timeline = self._timeline
        rows, flagged = timeline.flagged_ends()
        reasons = pc.if_else(timeline.outcomes.terminated[rows], "terminated", "truncated")
        stamps = _batch_fields(timeline.steps, timeline.order[rows], global_step="global_step", ended_at="time")
        tables = [self._end_rows(flagged, stamps | {"reason": reasons})]
        requests, requested = timeline.requested_ends()
        if len(requests):
            names = {name: name for name in ("global_step", "reason", "error", "final_observation")}
            fields = _batch_fields(timeline.end_requests, requests, ended_at="time", **names)
            tables.append(self._end_rows(requested, fields))
        order = np.argsort(np.append(flagged.counters["episode"], requested.counters["episode"]), kind="stable")
        yield pa.concat_tables(self._without_unused(table, "final_observation") for table in tables).take(order)

    def env_steps(self) -> Iterator[pa.Table]:
        timeline, steps = self._timeline, self._timeline.steps
        observations, actions = timeline.observations, JoinedValues(steps.field("action"), steps.sizes)
        infos, truncated = JoinedInfos(steps.field("info"), steps.sizes), steps.numbers("truncated", "?")
        agent_rewards, unwrapped = _Optional(steps, "agent_reward", "<f8"), UnwrappedColumns(timeline, actions)
        agent_flags = {name: _Optional(steps, name, "?") for name in ("by_agent", "agent_terminated")}
        is_last = np.zeros(len(timeline), bool)
        is_last[timeline.last_rows] = True
        layout = StepLayout(observations.layout, actions.layout, *unwrapped.layouts, self._header.sees_env)
        for piece in _pieces(len(timeline), observations.row_bytes + actions.row_bytes):
            rows, source, last = np.arange(piece.start, piece.stop), timeline.order[piece], is_last[piece]
            before, after = timeline.observations_before(piece), timeline.observations_after(rows)
            info, info_json = infos.columns(source)
            columns = self._place(rows) | {
                "encoded_action": actions.encoded(source, "data", pa.binary()),
                "encoded_next_observation": observations.encoded(after, "data", pa.binary(), last),
                "info": info,
                "reward": timeline.outcomes.reward[piece],
                "terminated": timeline.outcomes.terminated[piece],
                "truncated": truncated[source],
                "requested_action": actions.encoded(source, "integer", pa.int64()),
                "observation_json": observations.encoded(before, "json", pa.string()),
                "action_json": actions.encoded(source, "json", pa.string()),
                "info_json": info_json,
                "encoded_observation": observations.encoded(before, "data", pa.binary()),
                "agent_reward": agent_rewards.take(source),
            }
            columns |= {name: flags.take(source) for name, flags in agent_flags.items() if flags.is_used}
            for name, values, places, wanted in (
                ("observation", observations, before, None),
                ("action", actions, source, None),
                ("next_observation", observations, after, last),
            ):
                if values.layout is not None:
                    columns[name] = values.typed(places, wanted)
            table = pa.table(
                columns | unwrapped.take(source, before, after, last), metadata={LAYOUT_KEY: layout.encode()}
            )
            yield table.append_column("tie", [row_ties(table, TIED_STEP_COLUMNS)]) if self._header.is_tied else table

    def atari_steps(self) -> Iterator[pa.Table]:
        steps = self._timeline.atari_steps
        for first in range(0, len(steps), _PIECE_ATARI_ROWS):
            some = steps[first : first + _PIECE_ATARI_ROWS]
            yield _placed(AtariStep, some, self._place(np.arange(first, first + len(some))))

    def checkpoints(self) -> Iterator[pa.Table]:
        timeline, found = self._timeline, self._timeline.steps.items("checkpoints")
        assert timeline.outcomes.has_checkpoint is not None
        place = self._place(rows := np.flatnonzero(timeline.outcomes.has_checkpoint))
        following = {"position": place["position"] + 1, "step": place["step"] + 1}
        yield _placed(Checkpoint, [found[row] for row in timeline.order[rows]], place | following)

    def tallies(self) -> Iterator[pa.Table]:
        """Yield the tallies of the steps of each copy's latest episode, as only that can be open."""
        timeline = self._timeline
        latest = np.sort(timeline.latest())
        if not len(latest := latest[timeline.lengths[latest] > 0]):
            return
        lengths = timeline.lengths[latest]
        rows = np.repeat(timeline.offsets[latest] - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
        if timeline.stores_values:
            columns = {"reward": pa.array(timeline.outcomes.reward[rows])}
            columns["agent_reward"] = _Optional(timeline.steps, "agent_reward", "<f8").take(timeline.order[rows])
        else:
            steps, types = [timeline.atari_steps[row] for row in rows.tolist()], schema_of(AtariStep)
            columns = {
                name: pa.array([getattr(step, name) for step in steps], types.field(name).type)
                for name in ("reward", "agent_reward", "executed_actions", "hold_frames")
            }
        yield tally_stretches(self._ids.take(latest), lengths, pa.table(columns))

    def extras(self) -> Iterator[pa.Table]:
        timeline, extras = self._timeline, self._timeline.extras
        by_copy = extras.by_copy()
        episodes = timeline.episodes_at(keys := extras.keys().take(by_copy))
        if (episodes < 0).any():
            raise ValueError("an extra follows no step")
        steps = timeline.latest_steps(keys, episodes)
        order = np.argsort(episodes, kind="stable")
        values = _ExtraValues(extras)
        for piece in _pieces(len(order), values.row_bytes):
            rows = order[piece][values.is_logged[by_copy[order[piece]]]]
            columns = {"episode_id": self._ids.take(episodes[rows]), "step": steps[rows]}
            yield _table(schema_of(Extra), columns | values.take(by_copy[rows]))

    def _without_unused(self, rows: pa.Table, name: str) -> pa.Table:
        """Leave out a column that only Atari fills. Writing its many null fields would slow a wide run."""
        return rows.drop_columns([name]) if self._timeline.stores_values else rows

    def _place(self, rows: Indices) -> dict[str, Any]:
        """Return the columns that say which step of which episode each of these rows is."""
        timeline = self._timeline
        return {
            "episode_id": self._ids.take(timeline.owner[rows]),
            "position": timeline.positions(rows),
            "step": timeline.step_numbers(rows),
        }

    def _end_rows(self, ends: Ends, fields: Mapping[str, pa.Array]) -> pa.Table:
        counters = {name: np.ascontiguousarray(ends.counters[name]) for name in ends.counters.dtype.names or ()}
        columns = {
            **fields,
            "episode_id": self._ids.take(ends.episodes),
            "position": counters["position"],
            "steps": counters["steps"],
        }
        if self._header.sees_agent:
            columns["agent_return"] = counters["agent_return"]
        if self._timeline.stores_values:
            columns["total_reward"] = counters["total_reward"]
            columns["final_observation_json"], vectors = self._timeline.observations.shown(ends.observation)
            columns["final_observation_missing"] = self._timeline.observations.missing(ends.observation)
            if vectors is not None:
                columns["final_vector"] = vectors
        else:
            columns["total_reward"] = pa.array(counters["total_reward"], mask=np.isnan(counters["total_reward"]))
            columns["raw_frames"] = counters["raw_frames"]
        table = _table(schema_of(EpisodeEnded), columns)
        if not self._header.ends_on_flags:  # its source planned the episode, and so has a replay that proves the end
            return table
        return table.set_column(table.schema.get_field_index("tie"), "tie", [end_ties(table, counters["episode"])])


class _Optional:
    """A field of numbers that only some batches have."""

    def __init__(self, rows: BatchRows[Any], name: str, dtype: str) -> None:
        self._type = pa.from_numpy_dtype(np.dtype(dtype))
        self._present = rows.has(name)
        self._values = None if self._present is None else rows.numbers(name, dtype)
        self.is_used = self._present is not None

    def take(self, rows: Indices) -> pa.Array:
        if self._values is None or self._present is None:
            return pa.nulls(len(rows), self._type)
        return pa.array(self._values[rows], mask=~self._present[rows])


class _ExtraValues:
    """The names and values of some batches of extras. Batches of one name, type and shape are converted together."""

    def __init__(self, extras: BatchRows[StepExtras]) -> None:
        groups: defaultdict[tuple[str, str | None, tuple[int, ...]], list[int]] = defaultdict(list)
        for number, batch in enumerate(extras.batches):
            groups[batch.name, batch.dtype, batch.shape].append(number)
        self._kinds = list(groups)
        self._values: list[NDArray[Any]] = []
        kind_of_batch, first_in_kind = np.empty((2, len(extras.batches)), np.intp)
        for kind, ((_, dtype, shape), numbers) in enumerate(groups.items()):
            batches, sizes = BatchRows([extras.batches[number] for number in numbers], []), extras.sizes[numbers]
            kind_of_batch[numbers], first_in_kind[numbers] = kind, np.cumsum(sizes) - sizes
            if dtype is None:
                self._values.append(np.fromiter(batches.items("values"), object, len(batches)))
            elif np.dtype(dtype).kind in "biuf":
                self._values.append(np.frombuffer(b"".join(batches.field("data")), dtype).reshape(len(batches), *shape))
            else:
                raise ValueError(f"an extra has the type {dtype}")
        self._kind = np.repeat(kind_of_batch.astype(np.min_scalar_type(len(groups))), extras.sizes)
        firsts = np.cumsum(extras.sizes) - extras.sizes
        self._place = np.repeat(first_in_kind - firsts, extras.sizes) + np.arange(len(extras))
        self.row_bytes = 8 * max(values[:1].size for values in self._values)
        self.is_logged = np.ones(len(extras), bool)
        for kind, values in enumerate(self._values):
            if values.dtype == object:
                self.is_logged[self._kind == kind] = [value is not None for value in values]

    def take(self, rows: Indices) -> dict[str, Any]:
        """Return the columns from `name` on."""
        kinds, places, types = self._kind[rows], self._place[rows], pa.schema(list(schema_of(Extra))[2:])
        tables = []
        for kind, ((name, dtype, shape), values) in enumerate(zip(self._kinds, self._values, strict=True)):
            if len(found := values[places[kinds == kind]]):
                columns = _listed_extras(found, types) if dtype is None else _numeric_extras(found, shape, types)
                tables.append(_table(types, columns | {"name": pa.repeat(name, len(found))}))
        by_kind = np.empty(len(rows), np.intp)
        by_kind[np.argsort(kinds, kind="stable")] = np.arange(len(rows))
        table = pa.concat_tables(tables or [types.empty_table()]).combine_chunks().take(by_kind)
        return dict(zip(table.column_names, table.columns, strict=True))


def _listed_extras(values: NDArray[np.object_], types: pa.Schema) -> dict[str, Any]:
    fields = zip(types.names[1:], zip(*values, strict=True), strict=True)
    return {name: pa.array(items, types.field(name).type) for name, items in fields}


def _numeric_extras(values: NDArray[Any], shape: tuple[int, ...], types: pa.Schema) -> dict[str, Any]:
    columns = {"dtype": pa.repeat(values.dtype.name, len(values))}
    numbers = values.astype(np.float64).reshape(-1)
    if not shape:
        return columns | {"number": numbers}
    bounds = np.arange(len(values) + 1, dtype=np.int32) * values[0].size
    return columns | {
        "numbers": pa.ListArray.from_arrays(bounds, numbers, types.field("numbers").type),
        "shape": pa.repeat(pa.scalar(shape, types.field("shape").type), len(values)),
    }


def _pieces(count: int, row_bytes: int) -> Iterator[slice]:
    size = min(_PIECE_ROWS, _PIECE_BYTES // (row_bytes + 1) + 1)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def _batch_fields(batches: BatchRows[Any], rows: Indices, **fields: str) -> dict[str, pa.Array]:
    """Return columns of `episode_ends`, each from a field that all rows of a batch share."""
    types = schema_of(EpisodeEnded)
    return {
        name: to_column(batches.field(field), types.field(name).type).take(batches.batch_of_row[rows])
        for name, field in fields.items()
    }


def _placed(kind: type[Event], events: list[Any], columns: Mapping[str, Any]) -> pa.Table:
    """Return a table of the events, with these columns in place of their own."""
    table = to_table(kind, events)
    return _table(table.schema, {**dict(zip(table.column_names, table.columns, strict=True)), **columns})


def _table(schema: pa.Schema, columns: Mapping[str, Any]) -> pa.Table:
    """Return a table of these columns, in which the schema's others are null."""
    count = len(next(iter(columns.values())))
    arrays = [columns[field.name] if field.name in columns else pa.nulls(count, field.type) for field in schema]
    return pa.Table.from_arrays(arrays, schema=schema)
