"""`start_run`: recording a training run."""

from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any, Self, TypeVar, cast, get_args

from observerbench.inspection.api import Store, open_store
from observerbench.inspection.episode import Episode
from observerbench.recorder.adapters.wrap import wrap
from observerbench.recorder.live.run import LiveRun, RunHandle, begin_run, say_ended
from observerbench.recorder.runs.labels import run_notes
from observerbench.recorder.runs.provenance import run_started
from observerbench.schemas.errors import InputError, suggestion
from observerbench.schemas.events.episodes import Split
from observerbench.schemas.events.runs import TRAINING_TASK
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath

Envs = TypeVar("Envs")


class TrainingRun:
    """A run that your own loop writes. It can be pickled, and its `wrap` serves in any process on this machine."""

    def __init__(self, handle: RunHandle, owned: LiveRun | None = None) -> None:
        self._handle = handle
        self._owned = owned

    def __repr__(self) -> str:
        return f"<TrainingRun {self.run_id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingRun, (self._handle,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._owned is not None:
            self._owned.close(error)

    @property
    def run_id(self) -> str:
        """Its id in the store."""
        return self._handle.run_id

    @property
    def store(self) -> Store:
        """The store that it is in."""
        return open_store(self._handle.store)

    @property
    def episodes(self) -> list[Episode]:
        """Its episodes so far, in the order of their first steps."""
        return self.store.episodes(self.run_id)

    def wrap(self, envs: Envs) -> Envs:
        """Record an environment from its next reset. Put this outermost.

        It takes a Gymnasium `Env`, which gets a wrapper, or a Gymnasium `VectorEnv` or an SB3 `VecEnv`, which is
        recorded in place and returned. Anything else is an `InputError`.
        """
        wrapped: Envs = wrap(self._handle, envs)
        return wrapped

    def label(self, **labels: Any) -> None:
        """Label the episodes whose first step is still to come. None takes a label away."""
        if (run := self._live()) is not None:
            run.label(labels)

    def log(self, **extras: Any) -> None:
        """Attach values to the next step, with one item for each copy of a vector environment.

        They appear in the view `extras`. A value of the wrong length is an `InputError`.
        """
        if (run := self._live()) is not None:
            run.log(extras)

    def close(self) -> None:
        """End the open episodes as `interrupted`, and seal the run. Its environments go on unrecorded."""
        self.__exit__(None, None, None)

    def _live(self) -> LiveRun | None:
        if (run := self._handle.live()) is None:
            say_ended(self.run_id)
        return run


def start_run(
    *,
    policy: str = "external",
    config: Any = None,
    labels: Mapping[str, Any] | None = None,
    split: str = "train",
    ignore_info: Sequence[str] = (),
    store: StorePath | None = None,
) -> TrainingRun:
    """Begin a run that records the environments of your own training loop.

    Args:
        policy: The name that the run has in SQL.
        config: Any settings to keep with it: a mapping, a namespace, a dataclass or the like. Credentials in it
            are stored as `<secret>`.
        labels: Names and values to filter and group by.
        split: That of all its episodes: `train`, `development` or `test`.
        ignore_info: Keys of `info` to store, and leave out of verification.
        store: By default `OBENCH_STORE`, else `data/store`.

    Returns:
        The run. Use it in a `with` block, or call `close`; if you do neither, it ends when Python exits.

    Raises:
        InputError: An argument is not valid.
        StorageError: The disk refused a write, now or at a step. Every finished step is kept.

    Example:
        >>> import gymnasium
        >>> with start_run(policy="left") as run:
        ...     envs = run.wrap(gymnasium.make_vec("CartPole-v1", 2))
        ...     _ = envs.reset(seed=0), envs.step(envs.action_space.sample())
        >>> [len(episode) for episode in run.episodes]
        [1, 1]
    """
    if split not in get_args(Split):
        raise InputError(f"Unknown split {split!r}. {suggestion(str(split), get_args(Split))}")
    started = run_started(TRAINING_TASK, policy, {"split": split}, **run_notes(config, labels, ignore_info))
    return TrainingRun(*begin_run(open_source(store, create=True), started, cast(Split, split)))
