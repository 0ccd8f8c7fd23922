"""An evaluation as a run, and the evaluation of a baseline, a user's predictor or a CSV.

The metrics go in the run's own log, and the predictions in the logs of their episodes.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from types import TracebackType
from typing import Annotated, Any, Literal, Self

from msgspec import Meta
from msgspec.structs import asdict

from observerbench.effects.contract import FiniteEffectPredictor
from observerbench.effects.evaluation import predict_effects
from observerbench.effects.pong.baselines import Ridge, Zero
from observerbench.effects.pong.cards import BUNDLED_CARDS, external_card
from observerbench.effects.pong.roots import Root
from observerbench.effects.pong.scores import Evaluation, report_on
from observerbench.effects.pong.task import PongEffects, TaskSettings
from observerbench.effects.predictions_csv import EffectPrediction, read_predictions
from observerbench.policies.outcomes import value_of
from observerbench.recorder.policy import Prediction, predicted
from observerbench.recorder.runs.describe import class_name
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.writer import RunWriter
from observerbench.schemas.events.counterfactuals import Predicted
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.events.observers import Metric
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.sources.source import Source
from observerbench.storage.writer import LogWriter


class EvaluateSettings(TaskSettings, frozen=True):
    """The settings of an evaluation. `csv` takes the place of `predictor`, and `name` is what its method is called."""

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
    """Score a predictor or a CSV, and then log the result, so that bad answers leave no run."""
    if settings.csv is None:
        predictor = own or (Zero() if settings.predictor == "zero" else Ridge())
        answers = list(map(EffectPrediction, predict_effects(pong.task, predictor)))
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


def _predictions(action: int, answer: EffectPrediction) -> Iterator[Prediction]:
    yield Prediction(action, answer.effect, kind="effect")
    if answer.probabilities is not None:
        yield Prediction(action, value_of(answer.probabilities), answer.probabilities)


class EvaluationLog:
    """Writes the predictions and metrics of the run that `started` began. Use it in a `with` block."""

    def __init__(self, store: Source, run: RunWriter, started: RunStarted) -> None:
        self._store, self._run, self._started = store, run, started
        self._open = ExitStack()
        self._writers: dict[str, LogWriter] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._open.__exit__(kind, error, trace)

    def add(self, root: Root, predictions: Sequence[Prediction]) -> None:
        """Log a root's predictions, which are kept together or not at all."""
        if (run_id := run_id_of(root.episode_id)) not in self._writers:
            self._open.close()
            self._writers = {run_id: self._open.enter_context(LogWriter(self._store.run_folder(run_id)))}
        place = self._started.run_id, root.episode_id, root.step, self._started.policy, root.root_id
        self._writers[run_id].append(*(predicted(prediction, *place) for prediction in predictions))

    def score(self, metrics: Mapping[str, float | None]) -> None:
        run = self._started
        self._run.append(
            *(
                Metric(run.run_id, run.task, run.policy, name, None if value is None else float(value))
                for name, value in metrics.items()
            )
        )


def logged_predictions(store: Source, run_id: str, roots: Sequence[Root]) -> list[Predicted]:
    """Return what an evaluation has already logged about these roots."""
    wanted = {root.root_id for root in roots}
    logs = map(store.run, {run_id_of(root.episode_id) for root in roots})
    return [row for log in logs for row in log.events(Predicted) if row.run_id == run_id and row.root_id in wanted]
