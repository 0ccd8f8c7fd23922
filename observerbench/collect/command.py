"""Recording a command that knows nothing of us, as one run."""

import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import observerbench
from observerbench.collect.supervisor import Supervisor
from observerbench.recorder.adapters import startup
from observerbench.recorder.live.beginning import begin_run
from observerbench.recorder.live.launch import Launch, read_notes
from observerbench.recorder.runs.labels import run_notes
from observerbench.recorder.runs.provenance import run_started
from observerbench.schemas.errors import ObenchError, warn
from observerbench.schemas.events.runs import TRAINING_TASK
from observerbench.storage import removal
from observerbench.storage.sources.source import Source

_STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
_INTERRUPTED = {status for number in _STOPPING for status in (-number, 128 + number)}


class CannotRunError(ObenchError):
    """The command could not be started. The exit status is the one that a shell would give."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"Cannot run {program}: {error.strerror}.")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126


class CommandResult(NamedTuple):
    """What came of a command. `status` is its exit status, or minus the signal that ended it.

    `run_id` is None if there was nothing to keep. Without episodes, `reasons` says why there are none.
    """

    status: int
    run_id: str | None
    episodes: int
    global_step: int
    reasons: list[str]


def record_command(
    store: Source, command: Sequence[str], stdout: IO[str], *, name: str | None, resume: bool, labels: Mapping[str, Any]
) -> CommandResult:
    """Run a command, and record the environments and scalars of all its Python processes."""
    started = run_started(TRAINING_TASK, "external", {"split": "train"}, name=name, **run_notes(None, labels, ()))
    with (
        Supervisor() as supervisor,
        tempfile.TemporaryDirectory(prefix="obench-", ignore_cleanup_errors=True) as folder,
    ):
        handle, run = begin_run(store, started, "train", resume=resume)
        launch = Launch(
            run_id=run.id,
            store=str(handle.store.absolute()),
            host=handle.host,
            attempt=run.attempt,
            first_step=run.global_step(),
            first_episode=run.episode_count(),
            version=observerbench.__version__,
        )
        try:
            status = supervisor.run(command, _environment(launch, Path(folder)), stdout)
        except OSError as error:
            run.close(error)
            if run.attempt == 0:
                removal.remove(store, [run.id])
            raise CannotRunError(command[0], error) from error
        notes, episodes = read_notes(Path(folder)), run.episode_count() - launch.first_episode
        is_kept = bool(episodes or run.attempt or "scalars" in notes)
        try:
            run.close(_ending(status))
            if not is_kept:
                removal.remove(store, [run.id])
        except ObenchError as error:  # the journals are kept, and the exit status is still to be the command's
            warn(f"Run {run.id} was not tidied: {error}")
    reasons = [] if episodes else _reasons(notes, status)
    return CommandResult(status, run.id if is_kept else None, episodes, run.global_step(), reasons)


def _environment(launch: Launch, notes: Path) -> dict[str, str]:
    paths = [str(Path(startup.__file__).absolute().parent), os.environ.get("PYTHONPATH")]
    return {**os.environ, **launch.variables(notes), "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def _ending(status: int) -> BaseException | None:
    """Return the error that stands for a command's status in the run's end."""
    if status == 0:
        return None
    return KeyboardInterrupt() if status in _INTERRUPTED else ChildProcessError(status)


def _reasons(notes: Mapping[str, str], status: int) -> list[str]:
    """Say why no episode was recorded, from how far the command's processes got."""
    if "own-run" in notes:
        return ["The command records a run of its own, so it was left alone, and no name or label was given to that."]
    if problems := list(filter(None, notes.values())):
        return problems
    if "reset" in notes:
        return ["The command reset an environment, and never stepped it."]
    if status != 0 and "gymnasium" in notes:
        return ["The command stopped before it reset an environment."]
    if "gym" in notes:
        return ["The command uses gym, and reset no environment of Gymnasium's. Only those can be recorded."]
    if "gymnasium" in notes:
        return ["The command imported Gymnasium, and reset no environment."]
    if "python" in notes:
        return ["No Python process of the command imported Gymnasium."]
    return [
        "No Python process of the command loaded the recorder, which reaches them through PYTHONPATH. "
        "Python ignores it under -E, -I or -S, and a script, a container or another machine may set its own."
    ]
