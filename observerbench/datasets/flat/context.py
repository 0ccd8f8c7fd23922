"""The columns beside a transition: where it is from, and what else the log has of its step."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.datasets.batches import Batch, Outline, outlines_of
from observerbench.datasets.columns import arrow_table, side_by_side
from observerbench.datasets.flat.extras import Extras
from observerbench.datasets.flat.piece import PIECE_BYTES, Piece
from observerbench.datasets.flat.survey import filled_columns, left_out
from observerbench.recorder.runs.reader import run_start
from observerbench.replay.arrays.reading import AGENT
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.redaction import redacted_json

_STEP_TYPES = {
    "hold_frames": pa.int32(),
    "executed_actions": pa.list_(pa.int8()),
    "by_agent": pa.bool_(),
    "agent_reward": pa.float64(),
}


class Context:
    """A column is there only if some of the episodes have a use for it."""

    def __init__(self, batches: Sequence[Batch], kind: str, redaction: Redaction) -> None:
        filled = filled_columns(batches)
        self._extras, self._by_agent = Extras(batches), kind == AGENT
        runs = {batch.log.name: run_start(batch.log) for batch in batches}
        self._runs = {
            run_id: {
                "task": redaction.text(run.task, "the task's name"),
                "policy": redaction.text(run.policy, "the policy's name"),
                "config": redaction.value(json.loads(run.config or "null"), "config"),
            }
            for run_id, run in runs.items()
        }
        self._redacted = lru_cache(maxsize=64)(partial(redacted_json, place="labels", redaction=redaction))
        self._labelled = any(_labels(outline) != "{}" for outline in outlines_of(batches))
        first = batches[0].outlines[0].episode
        self._step_table = first.step_table
        wanted = {"hold_frames", "executed_actions"} if first.atari is not None else set()
        self._step_columns = [name for name in _STEP_TYPES if name in (wanted if self._by_agent else wanted | filled)]
        self.notes = [*self._extras.notes(), *left_out(batches, filled)]

    def runs_text(self) -> str:
        """For the file's metadata."""
        return json.dumps({"runs": self._runs})

    def tables(self, piece: Piece) -> Iterator[pa.Table]:
        count, total = max(1, PIECE_BYTES // max(1, self._extras.step_bytes)), len(piece.steps)
        return (self._table(piece.cut(first, count)) for first in range(0, total, count))

    def _table(self, piece: Piece) -> pa.Table:
        outlines = piece.batch.outlines

        def repeated(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
            return pa.array(values, kind).take(piece.owners)

        after = {
            "game": repeated([outline.game for outline in outlines], pa.string()),
            "seed": repeated([outline.seed for outline in outlines], pa.uint64()),
            "split": repeated([outline.split for outline in outlines], pa.string()),
            **self._of_steps(piece),
        }
        if self._by_agent:
            after["agent_episode"] = np.full(len(piece.steps), piece.part)
        if self._labelled:
            after["labels"] = repeated([self._redacted(_labels(outline)) for outline in outlines], pa.string())
        before = {"episode_id": repeated(piece.batch.ids, pa.string()), "step": piece.steps}
        return side_by_side(arrow_table(before), piece.transitions, arrow_table(after | self._extras.columns(piece)))

    def _of_steps(self, piece: Piece) -> dict[str, pa.ChunkedArray]:
        if not self._step_columns or (rows := piece.rows(self._step_table, self._step_columns)) is None:
            return {}
        rows = rows.take(piece.places_in(rows))
        found = {name: rows[name] for name in self._step_columns}
        if (replayed := piece.rows("replayed_steps", ["executed_actions"])) is not None:
            later = replayed["executed_actions"].take(piece.places_in(replayed))
            found["executed_actions"] = pc.coalesce(found["executed_actions"], later)
        return {name: column.cast(_STEP_TYPES[name]) for name, column in found.items()}


def _labels(outline: Outline) -> str:
    episode = outline.episode
    if episode.log.files("labels"):
        return json.dumps(episode.labels)
    return _overlaid(episode.run.labels, outline.labels)


@lru_cache(maxsize=64)
def _overlaid(of_run: str | None, own: str | None) -> str:
    labels = json.loads(of_run or "{}") | json.loads(own or "{}")
    return json.dumps({name: value for name, value in labels.items() if value is not None})
