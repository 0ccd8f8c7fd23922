"""A run's beginning, resumptions and ends."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from observerbench.schemas.events.base import Event

TRAINING_TASK = "training"
"""The task of a run that `start_run` began."""
BRANCH_TASK = "branch"
"""The task of a run that `Episode.branch` made."""

RunStatus = Literal["finished", "interrupted", "error"]


def status_of(error: BaseException | None) -> RunStatus:
    """Return the status of a run that this error stopped, or that ended without one."""
    if error is None:
        return "finished"
    return "error" if isinstance(error, Exception) else "interrupted"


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
    objects. A training run may have a `name`.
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
    name: str | None = None


class FirstStepSet(Event, frozen=True, tag="first_steps"):
    """An attempt counts from this global step, and what earlier ones did after it is superseded. Its latest stands."""

    run_id: str
    attempt: int
    set_at: datetime
    global_step: int


class StepsCorrected(Event, frozen=True, tag="step_corrections"):
    """An attempt's first step became known only after some of its episodes had ended.

    Of the episodes from the number `first_episode` up to `stop_episode`, those that ended before `corrected_at` have
    their stored global step plus `shift`, but no less than `first_step`.
    """

    run_id: str
    first_episode: int
    stop_episode: int
    corrected_at: datetime
    shift: int
    first_step: int


class RunConfigured(Event, frozen=True, tag="run_configs"):
    """A config, as a JSON object, that an attempt was given after the run's start. The attempt's latest stands."""

    run_id: str
    attempt: int
    configured_at: datetime
    config: str


class ProcessDescribed(Event, frozen=True, tag="run_processes"):
    """What made an attempt. `packages` is a JSON object of the versions of imported libraries.

    The attempt's first has the `command`, and the user's commit, which ends in `-dirty` if their code had changes.
    Later ones add packages.
    """

    run_id: str
    attempt: int
    described_at: datetime
    packages: str
    command: str | None = None
    code_revision: str | None = None


class EnvironmentAttached(Event, frozen=True, tag="environments"):
    """The run's `copies` from `env_index` on are of the environment that `environment` describes, as a stored value.

    In a training run, `env_group` numbers the wrapped environments of one attempt, and `split` is that of these
    copies' episodes until a `SplitChanged`.
    """

    run_id: str
    env_index: int
    copies: int
    environment: bytes
    rom_sha256: str | None = None
    env_group: int | None = None
    split: str | None = None


class SplitChanged(Event, frozen=True, tag="split_changes"):
    """The episodes of the `copies` from `env_index` on have this split, from the number `first_episode` on."""

    run_id: str
    env_index: int
    copies: int
    first_episode: int
    split: str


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
    """The start of a later attempt at a run. The first attempt is 0, and each resume is the next.

    A training run numbers the attempt's episodes from `first_episode`. The attempt before was last known at the global
    step `stopped_step`, and this one counts on from there unless it has a `FirstStepSet`.
    """

    run_id: str
    attempt: int
    resumed_at: datetime
    software: Software
    first_episode: int | None = None
    stopped_step: int | None = None


class RunEnded(Event, frozen=True, tag="run_ends"):
    """The end of an attempt. If `episodes` is set, the run then had an episode for each number below that."""

    run_id: str
    attempt: int
    ended_at: datetime
    status: RunStatus
    episodes: int | None = None
    global_step: int | None = None
