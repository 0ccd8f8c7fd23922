"""Which episodes were being played at a global step, and at which of their own steps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.browser.run_episodes import RunEpisodes


class PlayedStep(NamedTuple):
    """A step of the episode in that `row` of its run. Unless it is `exact`, it is an estimate from its ends."""

    row: int
    step: int
    exact: bool


def playing_at(run: RunEpisodes, global_step: int) -> list[PlayedStep]:
    """Return the step of each copy that brought the run's count to `global_step`.

    If several attempts played there, the latest stands. A copy that spent that call on a reset has no step.
    """
    for attempt in np.unique(run["attempt"])[::-1]:
        rows = np.flatnonzero(run.is_training & (run["attempt"] == attempt))
        if found := _in_attempt(run, rows[run["copy"][rows].argsort(kind="stable")], max(global_step, 1)):
            return found
    return []


def global_step_after(run: RunEpisodes, milliseconds: int) -> int:
    """Estimate a run's count of steps at a time since its start, from the episodes that ended before and after."""
    rows = np.flatnonzero((run["end_time"] >= 0) & (run.ends >= 0))
    rows = rows[run["end_time"][rows].argsort(kind="stable")]
    times = run["end_time"][rows] - run.row["start_time"]
    return round(float(np.interp(milliseconds, [0, *times], [0, *run.ends[rows]])))


def _in_attempt(run: RunEpisodes, rows: NDArray[np.intp], global_step: int) -> list[PlayedStep]:
    """Search the episodes of one attempt, given by their copies and within those in order."""
    copies, steps, ends = run["copy"][rows], run["steps"][rows], run.ends[rows]
    is_first = np.diff(copies, prepend=-1) != 0
    stride = int(is_first.sum())  # what one step of every copy adds to the count
    has_end = ends >= 0
    known_starts = (ends - steps * stride)[is_first & has_end]
    origin = max(int(known_starts.min()), 0) if len(known_starts) else 0
    starts = np.where(is_first, np.where(has_end, np.maximum(ends - steps * stride, 0), origin), np.roll(ends, 1))
    ends = np.where(has_end, ends, starts + steps * stride)
    found = []
    for place in np.flatnonzero((starts < global_step) & (global_step <= ends) & (steps > 0)).tolist():
        length, span, to_go = int(steps[place]), int(ends[place] - starts[place]), int(ends[place]) - global_step
        in_lockstep = span in (length * stride, (length + 1) * stride)  # an automatic reset may take a call
        step = length - 1 - (to_go // stride if in_lockstep else to_go * length // span)
        if step >= 0:
            found.append(PlayedStep(int(rows[place]), step, in_lockstep and bool(has_end[place])))
    return found
