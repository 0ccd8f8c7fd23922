"""A run's beginning, resumptions and ends."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from observerbench.schemas.events.base import Event

TRAINING_TASK = "training"
"""The task of a run that `start_run` began."""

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
    """The start of a run. `settings` is a JSON object, and `environment` is a wrapped one's stored description.

    `snapshot` is the file that the run's episodes start from, if any. `config` and `labels` are the user's JSON
    objects.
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
    config: str | None = None
    labels: str | None = None
    ignore_info: tuple[str, ...] | None = None


class EnvironmentAttached(Event, frozen=True, tag="environments"):
    """The run's `copies` from `env_index` on are of the environment that `environment` describes, as a stored value."""

    run_id: str
    env_index: int
    copies: int
    environment: bytes
    rom_sha256: str | None = None


class EnvironmentReset(Event, frozen=True, tag="environment_resets"):
    """A reset that no episode's start tells of, which a replay in order must repeat.

    It is of the copy `env_index`, before its episode of the ordinal `before`. In an environment that replays only as a
    whole it is of all the copies, before that many vector steps. `call` is a stored value: the seed, the options and
    the generator.
    """

    run_id: str
    env_index: int
    before: int
    call: bytes


class VectorState(Event, frozen=True, tag="vector_states"):
    """An `EnvState` of a vector environment that replays only as a whole, from just before its step number `before`.

    `env_index` is its first copy. A checkpoint has all of its plain state, and is only a cache. Any other has what was
    changed from outside, which a replay must repeat.
    """

    run_id: str
    env_index: int
    before: int
    state: bytes
    is_checkpoint: bool


class RunExcerpted(Event, frozen=True, tag="run_excerpts"):
    """An export left out some of the run's episodes, so their absence is no damage."""

    run_id: str


class RunResumed(Event, frozen=True, tag="run_resumes"):
    """The first attempt is 0, and each resume is the next."""

    run_id: str
    attempt: int
    resumed_at: datetime
    software: Software


class RunEnded(Event, frozen=True, tag="run_ends"):
    """The end of an attempt. If `episodes` is set, the run then had an episode for each number below that."""

    run_id: str
    attempt: int
    ended_at: datetime
    status: RunStatus
    episodes: int | None = None
