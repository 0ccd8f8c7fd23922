"""Learning curves, thinned to what a chart can draw without losing the episodes that stand out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.browser.run_index import IndexedRun

_MOST_BINS, _FEWEST_BINS = 80, 24
_BINS_IN_ALL = 1200
_EPISODES_IN_A_BIN = 8


def group_keys(runs: Sequence[IndexedRun]) -> list[str]:
    """Return the keys that curves can be grouped by: the labels, and the config keys in which the runs differ."""
    labels, config = ({key for run in runs for key in run.row[kind]} for kind in ("labels", "config"))
    varying = [key for key in config if len({run.row["config"].get(key) for run in runs}) > 1]
    return ["run", "policy", *sorted(f"labels.{key}" for key in labels), *sorted(f"config.{key}" for key in varying)]


def default_measure(runs: Sequence[IndexedRun]) -> str:
    """Choose the game's return, or the agent's where only a verification could tell the game's."""
    known = any(run.episodes["total_reward"].filter(run.episodes["ended"]).drop_null() for run in runs)
    return (
        "agent_return"
        if not known and any(run.episodes["agent_return"].drop_null() for run in runs)
        else "total_reward"
    )


def charts_of(runs: Sequence[IndexedRun], key: str, measure: str) -> dict[str, Any]:
    """Build a chart for each game, with a curve for each group, and `counts` that account for every episode."""
    counts: Counter[str] = Counter()
    games: dict[str, dict[str, list[pa.Table]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        rows = _drawable(_standing(run.episodes, counts), measure, counts)
        titles = _chart_titles(rows, measure)
        for game in (found := titles.unique().to_pylist()):
            own = rows if len(found) == 1 else rows.filter(pc.equal(titles, game))
            games[game][_group_of(run, key)].append(own)
    return {"charts": [_chart(game, groups, measure) for game, groups in sorted(games.items())], "counts": counts}


def _chart_titles(episodes: pa.Table, measure: str) -> pa.ChunkedArray:
    """Name each episode's chart. Evaluation is never drawn with training, nor wrapped returns with the true ones."""
    games, splits = episodes["game"], episodes["other_split"]
    if splits.null_count < len(splits):
        games = pc.coalesce(pc.binary_join_element_wise(games, " (", splits, ")", ""), games)
    if measure != "total_reward" or not pc.any(episodes["wrapped"]).as_py():
        return games
    return pc.if_else(episodes["wrapped"], pc.binary_join_element_wise(games, "(wrapped rewards)", " "), games)


def _standing(episodes: pa.Table, counts: Counter[str]) -> pa.Table:
    superseded = episodes["superseded"].to_numpy()
    counts["superseded"] += int(superseded.sum())
    return episodes.filter(~superseded) if superseded.any() else episodes


def _drawable(episodes: pa.Table, measure: str, counts: Counter[str]) -> pa.Table:
    ended, cut, values = (episodes[name].to_numpy() for name in ("ended", "cut", measure))
    known, drawn = ended & episodes[measure].is_valid().to_numpy(), ended & np.isfinite(values)
    masks = {
        "drawn": drawn,
        "cut": drawn & cut,
        "open": ~ended,
        "unknown": ended & ~known,
        "not_finite": known & ~drawn,
    }
    counts.update({name: int(mask.sum()) for name, mask in masks.items()})
    return episodes if drawn.all() else episodes.filter(drawn)


def _group_of(run: IndexedRun, key: str) -> str:
    kind, _, name = key.partition(".")
    if kind in ("labels", "config"):
        return f"{name} = {run.row[kind][name]}" if name in run.row[kind] else f"no {name}"
    return str(run.row["policy" if key == "policy" else "run_id"])


def _chart(game: str, groups: dict[str, list[pa.Table]], measure: str) -> dict[str, Any]:
    last = max(rows["x"][-1].as_py() for runs in groups.values() for rows in runs)
    longest = max(len(rows) for runs in groups.values() for rows in runs)
    bins = min(_BINS_IN_ALL // len(groups), longest // _EPISODES_IN_A_BIN)
    width = last // int(np.clip(bins, _FEWEST_BINS, _MOST_BINS)) + 1
    curves = [
        {"name": name, "runs": [rows["run_id"][0].as_py() for rows in runs], **_curve(runs, measure, width)}
        for name, runs in groups.items()
    ]
    return {"game": game, "width": width, "curves": curves}


def _curve(runs: list[pa.Table], measure: str, width: int) -> dict[str, Any]:
    """Build one group's curve over bins of steps.

    For each bin, `line` has x, and the mean, least and greatest of the runs' means. `points` has each bin's lowest,
    median and highest episode, with its x and value.
    """
    rows = pa.concat_tables(runs)
    x, y = rows["x"].to_numpy(), rows[measure].to_numpy().astype(float)
    _, bins, sizes = np.unique(x // width, return_inverse=True, return_counts=True)
    cells = np.repeat(np.arange(len(runs)), list(map(len, runs))) * len(sizes) + bins
    totals, counts = (
        np.bincount(cells, weights, len(runs) * len(sizes)).reshape(len(runs), -1) for weights in (y, None)
    )
    means = np.ma.masked_where(counts == 0, totals / np.maximum(counts, 1))
    line = np.column_stack([np.bincount(bins, x) / sizes, means.mean(0), means.min(0), means.max(0)])
    firsts = np.cumsum(sizes) - sizes
    chosen = np.lexsort((y, bins))[np.unique([firsts, firsts + sizes // 2, firsts + sizes - 1])]
    chosen = chosen[np.argsort(x[chosen], kind="stable")]
    points = zip(x[chosen].tolist(), y[chosen].tolist(), rows["episode_id"].take(chosen).to_pylist(), strict=True)
    return {"line": line.tolist(), "points": list(points)}
