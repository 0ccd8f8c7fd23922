"""Evaluating a baseline or a CSV on the Pong task, and logging the result."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import asdict

from observerbench.effects.contract import FiniteEffectPredictor
from observerbench.effects.evaluation import predict_effects
from observerbench.effects.pong.baselines import Ridge, Zero
from observerbench.effects.pong.cards import BUNDLED_CARDS, external_card
from observerbench.effects.pong.log import EvaluationLog
from observerbench.effects.pong.report import Evaluation, report_on
from observerbench.effects.pong.task import PongEffects, TaskSettings
from observerbench.effects.predictions_csv import Answer, read_predictions
from observerbench.policies.outcomes import value_of
from observerbench.recorder.policy import Prediction
from observerbench.recorder.runs.describe import class_name
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.writer import RunWriter
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.sources.source import Source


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


def evaluate_locally(
    store: Source,
    pong: PongEffects,
    settings: EvaluateSettings,
    outdir: Path | None,
    own: FiniteEffectPredictor[Any] | None = None,
) -> Evaluation:
    """The answers are read and scored before anything is logged, so bad ones leave no run."""
    if settings.csv is None:
        predictor = own or (Zero() if settings.predictor == "zero" else Ridge())
        answers = list(map(Answer, predict_effects(pong.task, predictor)))
        card = external_card(predictor.name, f"The class {class_name(own)}.") if own else BUNDLED_CARDS[predictor.name]
    else:
        answers = read_predictions(settings.csv, [query.query_id for query in pong.task.queries], outcomes=True)
        card = external_card(settings.name or Path(settings.csv).stem, f"The file {settings.csv}.")
    started = evaluation_started(pong, card.observer_name, settings)
    report = report_on(pong, answers, card, outdir)
    if not store.writable:
        return report
    with RunWriter.start(store, started) as run, EvaluationLog(store, run, started) as log:
        for root, group in groupby(zip(pong.asked, answers, strict=True), lambda pair: pair[0][0]):
            log.add(root, [row for (_, action), answer in group for row in _predictions(action, answer)])
        log.score(report.metrics)
    return replace(report, run_id=started.run_id)


def _predictions(action: int, answer: Answer) -> Iterator[Prediction]:
    yield Prediction(action, answer.effect, kind="effect")
    if answer.probabilities is not None:
        yield Prediction(action, value_of(answer.probabilities), answer.probabilities)
