"""Where a branch left its parent, and finding that parent in the same store."""

import json
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from observerbench.recorder.runs.reader import EpisodeLog, episode_of
from observerbench.schemas.errors import CannotVerifyError, DamagedError
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.events.runs import BRANCH_TASK, RunStarted
from observerbench.storage.sources.source import RUN_ID


class BranchPoint(Struct, frozen=True):
    """The place that a run's branches go on from, as its settings have it. `step` counts as in `Episode.env_at`.

    `of_training` is the parent's `Kind.is_of_training`, so that a branch reads by default as its parent does.
    """

    parent_episode_id: str
    step: int
    observations: Literal["agent", "env"]
    of_training: bool


def point_of(run: RunStarted) -> BranchPoint | None:
    """Return where the run's episodes left their parent, or None unless `Episode.branch` made it."""
    if run.task != BRANCH_TASK:
        return None
    try:
        return msgspec.convert(json.loads(run.settings), BranchPoint)
    except (msgspec.ValidationError, ValueError):
        raise DamagedError(f"Run {run.run_id} is damaged: it does not say where its branches begin.") from None


def ancestors_of(episode: EpisodeLog) -> list[EpisodeLog]:
    """Return a branch's parent, that one's if it is a branch too, and so on. Any other episode has none."""
    line = [episode]
    while (point := point_of(line[-1].run)) is not None:
        line.append(_parent(line[-1], point))
        if line[-1].id in (earlier.id for earlier in line[:-1]):
            raise episode.damage("it is among its own parents")
    return line[1:]


def earlier_steps(episode: EpisodeLog) -> list[tuple[EpisodeLog, int]]:
    """Return the episodes that led to this one, the oldest first, each with the number of its steps that did."""
    line = [episode, *ancestors_of(episode)]
    return [(line[at], line[at - 1].start.parent_step or 0) for at in range(len(line) - 1, 0, -1)]


class SharedRoot(NamedTuple):
    """Where two related episodes stand in the same state, as a step of each.

    If a branch among them was played beneath its parent's wrappers, `own_steps` has that place too, counted in steps of
    the unwrapped environment.
    """

    steps: tuple[int, int]
    own_steps: tuple[int, int] | None


def shared_root(a: EpisodeLog, b: EpisodeLog) -> SharedRoot | None:
    """Return the root of a branch and its parent, or of two branches from one root. Any other pair has none."""
    ours, theirs = point_of(a.run), point_of(b.run)
    is_beneath = any(point is not None and point.observations == "env" for point in (ours, theirs))
    if theirs is not None and theirs.parent_episode_id == a.id:
        return SharedRoot((b.start.parent_step or 0, 0), (theirs.step, 0) if theirs.observations == "env" else None)
    if ours is not None and ours.parent_episode_id == b.id:
        return SharedRoot((0, a.start.parent_step or 0), (0, ours.step) if ours.observations == "env" else None)
    if ours is None or theirs is None or ours.parent_episode_id != theirs.parent_episode_id:
        return None
    is_same_step = ours.step == theirs.step or ours.observations != theirs.observations
    if a.start.parent_step == b.start.parent_step and is_same_step:
        return SharedRoot((0, 0), (0, 0) if is_beneath else None)
    return None


def _parent(branch: EpisodeLog, point: BranchPoint) -> EpisodeLog:
    parent_id, memo = point.parent_episode_id, branch.log.memo
    if branch.start.parent_episode_id != parent_id or not RUN_ID.fullmatch(run_id_of(parent_id)):
        raise branch.damage("its start and its run do not name the same parent")
    if BranchPoint not in memo:
        log = branch.log.other_run(run_id_of(parent_id))
        if log is None or (parent := episode_of(log, parent_id)) is None:
            raise CannotVerifyError(
                f"Episode {branch.id} is a branch of {parent_id}, which is not here. Import that into the same store."
            )
        memo[BranchPoint] = parent
    found: EpisodeLog = memo[BranchPoint]
    return found
