"""`branch_episodes`: run the branches that a store lacks, and append them to their episodes' logs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta, Struct

from observerbench.config.settings import load_settings
from observerbench.effects.shared_roots import shared_roots
from observerbench.inspection.episode import Episode, given_episodes, log_of, store_of
from observerbench.recorder.games.registry import PROFILE_TASKS
from observerbench.recorder.jobs.execution import Execution, Progress
from observerbench.recorder.jobs.pool import Workers
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.trials.fork import HORIZON, MAX_HORIZON
from observerbench.replay.atari.trials.jobs import Trial, can_have_trials, run_job, trial_jobs
from observerbench.replay.atari.trials.stored import stored_trials
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.counterfactuals import root_id_of
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.observation import ACTIONS
from observerbench.storage.appending import appending
from observerbench.storage.sources.source import Source

EpisodesInStores = Sequence[tuple[Source, EpisodeLog]]


class BranchSettings(Struct, frozen=True):
    warmup: Annotated[int, Meta(ge=0)] = 20
    stride: Annotated[int, Meta(ge=1)] = 50
    horizon: Annotated[int, Meta(ge=1, le=MAX_HORIZON)] = HORIZON
    samples: Annotated[int, Meta(ge=1, le=10_000)] = 1

    def steps(self, episode: EpisodeLog) -> range:
        return range(len(episode))[self.warmup :: self.stride] if can_have_trials(episode) else range(0)


@dataclass
class BranchReport:
    """What `branch_episodes` did: the `roots` that were asked for, and the branches `added` with their `raw_frames`.

    `shared_roots` are the store's roots whose state occurs in two splits. `skipped` episodes have no objects.
    """

    roots: int = 0
    added: int = 0
    raw_frames: int = 0
    shared_roots: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def branch_episodes(
    episodes: Iterable[Episode],
    *,
    warmup: int | None = None,
    stride: int | None = None,
    horizon: int | None = None,
    samples: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> BranchReport:
    """Try all six actions at steps `warmup`, `warmup + stride`, and so on, and log the outcomes to `branches`.

    Args:
        episodes: Recorded episodes. Those without objects are skipped, and the report lists them.
        warmup: The first root's step, by default 20.
        stride: Steps between roots, by default 50.
        horizon: Raw frames to wait for a point, by default 240.
        samples: Branches for each action at each root, by default 1.
        workers: Processes to work in, or the width of `executor`.

    Returns:
        What was added. Branches that are already stored are not run again.

    Raises:
        InputError: A setting is not valid.
        DivergedError: An episode does not replay as it was recorded.

    Example:
        >>> episodes = record("atari_pong", max_steps=10).episodes
        >>> branch_episodes(episodes, warmup=5, horizon=8).added
        6
    """
    settings = load_settings(BranchSettings, warmup=warmup, stride=stride, horizon=horizon, samples=samples)
    chosen = [(store_of(episode), log_of(episode)) for episode in given_episodes(episodes)]
    return branch_logs(chosen, settings, Execution(workers, executor))


def missing_trials(episode: EpisodeLog, settings: BranchSettings) -> list[Trial]:
    stored, samples = stored_trials(episode), range(settings.samples)
    trials = (Trial(step, settings.horizon, sample) for step in settings.steps(episode) for sample in samples)
    return [trial for trial in trials if trial not in stored]


def branch_logs(chosen: EpisodesInStores, settings: BranchSettings, execution: Execution) -> BranchReport:
    _check_has_roots([episode for _, episode in chosen], settings)
    report = BranchReport(skipped=[episode.id for _, episode in chosen if not can_have_trials(episode)])
    runs: defaultdict[tuple[Source, str], set[str]] = defaultdict(set)
    for store, episode in chosen:
        if settings.steps(episode):
            runs[store, run_id_of(episode.id)].add(episode.id)
    rows = len(ACTIONS) * sum(len(missing_trials(episode, settings)) for _, episode in chosen)
    with execution.pool(rows * settings.horizon) as workers, execution.progress("Branching", rows, "branches") as done:
        _add_missing(runs, settings, workers, report, done)
    report.shared_roots = sorted({root for store in {store for store, _ in runs} for root in shared_roots(store)})
    return report


def _add_missing(
    runs: Mapping[tuple[Source, str], set[str]],
    settings: BranchSettings,
    workers: Workers,
    report: BranchReport,
    progress: Progress,
) -> None:
    roots: set[str] = set()
    for (store, run_id), ids in runs.items():
        with appending(store.run_folder(run_id), "branching") as writer:
            log = store.run(run_id)  # read under the lock, so that it holds what another command has just added
            episodes = [EpisodeLog(log, episode_id) for episode_id in sorted(ids)]
            roots |= {root_id_of(e.id, step, settings.horizon) for e in episodes for step in settings.steps(e)}
            jobs = (job for episode in episodes for job in trial_jobs(episode, missing_trials(episode, settings)))
            for branches in workers.map(run_job, jobs):
                writer.append(*branches)
                report.added += len(branches)
                report.raw_frames += sum(branch.raw_frames for branch in branches)
                progress(len(branches))
    report.roots = len(roots)


def _check_has_roots(episodes: list[EpisodeLog], settings: BranchSettings) -> None:
    able = [episode for episode in episodes if can_have_trials(episode)]
    if not able:
        raise InputError(f"Branching needs episodes of the task {PROFILE_TASKS}: obench record --task {PROFILE_TASKS}")
    if (longest := max(map(len, able))) <= settings.warmup:
        raise InputError(
            f"There is no root: the first is step {settings.warmup}, and the longest episode has {longest} steps. "
            "Lower the warmup."
        )
