"""An evaluation as a run: its metrics go in its own log, and its predictions in those of their episodes."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import Self

from observerbench.effects.pong.roots import Root
from observerbench.recorder.policy import Prediction, predicted
from observerbench.recorder.runs.writer import RunWriter
from observerbench.schemas.events.counterfactuals import Predicted
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.events.observers import Metric
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.sources.source import Source
from observerbench.storage.writer import LogWriter


class EvaluationLog:
    """The predictions and metrics of the run that `started` began. Use it in a `with` block."""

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
        """A root's predictions are kept together or not at all."""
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
    """What an evaluation has logged about these roots."""
    wanted = {root.root_id for root in roots}
    logs = map(store.run, {run_id_of(root.episode_id) for root in roots})
    return [row for log in logs for row in log.events(Predicted) if row.run_id == run_id and row.root_id in wanted]
