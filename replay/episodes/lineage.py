"""Where a branch left its parent, and finding that parent in the same store."""

import json
from typing import Literal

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
