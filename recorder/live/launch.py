"""What `obench exec` and the processes of its command tell each other.

The run goes to them in the environment. They answer with notes, which are small files in a folder: the first process to
leave a note makes its file, so a thing that many workers find is said once.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self

RUN_VARIABLE, NOTES_VARIABLE = "OBENCH_EXEC_RUN", "OBENCH_EXEC_NOTES"

Fact = Literal["python", "gym", "gymnasium", "reset", "several-processes", "step", "scalars", "config", "own-run"]
"""The notes that report no problem. `sitecustomize.py` leaves the first three."""


class Launch(NamedTuple):
    """The attempt that a command's processes write to, and the version of ObserverBench that began it."""

    run_id: str
    store: str
    host: str
    attempt: int
    first_step: int
    first_episode: int
    version: str

    @classmethod
    def of_this_process(cls) -> Self:
        return cls(**json.loads(os.environ[RUN_VARIABLE]))

    def variables(self, notes: Path) -> dict[str, str]:
        return {RUN_VARIABLE: json.dumps(self._asdict()), NOTES_VARIABLE: str(notes)}


def is_launched() -> bool:
    """Return whether `obench exec` is to record this process."""
    return RUN_VARIABLE in os.environ


def leave_launch() -> None:
    """Keep `obench exec` from recording any more of this process, or of those that it starts."""
    os.environ.pop(RUN_VARIABLE, None)


def note(fact: Fact) -> bool:
    """Leave a note, and return whether no process had left it before."""
    return _make_note(fact, "")


def is_noted(fact: Fact) -> bool:
    return _has_note(fact)


def note_problem(name: str, problem: str) -> None:
    """Tell the user of a problem at once, unless some process has told of one by that name."""
    if _make_note(name, problem):
        with suppress(OSError, ValueError):
            sys.stderr.write(f"obench exec: {problem}\n")


def note_evaluating(process_id: int, is_evaluating: bool) -> None:
    """Tell a trainer's worker whether its environments are now used for evaluation."""
    if is_evaluating:
        _make_note(f"evaluating-{process_id}", "")
    else:
        with suppress(KeyError, OSError):
            Path(os.environ[NOTES_VARIABLE], f"evaluating-{process_id}").unlink()


def is_evaluating_worker() -> bool:
    return _has_note(f"evaluating-{os.getpid()}")


def read_notes(folder: Path) -> dict[str, str]:
    """Return each note's problem by its name, which is empty for a fact."""
    return {path.name: path.read_text("utf-8", "replace") for path in sorted(folder.glob("*"))}


def _has_note(name: str) -> bool:
    return os.path.exists(f"{os.environ.get(NOTES_VARIABLE)}/{name}")


def _make_note(name: str, text: str) -> bool:
    try:
        with Path(os.environ[NOTES_VARIABLE], name).open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except (KeyError, OSError):
        return False
    return True
