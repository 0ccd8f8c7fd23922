"""`record_branch`: a stored branch as an episode of its own, to query, verify and watch."""

import math
import re
from typing import Any

from observerbench.collect.attempts import Attempt, first_attempt
from observerbench.collect.execute import execute
from observerbench.collect.settings import RecordSettings
from observerbench.inspection.episode import Episode, Store
from observerbench.inspection.selection import find_episode
from observerbench.policies.pong.track import Track
from observerbench.recorder.jobs.execution import HERE, no_progress
from observerbench.recorder.policy import Decision, checked_action
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.writer import RunWriter
from observerbench.replay.atari.seek import state_at
from observerbench.replay.atari.trials.jobs import Trial
from observerbench.replay.atari.trials.stored import stored_trials
from observerbench.replay.samples import seed_of_sample, with_draws
from observerbench.schemas.errors import DivergedError, InputError
from observerbench.schemas.events.counterfactuals import Branch
from observerbench.schemas.observation import ACTIONS
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source, StorePath


class _BranchPolicy:
    """Plays the branch's action, and then the tracking rule. Its last hold is cut where the branch stopped."""

    name = "branch"

    def __init__(self, branch: Branch, hold: int) -> None:
        self._branch, self._hold, self._frames = branch, hold, 0

    def act(self, observation: dict[str, Any]) -> Decision:
        action = Track().act(observation) if self._frames else self._branch.action
        hold = min(self._hold, self._branch.raw_frames - self._frames)
        self._frames += hold
        return Decision(action, hold)


def record_branch(root_id: str, *, action: int, sample: int = 0, store: StorePath | None = None) -> Episode:
    """Record one row of `branches` as the one episode of a new run, whose parent is the root's episode.

    Args:
        root_id: The row's `root_id`.
        action: The row's action.
        sample: Which of that action's samples.
        store: By default `OBENCH_STORE`, else `data/store`.

    Returns:
        The episode, to verify or view like any other.

    Raises:
        InputError: There is no such branch.
        DivergedError: The episode's reward is not the stored outcome.

    Example:
        >>> report = branch_episodes(record("atari_pong", seed=8, max_steps=21).episodes, horizon=8)
        >>> (root,) = open_store().sql("select distinct root_id from branches").to_pylist()
        >>> record_branch(root["root_id"], action=2).verify().ok
        True
    """
    logs = open_source(store)
    parent, branch = _find(logs, root_id, checked_action(action, len(ACTIONS)), sample)
    attempt = _attempt(parent, branch)
    execute(RunWriter(logs.run_folder(attempt.plan.run_id)), attempt, HERE.pool(), no_progress)
    episode = Store(logs).episode(attempt.plan.run_id)
    if episode.total_reward != (branch.outcome or 0):
        raise DivergedError(
            f"The branch's stored outcome is {branch.outcome}, and episode {episode.episode_id} got "
            f"{episode.total_reward:g}. For the details: obench replay {parent.id} --verify"
        )
    return episode


def _find(logs: Source, root_id: str, action: int, sample: int) -> tuple[EpisodeLog, Branch]:
    listing = 'List them with: obench sql "select root_id, action, sample, outcome from branches"'
    if not (parts := re.fullmatch(r"(.+)-s(\d{1,9})-h(\d{1,9})", str(root_id).strip())):
        raise InputError(f"{root_id!r} is not a root id, which has the form EPISODE-sSTEP-hHORIZON. {listing}")
    episode = find_episode(logs, parts[1])
    branches = stored_trials(episode).get(Trial(int(parts[2]), int(parts[3]), sample))
    if branches is None:
        raise InputError(f"{logs.path} has no branches of sample {sample!r} at the root {root_id}. {listing}")
    return episode, branches[action]


def _attempt(parent: EpisodeLog, branch: Branch) -> Attempt:
    state = with_draws(state_at(parent, branch.step), seed_of_sample(parent.start, branch.step, branch.sample))
    hold = state.setup.hold
    notes = {"root_id": branch.root_id, "action": branch.action, "sample": branch.sample}
    settings = RecordSettings(max_steps=math.ceil(branch.raw_frames / hold))
    return first_attempt(settings, _BranchPolicy(branch, hold), notes, parent=state)
