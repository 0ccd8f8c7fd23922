"""The columns beside a transition: where it is from, and what else the log has of its step."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.datasets.archive.rows import archived_tables, count_rows
from observerbench.datasets.columns import arrow_table, joined_columns
from observerbench.datasets.flat.extras import ExtrasColumn
from observerbench.datasets.flat.transitions import CHUNK_BYTES
from observerbench.recorder.runs.attempts import run_config
from observerbench.recorder.runs.reader import run_start
from observerbench.replay.arrays.stored_steps import gives_agent_rewards
from observerbench.replay.arrays.transitions import NO_ROW, Transitions
from observerbench.replay.arrays.views import AGENT, ENV
from observerbench.replay.episodes.extras import ExtrasReader
from observerbench.replay.episodes.index import POSITIONED, EpisodeIndex
from observerbench.replay.episodes.reader import StepJoin
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.redaction import redacted_json
from observerbench.schemas.values import encode

_STEP_TYPES = {
    "hold_frames": pa.int32(),
    "executed_actions": pa.list_(pa.int8()),
    "by_agent": pa.bool_(),
    "agent_reward": pa.float64(),
}
_OPTIONAL = ("by_agent", "agent_reward", "info")
# The contents of these tables are in the flat file, or are only a cache.
_COVERED_TABLES = (*POSITIONED, "episode_replays", "replayed_steps", "labels", "extras")
_IDLE_ROWS = "In some of the agent's steps the environment took none. They are left out, with any extras of theirs."


class Context:
    """Adds the columns beside the transitions. A column is there only if some of the episodes have a use for it."""

    def __init__(self, indexes: Sequence[EpisodeIndex], kind: str, redaction: Redaction) -> None:
        filled = _filled_columns(indexes)
        self._extras = ExtrasColumn(indexes)
        self._kind = kind
        self._games = bool(indexes[0].is_atari[0])
        logs = {index.run_id: index.log for index in indexes}
        runs = {run_id: run_start(log) for run_id, log in logs.items()}
        self._runs = {
            run_id: {
                "task": redaction.text(run.task, "the task's name"),
                "policy": redaction.text(run.policy, "the policy's name"),
                "config": redaction.value(json.loads(run_config(logs[run_id]) or "null"), "config"),
            }
            for run_id, run in runs.items()
        }
        self._redacted = lru_cache(maxsize=64)(partial(redacted_json, place="labels", redaction=redaction))
        self._labelled = any(set(_labels(index).dictionary.to_pylist()) != {"{}"} for index in indexes)
        wanted = {"hold_frames", "executed_actions"} if self._games else set()
        if not all(gives_agent_rewards(index.log, kind) for index in indexes):
            wanted |= filled
        # These are facts of a whole row, which each of the environment's own steps in it would only repeat.
        self._step_columns = [name for name in _STEP_TYPES if name in wanted and kind != ENV]
        self.notes = [*self._extras.notes(), *_left_out(indexes, filled)]

    def runs_text(self) -> str:
        """Return what the file's metadata says of the runs."""
        return json.dumps({"runs": self._runs})

    def tables(self, episodes: EpisodeIndex, chunks: Iterable[tuple[Transitions, pa.Table]]) -> Iterator[pa.Table]:
        """Yield the whole rows of one index, given its transitions in order, each with their own columns."""
        of_episodes = episodes.starts(["episode_id", "game", "seed", "split"]).combine_chunks()
        if self._labelled:
            labels = _labels(episodes)
            kept = pa.array(map(self._redacted, labels.dictionary.to_pylist()), pa.string())
        extras = ExtrasReader(episodes)
        if self._games:
            joined = StepJoin(episodes, "replayed_steps", ["executed_actions"])
        else:
            joined = StepJoin(episodes, "env_steps", self._step_columns)
        at_once = max(1, CHUNK_BYTES // max(1, self._extras.step_bytes))
        rows_with_steps = 0
        for whole, columns in chunks:
            rows_with_steps += int(whole.opens_row.sum())
            for first in range(0, len(whole), at_once):
                chunk = whole.take(slice(first, first + at_once))
                own = of_episodes.take(chunk.places)
                after = {name: own[name] for name in ("game", "seed", "split")} | self._of_steps(chunk, joined)
                if self._kind == AGENT:
                    after["agent_episode"] = chunk.parts
                if self._kind == ENV:
                    after |= {"env_episode": chunk.parts, "env_step": chunk.numbers}
                if self._labelled:
                    after["labels"] = kept.take(labels.indices.take(chunk.places))
                if self._extras.forms:
                    logged = extras.values(chunk.places, chunk.steps, chunk.opens_row)
                    after["extras"] = self._extras.column(logged, len(chunk))
                steps = pa.array(chunk.steps, mask=chunk.steps == NO_ROW)
                before = arrow_table({"episode_id": own["episode_id"], "step": steps})
                yield joined_columns(before, columns.slice(first, at_once), arrow_table(after))
        if self._kind == ENV and rows_with_steps < episodes.lengths.sum() and _IDLE_ROWS not in self.notes:
            self.notes.append(_IDLE_ROWS)

    def _of_steps(self, chunk: Transitions, joined: StepJoin) -> dict[str, pa.ChunkedArray]:
        if not self._step_columns:
            return {}
        rows, positions = joined.rows_of(chunk.places, chunk.steps)
        if self._games:
            latest = np.full(len(chunk), -1)
            latest[positions] = np.arange(len(positions))
            replayed = rows["executed_actions"].take(pa.array(latest, mask=latest < 0))
            first, stop = int(chunk.steps[0]), int(chunk.steps[-1]) + 1
            stored = chunk.episodes[chunk.places[0]].steps(first, stop, self._step_columns)
            rows = pa.concat_tables(stored).take(chunk.steps - first)
            executed = pc.coalesce(rows["executed_actions"], replayed)
            rows = rows.drop_columns("executed_actions").append_column("executed_actions", executed)
        return {name: rows[name].cast(_STEP_TYPES[name]) for name in self._step_columns}


def _labels(episodes: EpisodeIndex) -> pa.DictionaryArray:
    """Return each episode's labels as JSON: those of its run, overlaid by its own."""
    if episodes.log.files("labels"):
        return pa.array([json.dumps(episode.labels) for episode in episodes]).dictionary_encode()
    own = episodes.starts(["labels"])["labels"].combine_chunks().fill_null("{}").dictionary_encode()
    of_run = json.loads(run_start(episodes.log).labels or "{}")
    overlaid = (of_run | json.loads(text) for text in own.dictionary.to_pylist())
    texts = [json.dumps({name: value for name, value in labels.items() if value is not None}) for labels in overlaid]
    return pa.DictionaryArray.from_arrays(own.indices, pa.array(texts, pa.string()))


def _filled_columns(indexes: Sequence[EpisodeIndex]) -> set[str]:
    """Return which of the steps' optional columns have any value."""
    pieces = (rows for index in indexes for table in STEP_TABLES for rows, _ in index.scan(table, _OPTIONAL))
    return {name for rows in pieces for name in rows.column_names if rows[name].null_count < len(rows)}


def _left_out(indexes: Sequence[EpisodeIndex], filled: set[str]) -> Iterator[str]:
    """Yield a note on what the episodes hold that has no place in the file, if there is any."""
    of_resets, nothing = set(), pa.array([encode(None), encode({}), None])
    for index in indexes:
        for rows, _ in index.scan("episode_starts", ["env"]):
            for name in ("info", "options"):
                if not pc.all(pc.is_in(pc.struct_field(rows["env"], name), nothing)).as_py():
                    of_resets.add(name)
    lost = []
    if "info" in filled | of_resets:
        lost.append("infos")
    if "options" in of_resets:
        lost.append("reset options")
    others = (
        (index, table) for index in indexes for table in archived_tables(index.log) if table not in _COVERED_TABLES
    )
    lost += sorted({table.replace("_", " ") for index, table in others if count_rows(index, table)})
    if lost:
        yield f"Flat Parquet has no place for these, which are left out: {', '.join(lost)}. An archive holds them."
