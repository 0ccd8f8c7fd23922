"""`start_run`: recording a training run."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar, cast, get_args

from observerbench.inspection.api import open_store
from observerbench.inspection.episode import Episode, Store
from observerbench.inspection.notebook import run_html
from observerbench.recorder.adapters.addressing import log_for
from observerbench.recorder.adapters.rollouts import checked_rollout, log_rollout, wait_for_jax
from observerbench.recorder.adapters.tensorboard import sync_scalars
from observerbench.recorder.adapters.wrap import wrap
from observerbench.recorder.live.beginning import begin_run, closed_on_failure
from observerbench.recorder.live.run import LiveRun, RunHandle, say_ended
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

    def _repr_html_(self) -> str:
        return run_html(open_source(self._handle.store), self.run_id)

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

    def wrap(self, envs: Envs, split: str | None = None) -> Envs:
        """Record an environment from its next reset. Put this outermost.

        A Gymnasium `Env` gets a wrapper. A vector environment with Gymnasium's or SB3's interface, an EnvPool and a
        PettingZoo environment are recorded in place, and returned. Anything else is an `InputError`.

        With another `split` than the run's, such as `development` for evaluation, its steps add nothing to the global
        step, and its episodes take that count as it stands.
        """
        wrapped: Envs = wrap(self._handle, envs, None if split is None else _checked_split(split))
        return wrapped

    def label(self, **labels: Any) -> None:
        """Label the episodes whose first step is still to come. None takes a label away."""
        if (run := self._live()) is not None:
            run.label(labels)

    def log(self, envs: Any = None, /, **extras: Any) -> None:
        """Attach values to the next step of `envs`, with one item for each copy of a vector environment.

        They appear in the view `extras`. Without `envs`, they go to the next environment of their size that this thread
        steps. A value of the wrong length is an `InputError`, and so is a call that could be meant for another.
        """
        if (run := self._live()) is None:
            return
        if envs is None:
            run.log(extras)
        else:
            log_for(run, envs, extras, is_last=False)

    def log_last(self, envs: Any = None, /, **extras: Any) -> None:
        """Attach values to the step that `envs` has just taken, as an SB3 callback must.

        It is otherwise like `log`. `envs` may be left out if the values can be for only one environment.
        """
        if (run := self._live()) is None:
            return
        if envs is None:
            run.router.log_last(extras)
        else:
            log_for(run, envs, extras, is_last=True)

    def log_rollout(
        self,
        *,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminations: Any,
        truncations: Any = None,
        valid: Any = None,
        extras: Mapping[str, Any] | None = None,
        env_id: str = "rollout",
        split: str | None = None,
    ) -> None:
        """Record T steps of N copies at once, from a loop that has no `step` to wrap. It serves as an `io_callback`.

        Each array is NumPy's, torch's or JAX's, with the shape `[T, N, ...]`. The steps outlast the process once this
        returns, and an episode goes on in the next call that has the same `env_id`, `split` and N.

        Args:
            observations: What each action was chosen on. This, `actions` and `next_observations` may also be
                dictionaries, tuples or dataclasses of arrays.
            actions: What the copies were given.
            rewards: The reward for each action.
            next_observations: What each action led to. If at the ends of episodes it has the next one's first
                observation, the last observations are recorded as missing.
            terminations: Whether each action ended its episode.
            truncations: Whether the episode was cut short after it. By default none was.
            valid: False for a row that is no step, such as padding or one that was spent on a reset.
            extras: Other arrays by name, which appear in the view `extras`.
            env_id: The name that the environment has in SQL, as `game`.
            split: That of the episodes, as in `wrap`.

        Raises:
            InputError: An array does not fit the others, or the last rollout's. Nothing of this one is recorded.
        """
        rollout = checked_rollout(
            observations, actions, rewards, next_observations, terminations, truncations, valid, extras
        )
        if (run := self._live()) is not None:
            log_rollout(run, rollout, env_id, self._handle.split if split is None else _checked_split(split))

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Keep numbers such as a loss, by their names, at the run's global step or at `step`.

        They appear in the view `scalars`, and outlast the process once this returns. Each is a number, NaN and infinity
        included, or a NumPy, torch or JAX array of one. Anything else is left out, with a warning that names it.
        """
        if (run := self._live()) is not None:
            run.log_metrics(metrics, step)

    def close(self) -> None:
        """End the open episodes as `interrupted`, and seal the run. Its environments go on unrecorded."""
        self.__exit__(None, None, None)

    def _live(self) -> LiveRun | None:
        if (run := self._handle.live()) is None:
            say_ended(self.run_id)
        return run


def start_run(
    *,
    name: str | None = None,
    policy: str = "external",
    config: Any = None,
    labels: Mapping[str, Any] | None = None,
    split: str = "train",
    ignore_info: Sequence[str] = (),
    resume: bool = False,
    step: int | None = None,
    sync_tensorboard: bool = False,
    store: StorePath | None = None,
) -> TrainingRun:
    """Begin a run that records the environments of your own training loop.

    Args:
        name: What to call the run. It works wherever the run's id does.
        policy: The name that the agent has in SQL.
        config: Any settings to keep with it: a mapping, a namespace, a dataclass or the like. Credentials in it
            are stored as `<secret>`.
        labels: Names and values to filter and group by.
        split: That of its episodes, unless `wrap` is given another: `train`, `development` or `test`.
        ignore_info: Keys of `info` to store, and leave out of verification.
        resume: Go on with the store's run of this `name`, if there is one.
        step: The global step to count from, such as that of a checkpoint. What earlier attempts did after it is marked
            as `superseded`. By default a new run counts from 0, and a resumed one from where it stopped.
        sync_tensorboard: Also keep the scalars that this process writes to TensorBoard, tensorboardX or SB3's logger.
            Without a `config`, the hyperparameters that it writes there become the config.
        store: By default `OBENCH_STORE`, else `data/store`.

    Returns:
        The run. Use it in a `with` block, or call `close`; if you do neither, it ends when Python exits.

    Raises:
        InputError: An argument is not valid, or the run to resume is still being recorded.
        StorageError: The disk refused a write, now or at a step. Every finished step is kept.

    Example:
        >>> import gymnasium
        >>> with start_run(policy="left") as run:
        ...     envs = run.wrap(gymnasium.make_vec("CartPole-v1", 2))
        ...     _ = envs.reset(seed=0), envs.step(envs.action_space.sample())
        >>> [len(episode) for episode in run.episodes]
        [1, 1]
    """
    checked = _checked_split(split)
    started = run_started(TRAINING_TASK, policy, {"split": split}, name=name, **run_notes(config, labels, ignore_info))
    handle, run = begin_run(open_source(store, create=True), started, checked, resume=resume, step=step)
    training_run = TrainingRun(handle, run)
    with closed_on_failure(run):
        run.note_origin()
        if sync_tensorboard:
            on_config = partial(_add_to_config, handle, {}) if config is None else None
            run.before_close.append(sync_scalars(training_run.log_metrics, on_config))
        run.before_close.append(wait_for_jax)
    return training_run


def _add_to_config(handle: RunHandle, config: dict[str, Any], hyperparameters: Mapping[str, Any]) -> None:
    config.update(hyperparameters)
    if (run := handle.live()) is not None:  # a forked child must write to a journal of its own
        run.set_config(config)


def _checked_split(split: str) -> Split:
    if split not in get_args(Split):
        raise InputError(f"Unknown split {split!r}. {suggestion(str(split), get_args(Split))}")
    return cast(Split, split)
