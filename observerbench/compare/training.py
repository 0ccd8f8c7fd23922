"""A training run as one sample: the mean of its last episodes, from evaluation where it has any."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.compare.curves import RunCurve
from observerbench.compare.samples import RunSamples, Sample, Training, returns_by_name

_SPLITS = ("test", "development", "train")
"""The splits, in the order in which they are preferred for a run's score."""


def score_training(
    run: RunSamples,
    episodes: pa.Table,
    scores: Mapping[str, Mapping[str, float]],
    *,
    last: int,
    wrapped_name: str,
) -> pa.Table:
    """Give the run its sample and its curves, from its episodes of one game. Return the episodes that were averaged.

    The episodes are in the order of their ends. `scores` has the metrics of each, other than its returns.
    """
    finished = episodes.filter(episodes["finished"])
    split = min(finished["split"].unique().to_pylist() or [run.settings["split"]], key=_SPLITS.index)
    scored = finished.filter(pc.equal(finished["split"], split))
    steps = scored["global_step"].to_numpy()
    last_step = pc.max(episodes["global_step"]).as_py()
    means, curves = {}, {}
    for name, values in _values(scored, scores, wrapped_name).items():
        finite = np.isfinite(values)
        if finite.any():
            curves[name] = RunCurve(steps[finite], values[finite], last_step)
        if (recent := values[-last:][finite[-last:]]).size:
            means[name] = float(recent.mean())
            run.not_finite[name] = len(values[-last:]) - len(recent)
    averaged = scored.slice(max(0, len(scored) - last))
    first_step = int(steps[-last:][0]) if len(steps) else last_step
    run.training = Training(split, len(averaged), first_step, last_step, curves)
    run.samples.append(Sample(None, "finished" if len(scored) else "stopped", means))
    return averaged


def _values(
    episodes: pa.Table, scores: Mapping[str, Mapping[str, float]], wrapped_name: str
) -> dict[str, NDArray[np.float64]]:
    """Return each metric's value in each episode, with NaN where it has none."""
    own = [scores.get(episode_id, {}) for episode_id in episodes["episode_id"].to_pylist()] if scores else []
    names = dict.fromkeys(name for found in own for name in found)
    values = {name: np.array([found.get(name, np.nan) for found in own]) for name in names}
    total, agents = (episodes[name].to_numpy().astype(float) for name in ("total_reward", "agent_return"))
    sources = episodes["reward_source"]
    for source in sources.unique().to_pylist():
        is_of_source = pc.is_in(sources, pa.array([source], pa.string())).to_numpy()
        for name, returns in returns_by_name(total, agents, source, wrapped_name, names).items():
            values[name] = np.where(is_of_source, returns, values.get(name, np.nan))
    return values
