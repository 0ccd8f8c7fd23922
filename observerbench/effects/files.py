"""The files that an evaluation leaves, and those that a method running elsewhere needs."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from observerbench.effects.contract import EffectObserverCard, EffectResult, FiniteEffectPredictionTask
from observerbench.effects.predictions_csv import COLUMNS, SCHEMA_VERSION
from observerbench.query.formats import plain, write_csv
from observerbench.storage.disk import write_whole


def write_evaluation(
    folder: Path,
    task: FiniteEffectPredictionTask[Any],
    effects: Sequence[float],
    card: EffectObserverCard,
    result: EffectResult,
) -> None:
    _write_predictions(folder / "effect_predictions.csv", task, effects)
    _write_json(folder / "task_card.json", [task.card], indent=2)
    _write_json(folder / "observer_card.json", [card], indent=2)
    _write_json(folder / "effect_evaluation.json", [result], indent=2)


def write_task(folder: Path, task: FiniteEffectPredictionTask[Any]) -> None:
    """Everything but the targets."""
    _write_json(folder / "measurements.jsonl", task.measurements)
    _write_json(folder / "queries.jsonl", task.queries)
    _write_json(folder / "task_card.json", [task.card], indent=2)
    _write_predictions(folder / "predictions_template.csv", task, [None] * len(task.queries))


def _write_predictions(path: Path, task: FiniteEffectPredictionTask[Any], effects: Sequence[float | None]) -> None:
    rows = ((SCHEMA_VERSION, query.query_id, effect) for query, effect in zip(task.queries, effects, strict=True))
    write_csv(text := io.StringIO(), COLUMNS, rows)
    write_whole(path, text.getvalue().encode())


def _write_json(path: Path, records: Iterable[object], indent: int | None = None) -> None:
    values = (plain(msgspec.to_builtins(record, enc_hook=_simplified)) for record in records)
    write_whole(path, "".join(json.dumps(value, indent=indent) + "\n" for value in values).encode())


def _simplified(value: Any) -> object:
    """Metadata is free-form: numpy values become lists and numbers, and what JSON lacks becomes text."""
    return dict(value) if isinstance(value, Mapping) else getattr(value, "tolist", value.__str__)()
