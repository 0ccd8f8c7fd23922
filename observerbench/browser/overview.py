"""The list of runs, and their curves."""

import time
from typing import Any

import numpy as np

from observerbench.browser.curves import charts_of, default_measure, group_keys
from observerbench.browser.queries import CurveQuery, Nothing
from observerbench.browser.run_index import IndexedRun, RunIndex
from observerbench.browser.workers import WorkerSetup
from observerbench.pictures.wire import to_json

_FRESH_SECONDS = 1.0
_RECENT = 100
_TREND_POINTS = 24


class Overview:
    def __init__(self, setup: WorkerSetup) -> None:
        self._store = setup.store
        self._index = RunIndex(setup.store)
        self._stale_at = 0.0
        self._rows: dict[str, tuple[IndexedRun, dict[str, Any]]] = {}

    def runs(self, query: Nothing) -> str:
        index, known = self._current(), self._rows
        self._rows = {
            name: known[name] if name in known and known[name][0] is run else (run, _row(run))
            for name, run in sorted(index.runs.items())
        }
        rows = [row for _, row in self._rows.values()]
        return to_json({"runs": rows, "unreadable": index.unreadable, "waiting": index.waiting})

    def curves(self, query: CurveQuery) -> str:
        index = self._current()
        names = set(query.run_ids(self._store)) or index.runs.keys() | index.unreadable.keys()
        runs = [index.runs[name] for name in sorted(names & index.runs.keys())]
        measure = query.y or default_measure(runs)
        return to_json(
            {
                **charts_of(runs, query.group, measure),
                "y": measure,
                "runs": len(runs),
                "keys": group_keys(runs),
                "unreadable": {name: error for name, error in index.unreadable.items() if name in names},
                "waiting": index.waiting,
            }
        )

    def _current(self) -> RunIndex:
        if self._index.waiting or time.monotonic() > self._stale_at:
            self._index.refresh()
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._index


def _row(run: IndexedRun) -> dict[str, Any]:
    """Sum up a run. If it has both kinds of returns, `recent` and `trend` are of the environment's own."""
    episodes = run.episodes
    ended, wrapped, superseded = (episodes[name].to_numpy() for name in ("ended", "wrapped", "superseded"))
    ended = ended & ~superseded & episodes["other_split"].is_null().to_numpy()
    has_own, has_wrapped = (ended & ~wrapped).any(), (ended & wrapped).any()
    returns = episodes["total_reward"].filter(ended & ~wrapped if has_own else ended).drop_null().to_numpy()
    parts = np.array_split(returns, min(_TREND_POINTS, len(returns))) if len(returns) else []
    return run.row | {
        "game": ", ".join(episodes["game"].unique().to_pylist()) or run.row["task"],
        "episodes": len(episodes),
        "steps": int(episodes["steps"].to_numpy().sum()),
        "recent": float(returns[-_RECENT:].mean()) if len(returns) else None,
        "reward_source": ("mixed" if has_own else "wrapped") if has_wrapped else "environment",
        "trend": [float(part.sum()) / len(part) for part in parts],
    }
