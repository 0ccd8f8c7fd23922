"""An evaluation as a run: its metrics go in its own log, and its predictions in those of their episodes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from observerbench.effects.roots import Root
from observerbench.recorder.log.store import LogStore
from observerbench.recorder.log.writer import LogWriter
from observerbench.recorder.policy import Prediction, predicted
from observerbench.schemas.errors import StorageError
from observerbench.schemas.events.base import now
from observerbench.schemas.events.counterfactuals import Predicted
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.events.observers import Metric
from observerbench.schemas.events.runs import RunEnded, RunResumed, RunStarted, RunStatus, status_of


class EvaluationLog:
    """One attempt at the run that `started` began."""

    def __init__(self, store: LogStore, started: RunStarted, attempt: int) -> None:
        self._store, self._started, self._attempt = store, started, attempt
        self._writer = LogWriter(store.run_folder(started.run_id))
        self._episodes: tuple[str, LogWriter] | None = None
        self._ended = False

    def open(self, opening: RunStarted | RunResumed) -> None:
        self._writer.append(opening)

    def add(self, root: Root, predictions: Sequence[Prediction]) -> None:
        """A root's predictions are kept together or not at all."""
        run_id = run_id_of(root.episode_id)
        if self._episodes is None or self._episodes[0] != run_id:
            self._seal_predictions()
            self._episodes = run_id, LogWriter(self._store.run_folder(run_id))
        place = self._started.run_id, root.episode_id, root.step, self._started.policy, root.root_id
        self._episodes[1].append(*(predicted(prediction, *place) for prediction in predictions))

    def end(self, status: RunStatus, metrics: Mapping[str, float | None]) -> None:
        """Only the first call counts, so that a failure to seal does not end the attempt twice."""
        if self._ended:
            return
        self._ended, run = True, self._started
        rows = [
            Metric(run.run_id, run.task, run.policy, name, None if value is None else float(value))
            for name, value in metrics.items()
        ]
        with self._writer:
            self._seal_predictions()
            self._writer.append(*rows, RunEnded(run.run_id, self._attempt, now(), status))

    def _seal_predictions(self) -> None:
        episodes, self._episodes = self._episodes, None
        if episodes is not None:
            episodes[1].close()


@contextmanager
def evaluation_log(store: LogStore, started: RunStarted, resumed: RunResumed | None = None) -> Iterator[EvaluationLog]:
    """The caller has claimed the run, and ends it unless it fails."""
    log = EvaluationLog(store, started, resumed.attempt if resumed else 0)
    log.open(resumed or started)
    try:
        yield log
    except BaseException as error:
        with suppress(StorageError):
            log.end(status_of(error), {})
        raise


def logged_predictions(store: LogStore, run_id: str, roots: Sequence[Root]) -> list[Predicted]:
    """What an evaluation has logged about these roots."""
    wanted = {root.root_id for root in roots}
    logs = map(store.run, {run_id_of(root.episode_id) for root in roots})
    return [row for log in logs for row in log.events(Predicted) if row.run_id == run_id and row.root_id in wanted]
