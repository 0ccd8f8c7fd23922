"""A run's beginning, resumptions and ends."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from observerbench.schemas.events.base import Event

RunStatus = Literal["finished", "interrupted", "error"]


def status_of(error: BaseException | None) -> RunStatus:
    """How a run ends when this is what stopped it."""
    return "finished" if error is None else "error" if isinstance(error, Exception) else "interrupted"


class Software(Struct, frozen=True):
    """What was installed. `git_revision` ends in `-dirty` if the source had uncommitted changes."""

    package_version: str
    git_revision: str | None
    python_version: str
    platform: str
    ale_py_version: str
    gymnasium_version: str
    numpy_version: str
    pyarrow_version: str


class RunStarted(Event, frozen=True, tag="run_starts"):
    """`settings` is a JSON object. `environment` describes a wrapped environment, as a stored value.

    `snapshot` is the file that the run's episodes start from, if any.
    """

    run_id: str
    task: str
    policy: str
    started_at: datetime
    settings: str
    software: Software
    rom_sha256: str | None = None
    environment: bytes | None = None
    snapshot: bytes | None = None


class RunResumed(Event, frozen=True, tag="run_resumes"):
    """The first attempt is 0, and each resume is the next."""

    run_id: str
    attempt: int
    resumed_at: datetime
    software: Software


class RunEnded(Event, frozen=True, tag="run_ends"):
    run_id: str
    attempt: int
    ended_at: datetime
    status: RunStatus
