"""The part that one process of its command has in the run of `obench exec`.

`startup/sitecustomize.py` starts it in the middle of the program's imports. So the recorder itself is imported, and the
run joined, only when there is something to record.
"""

from __future__ import annotations

import multiprocessing
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import observerbench
from observerbench.recorder.adapters import outermost, trainers
from observerbench.recorder.adapters.tensorboard import sync_scalars
from observerbench.recorder.live.launch import (
    Launch,
    is_evaluating_worker,
    is_launched,
    leave_launch,
    note,
    note_evaluating,
    note_problem,
)
from observerbench.schemas.credentials import safe_message
from observerbench.schemas.errors import InputError, StorageError

if TYPE_CHECKING:
    from observerbench.recorder.adapters.adoption import Adoption
    from observerbench.recorder.live.run import LiveRun, RunHandle
    from observerbench.recorder.live.trainer_count import TrainerCount
    from observerbench.schemas.events.episodes import Split

_process: LaunchedProcess | None = None


def start(parsed: Sequence[Any]) -> LaunchedProcess:
    """Return this process's part in the run, which hears its scalars from the first call on.

    `parsed` is a list that grows with each namespace into which the program parses its command line.
    """
    global _process
    if _process is None:
        if (launch := Launch.of_this_process()).version != observerbench.__version__:
            raise InputError(f"it has ObserverBench {observerbench.__version__}, and obench is {launch.version}")
        _process = LaunchedProcess(launch, parsed)
    return _process


class _Evaluating(threading.local):
    switched: dict[Adoption, Split] | None = None
    """While this thread evaluates: the environments that it has reset, each with the split that it is to go back to."""


class LaunchedProcess:
    """Records the outermost environments and the scalars of this process, unless it records a run of its own."""

    def __init__(self, launch: Launch, parsed: Sequence[Any]) -> None:
        self._launch, self._parsed = launch, parsed
        self._hyperparameters: dict[str, Any] = {}
        self._evaluation = _Evaluating()
        self._parses_kept = 0
        self._gives_config = self._has_scalars = self._is_watching = self._has_been_told = False
        self._is_described = False
        self._counting_process: int | None = None
        self._scalar_offset = 0
        sync_scalars(self._log, self._configure)

    def watch_environments(self, gymnasium: Any) -> None:
        if self._is_watching:
            return
        self._is_watching = True
        outermost.watch(self._first_reset, self._before_process)
        outermost.watch_family(gymnasium.Env)
        outermost.watch_family(gymnasium.vector.VectorEnv)
        trainers.watch(self)

    def watch_pettingzoo(self, module: Any) -> None:
        """Watch the two interfaces that the module defines. PettingZoo has imported Gymnasium by then."""
        outermost.watch_family(module.AECEnv)
        outermost.watch_family(module.ParallelEnv)

    @contextmanager
    def evaluating(self, workers: Sequence[int] = ()) -> Iterator[None]:
        """Give the split `development` to what this thread, or a process among `workers`, resets within the block."""
        earlier, switched = self._evaluation.switched, dict["Adoption", "Split"]()
        self._evaluation.switched = switched
        for worker in workers:
            note_evaluating(worker, True)
        try:
            yield
        finally:
            for worker in workers:
                note_evaluating(worker, False)
            self._evaluation.switched = earlier
            for adoption, split in switched.items():
                adoption.set_split(split)

    def begin_training(self, env: Any, step: int, *, goes_on: bool) -> None:
        """Hear that a trainer is about to train in `env`, and counts from `step`.

        It `goes_on` if it has been trained before. If it counts from 0 all the same, it no longer knows where it is.
        """
        with _never_raising("the trainer's step"):
            if (run := self._run()) is None:
                return
            from observerbench.recorder.adapters.adoption import adoptions_of

            for adoption in adoptions_of(env):
                adoption.set_split("train")
            if run.global_step() != self._launch.first_step or not note("step"):
                return
            if goes_on and step == 0:
                self._scalar_offset = self._launch.first_step
            else:
                run.start_at(step)

    def _first_reset(self, env: Any, reset: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> Any:
        """Make the reset of an outermost environment that is not being recorded, and record it from there if we can."""
        resets = outermost.thread.resets
        try:
            if (begin := self._adopt(env)) is not None:
                return begin(reset.__name__, arguments, keywords)
        except Exception as error:
            if outermost.thread.resets != resets or isinstance(error, StorageError):
                raise  # it is the environment's own, or the disk's
            _note_failure(_name_of(env), error)
        return reset(*arguments, **keywords)

    def _adopt(self, env: Any) -> Callable[..., Any] | None:
        """Return what makes an environment's first reset and begins to record it, unless it is to be left alone."""
        if not self._is_ours():
            return None
        from observerbench.recorder.adapters import adoption

        if any(other.is_busy for other in adoption.adoptions_of(env)):  # a vector resets it from another thread
            return None
        if adoption.has_own_recorder(env):
            self._stand_down()
        if (run := self._run()) is None:
            return None
        if note("reset"):  # `obench exec` itself takes no steps, so the first process that does may count in its place
            self._counting_process = os.getpid()
        elif self._counting_process != os.getpid():
            note("several-processes")
        run.has_owners_cell = self._counting_process == os.getpid()
        is_evaluating = self._evaluation.switched is not None or self._is_told_to_evaluate()
        return partial(self._begin, adoption.Adoption(env, self._before_reset), is_evaluating)

    def _begin(self, adoption: Adoption, is_evaluating: bool, *reset: Any) -> Any:
        result = adoption.begin(self._handle(), "development" if is_evaluating else "train", *reset)
        if not is_evaluating and adoption.group is not None:
            self._trainer_count.place(adoption.group)
        return result

    @cached_property
    def _trainer_count(self) -> TrainerCount:
        from observerbench.recorder.live.trainer_count import TrainerCount

        return TrainerCount(self._launch)

    def _before_reset(self, adoption: Adoption) -> bool:
        if (switched := self._evaluation.switched) is not None and adoption.split == "train":
            switched[adoption] = "train"
            adoption.set_split("development")
        elif self._is_told_to_evaluate():
            adoption.set_split("development")
        elif self._has_been_told:
            adoption.set_split("train")
        return self._is_ours()

    def _is_told_to_evaluate(self) -> bool:
        """Return whether this is a trainer's worker, and its trainer is evaluating."""
        is_told = _is_child() and is_evaluating_worker()
        self._has_been_told |= is_told
        return is_told

    def _before_process(self) -> None:
        """Describe a process that may leave all of its environments to its children."""
        with _never_raising("the command line"):
            self._run()

    def _log(self, values: Mapping[str, float], step: int) -> None:
        if (run := self._run()) is not None:
            run.log_metrics(values, step + self._scalar_offset)
            self._trainer_count.hear(run, values, step + self._scalar_offset)
            if not self._has_scalars:
                self._has_scalars = True
                note("scalars")

    def _configure(self, hyperparameters: Mapping[str, Any]) -> None:
        """Make the hyperparameters so far the config, in place of any parsed arguments."""
        self._hyperparameters |= hyperparameters
        if (run := self._run()) is not None:
            note("config")
            run.set_config(self._hyperparameters)

    def _run(self) -> LiveRun | None:
        """Return the run, having told it what there is to know of this process. Return None if it is not to record."""
        if not self._is_ours() or (run := self._handle().live()) is None:
            return None
        if not self._is_described and not _is_child():
            self._is_described = True
            run.note_origin()
        if len(self._parsed) != self._parses_kept and not self._hyperparameters:
            self._parses_kept, self._gives_config = len(self._parsed), self._gives_config or note("config")
            if self._gives_config:
                run.set_config({name: value for parsed in self._parsed for name, value in vars(parsed).items()})
        return run

    def _handle(self) -> RunHandle:
        from observerbench.recorder.live.run import RunHandle

        launch = self._launch
        return RunHandle(launch.run_id, Path(launch.store), launch.host, "train", launch.attempt)

    def _is_ours(self) -> bool:
        """Return whether this process is still ours to record, which it is not once it has a run of its own."""
        # A process that has not imported that module has no run, and importing it here would slow every process.
        runs = getattr(sys.modules.get("observerbench.recorder.live.run"), "_runs", ())
        if is_launched() and any(run.id != self._launch.run_id for run in runs):
            self._stand_down()
        return is_launched()

    def _stand_down(self) -> None:
        from observerbench.recorder.adapters.adoption import release_all

        note("own-run")
        leave_launch()
        release_all()


def _is_child() -> bool:
    return multiprocessing.parent_process() is not None


def _name_of(env: Any) -> str:
    core = getattr(env, "unwrapped", env)
    return str(getattr(vars(core).get("spec"), "id", type(core).__name__))


def _note_failure(subject: str, error: Exception) -> None:
    reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    problem = safe_message(f"{subject} is not recorded: {reason.rstrip('.')}.")
    note_problem("unrecorded-" + re.sub(r"\W", "-", subject)[:80], problem)


@contextmanager
def _never_raising(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _note_failure(subject.capitalize(), error)
