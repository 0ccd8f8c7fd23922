"""Which episodes were being played at a global step, and at which of their own steps."""

import numpy as np

from observerbench.browser.run_episodes import RunEpisodes
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.run_diff.clock import PlayedStep, StepClock
from observerbench.storage.sources.source import Source


def playing_at(store: Source, run: RunEpisodes, global_step: int) -> list[PlayedStep]:
    """Return the step of each copy that brought the run's count to `global_step`."""
    global_step = max(global_step, 1)
    if run.row["own_split"] is None:  # it counts no global steps, so its episodes are laid end to end
        row = int(run.ends.searchsorted(global_step))
        if row == len(run.ends):
            return []
        return [PlayedStep(row, run["steps"].item(row) - 1 - (run.ends.item(row) - global_step), exact=True)]
    log = store.run(run.row["run_id"])
    return StepClock(EpisodeIndex(log, log.name, run["number"])).steps_at(global_step)


def global_step_after(run: RunEpisodes, milliseconds: int) -> int:
    """Estimate a run's count of steps at a time since its start, from the episodes that ended before and after."""
    rows = np.flatnonzero((run["end_time"] >= 0) & (run.ends >= 0))
    rows = rows[run["end_time"][rows].argsort(kind="stable")]
    times = run["end_time"][rows] - run.row["start_time"]
    return round(float(np.interp(milliseconds, [0, *times], [0, *run.ends[rows]])))
