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
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import warn
from observerbench.schemas.redaction import notice_of
from observerbench.storage.disk import write_whole


def write_evaluation(
    folder: Path,
    task: FiniteEffectPredictionTask[Any],
    effects: Sequence[float],
    card: EffectObserverCard,
    result: EffectResult,
) -> None:
    _write_predictions(folder / "effect_predictions.csv", task, effects)
    _write_card(folder / "task_card.json", task.card)
    _write_card(folder / "observer_card.json", card)
    _write_card(folder / "effect_evaluation.json", result)


def write_task(folder: Path, task: FiniteEffectPredictionTask[Any]) -> None:
    """Everything but the targets."""
    _write_json(folder / "measurements.jsonl", task.measurements)
    _write_json(folder / "queries.jsonl", task.queries)
    _write_card(folder / "task_card.json", task.card)
    _write_predictions(folder / "predictions_template.csv", task, [None] * len(task.queries))


def _write_predictions(path: Path, task: FiniteEffectPredictionTask[Any], effects: Sequence[float | None]) -> None:
    rows = ((SCHEMA_VERSION, query.query_id, effect) for query, effect in zip(task.queries, effects, strict=True))
    write_csv(text := io.StringIO(), COLUMNS, rows)
    write_whole(path, text.getvalue().encode())


def _write_card(path: Path, card: object) -> None:
    """Write a record that describes a task, a method or a result, without the credentials in it."""
    redaction = Redaction()
    kept = redaction.value(msgspec.to_builtins(card, enc_hook=_simplified), path.stem)
    if redaction.places:
        warn(notice_of(redaction))
    _write_json(path, [kept], indent=2)


def _write_json(path: Path, records: Iterable[object], indent: int | None = None) -> None:
    values = (plain(msgspec.to_builtins(record, enc_hook=_simplified)) for record in records)
    write_whole(path, "".join(json.dumps(value, indent=indent) + "\n" for value in values).encode())


def _simplified(value: Any) -> object:
    """Metadata is free-form: numpy values become lists and numbers, and what JSON lacks becomes text."""
    return dict(value) if isinstance(value, Mapping) else getattr(value, "tolist", value.__str__)()
