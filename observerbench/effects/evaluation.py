"""Scoring a predictor or its CSV against a task's targets, and the files that this reads and leaves."""

import io
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import msgspec

from observerbench.effects.contract import (
    EffectObserverCard,
    EffectResult,
    FiniteEffectPredictionTask,
    FiniteEffectPredictor,
    finite,
)
from observerbench.effects.predictions_csv import COLUMNS, SCHEMA_VERSION, read_predictions
from observerbench.query.formats import plain, write_csv
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import InputError, warn
from observerbench.schemas.redaction import notice_of
from observerbench.storage.disk import write_whole

Folder = str | os.PathLike[str]


def run_effect_prediction_task(
    task: FiniteEffectPredictionTask[Any],
    predictor: FiniteEffectPredictor[Any],
    observer_card: EffectObserverCard,
    *,
    outdir: Folder,
) -> EffectResult:
    """Fit the predictor on the measurements, score its answers to the queries, and write the result to `outdir`.

    Args:
        task: Owns the measurements, the queries and their targets.
        predictor: It never sees a target.
        observer_card: Describes the predictor.
        outdir: The folder for the predictions, the scores and both cards.

    Returns:
        The errors of the predictions.

    Raises:
        InputError: The predictor did not give one finite number for each query. Nothing is written.

    Example:
        >>> class Zero:
        ...     name = "zero"
        ...
        ...     def fit(self, measurements): ...
        ...     def predict(self, queries):
        ...         return [0.0] * len(queries)
        >>> report = branch_episodes(record("atari_pong", seed=8, max_steps=21).episodes, horizon=8)
        >>> task, card = make_pong_effect_task(), EffectObserverCard("zero", "1", *["none"] * 5)
        >>> run_effect_prediction_task(task, Zero(), card, outdir="out").metrics["mae"]
        0.0
    """
    return score_effects(task, predict_effects(task, predictor), observer_card, outdir)


def evaluate_effect_prediction_csv(
    task: FiniteEffectPredictionTask[Any],
    path: str | os.PathLike[str],
    observer_card: EffectObserverCard,
    *,
    outdir: Folder | None = None,
) -> EffectResult:
    """Score a CSV with the columns `schema_version`, `query_id` and `predicted_effect`.

    Args:
        task: Owns the queries and their targets.
        path: The file, with one row for each query, in any order.
        observer_card: Describes the method that made it.
        outdir: If given, the folder for the predictions, the scores and both cards.

    Returns:
        The errors of the predictions.

    Raises:
        InputError: An id is missing, repeated or unknown, or a cell is not a finite number.

    Example:
        >>> report = branch_episodes(record("atari_pong", seed=8, max_steps=21).episodes, horizon=8)
        >>> task, card = make_pong_effect_task(), EffectObserverCard("zero", "1", *["none"] * 5)
        >>> with open("mine.csv", "w") as file:
        ...     print("schema_version,query_id,predicted_effect", file=file)
        ...     for query in task.queries:
        ...         print(f"observerbench.effect_predictions.v0,{query.query_id},0.5", file=file)
        >>> evaluate_effect_prediction_csv(task, "mine.csv", card).metrics["mae"]
        0.5
    """
    rows = read_predictions(path, [query.query_id for query in task.queries])
    return score_effects(task, [row.effect for row in rows], observer_card, outdir)


def predict_effects(task: FiniteEffectPredictionTask[Any], predictor: FiniteEffectPredictor[Any]) -> list[float]:
    """Fit the predictor, and return its effects once they are checked to be a finite number for each query."""
    if isinstance(predictor, type) or not isinstance(predictor, FiniteEffectPredictor):
        raise InputError(f"A predictor is an object with a name, fit() and predict(), found {predictor!r}.")
    predictor.fit(task.measurements)
    answer = predictor.predict(task.queries)
    wanted = f"Predictor {predictor.name!r} must give {len(task.queries):,} numbers, one for each query, in order"
    if (
        not isinstance(answer, Iterable)
        or isinstance(answer, Mapping | Set | str | bytes)
        or getattr(answer, "ndim", 1) != 1
    ):
        raise InputError(f"{wanted}. It gave a {type(answer).__name__} that is not such a list.")
    if len(effects := list(answer)) != len(task.queries):
        raise InputError(f"{wanted}. It gave {len(effects):,}.")
    return [
        finite(effect, f"The prediction for {query.query_id!r}")
        for query, effect in zip(task.queries, effects, strict=True)
    ]


def score_effects(
    task: FiniteEffectPredictionTask[Any], effects: Sequence[float], card: EffectObserverCard, outdir: Folder | None
) -> EffectResult:
    """Score `effects`, which are in the order of the queries, and write the files to `outdir` if there is one."""
    observed = {target.query_id: target.observed_effect for target in task.targets}
    errors = [effect - observed[query.query_id] for query, effect in zip(task.queries, effects, strict=True)]
    count = len(errors)
    # Dividing first keeps a wild prediction from overflowing the sums.
    metrics = {
        "mae": math.fsum(abs(error) / count for error in errors),
        "rmse": math.hypot(*(error / math.sqrt(count) for error in errors)),
        "mean_error": math.fsum(error / count for error in errors),
        "max_absolute_error": max(map(abs, errors)),
    }
    names = task.name, task.version, card.observer_name, card.observer_version
    result = EffectResult(*names, len(task.measurements), count, metrics)
    if outdir is not None:
        write_evaluation(Path(outdir), task, effects, card, result)
    return result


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
    """Write all that a method running elsewhere needs, which is everything but the targets."""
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
    """Turn a value of free-form metadata into JSON: NumPy's become lists and numbers, and the rest become text."""
    return dict(value) if isinstance(value, Mapping) else getattr(value, "tolist", value.__str__)()
