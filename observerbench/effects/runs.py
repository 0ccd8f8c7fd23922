"""Evaluating a baseline or a CSV on the Pong task, and logging the result."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import asdict

from observerbench.effects.baselines import Ridge, Zero
from observerbench.effects.cards import BUNDLED_CARDS, csv_card
from observerbench.effects.evaluation import predict_effects
from observerbench.effects.log import evaluation_log
from observerbench.effects.pong import PongEffects, TaskSettings
from observerbench.effects.predictions_csv import Answer, read_predictions
from observerbench.effects.report import Report, report_on
from observerbench.policies.outcomes import value_of
from observerbench.recorder.log.store import LogStore
from observerbench.recorder.policy import Prediction
from observerbench.recorder.provenance import run_started
from observerbench.recording.execute import claimed
from observerbench.schemas.events.runs import RunStarted


class EvaluateSettings(TaskSettings, frozen=True):
    """`csv` takes the place of `predictor`, and `name` is what its method is called."""

    predictor: Literal["zero", "ridge", "jev"] | None = None
    csv: str | None = None
    name: str | None = None
    model: str | None = None
    max_requests: Annotated[int, Meta(ge=1)] | None = None


def evaluation_started(pong: PongEffects, observer: str, settings: EvaluateSettings) -> RunStarted:
    stored = asdict(settings) | {"horizon": pong.horizon, "task_version": pong.task.version}
    return run_started(pong.task.name, observer, stored | {"episode_ids": pong.episode_ids})


def evaluate_locally(store: LogStore, pong: PongEffects, settings: EvaluateSettings, outdir: Path | None) -> Report:
    """The answers are read and scored before anything is logged, so bad ones leave no run."""
    if settings.csv is None:
        predictor = Zero() if settings.predictor == "zero" else Ridge()
        answers, card = list(map(Answer, predict_effects(pong.task, predictor))), BUNDLED_CARDS[predictor.name]
    else:
        answers = read_predictions(settings.csv, [query.query_id for query in pong.task.queries], outcomes=True)
        card = csv_card(settings.name or Path(settings.csv).stem, settings.csv)
    started = evaluation_started(pong, card.observer_name, settings)
    report = report_on(pong, answers, card, outdir)
    if store.archive is not None:
        return report
    with claimed(store, started.run_id), evaluation_log(store, started) as log:
        for root, group in groupby(zip(pong.asked, answers, strict=True), lambda pair: pair[0][0]):
            log.add(root, [row for (_, action), answer in group for row in _predictions(action, answer)])
        log.end("finished", report.metrics)
    return replace(report, run_id=started.run_id)


def _predictions(action: int, answer: Answer) -> Iterator[Prediction]:
    yield Prediction(action, answer.effect, kind="effect")
    if answer.probabilities is not None:
        yield Prediction(action, value_of(answer.probabilities), answer.probabilities)
