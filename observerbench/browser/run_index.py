"""Every run with its episodes' totals, kept in memory and read again only where the store changes."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pyarrow as pa

from observerbench.query.database import open_database
from observerbench.schemas.errors import UnreadableError
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source

_RUNS = """
    select run_id, run_name, task, policy, started_at::timestamp as started_at, status, config, labels
    from runs where run_id in (select unnest(?))
"""
# A run that counts no global steps played its episodes one after another.
_EPISODES = """
    select run_id, episode_id, game, steps, total_reward, agent_return,
        reward_source is not distinct from 'wrapped' as wrapped, superseded,
        if(task = 'training' and split != own_split, split, null) as other_split,
        end_reason is not distinct from 'step_limit' as cut, finished or cut as ended,
        coalesce(global_step, sum(steps) over earlier)::bigint as x
    from episodes join (select run_id, settings ->> 'split' as own_split from runs) using (run_id)
    where run_id in (select unnest(?))
    window earlier as (partition by run_id order by length(episode_id), episode_id) order by run_id, x, episode_id
"""
_BATCH = 250
_LOADING_SECONDS = 3.0
_CHECKING_SECONDS = 0.15


@dataclass(frozen=True)
class IndexedRun:
    """A run's `row` of the view `runs`, and its `episodes` in the order of `x`, the global step at their end."""

    row: dict[str, Any]
    episodes: pa.Table


class RunIndex:
    """Keeps a summary of each run of a store, and reads again only the runs that have changed.

    `unreadable` says what is wrong with each run that is left out, and `waiting` counts those not read yet.
    """

    def __init__(self, store: Source) -> None:
        self.runs: dict[str, IndexedRun] = {}
        self.unreadable: dict[str, str] = {}
        self.waiting = 0
        self._store = store
        self._stamps: dict[str, object] = {}  # the one looked at longest ago is first

    def refresh(self) -> None:
        """Read the new and the live runs, and as many of the others as there is time to look at."""
        present = set(self._store.run_ids())
        for run_id in self._stamps.keys() - present:
            self._forget(run_id)
        live = [run_id for run_id, run in self.runs.items() if run.row["status"] == "running"]
        stale = list(dict.fromkeys([*sorted(present - self._stamps.keys()), *live, *self._changed()]))
        deadline = time.monotonic() + _LOADING_SECONDS
        while stale and time.monotonic() < deadline:
            self._read(stale[:_BATCH])
            del stale[:_BATCH]
        self.waiting = len(present - self._stamps.keys())

    def _changed(self) -> list[str]:
        changed, deadline = [], time.monotonic() + _CHECKING_SECONDS
        for run_id in list(self._stamps):
            if time.monotonic() > deadline:
                break
            self._stamps[run_id] = self._stamps.pop(run_id)
            if self._stamps_now([run_id])[run_id] != self._stamps[run_id]:
                changed.append(run_id)
        return changed

    def _stamps_now(self, run_ids: list[str]) -> dict[str, object]:
        stamps = map(_stamp, self._store.logs(run_ids, ["run_starts", "labels"]))
        return dict(zip(run_ids, cycle(stamps)))  # an archive has one log for all of its runs

    def _read(self, run_ids: list[str]) -> None:
        stamps = self._stamps_now(run_ids)  # first, so that no change is missed
        with open_database([self._store], f"{_RUNS}; {_EPISODES}", run_ids) as database:
            rows = database.table(_RUNS, [run_ids]).to_pylist()
            episodes = database.table(_EPISODES, [run_ids]).combine_chunks()
            errors = list(map(str, database.unreadable))
        for run_id in run_ids:
            self._forget(run_id)
        self._stamps |= stamps
        owners = episodes["run_id"].dictionary_encode().combine_chunks()
        counts = np.bincount(owners.indices.to_numpy()).tolist()
        places = dict(
            zip(owners.dictionary.to_pylist(), zip(np.cumsum(counts).tolist(), counts, strict=True), strict=True)
        )
        for row in rows:
            end, count = places.get(row["run_id"], (0, 0))
            row |= {name: _flat(json.loads(row[name])) for name in ("config", "labels")}
            self.runs[row["run_id"]] = IndexedRun(row, episodes.take(np.arange(end - count, end)))
        if errors:
            for run_id in set(run_ids) - self.runs.keys():
                self.unreadable[run_id] = next((error for error in errors if run_id in error), errors[0])

    def _forget(self, run_id: str) -> None:
        for known in (self.runs, self.unreadable, self._stamps):
            known.pop(run_id, None)


def _stamp(open_log: Callable[[], Log]) -> object:
    try:
        log = open_log()
        return hash((log.recording, *(file.check_size() for file in log.files())))
    except UnreadableError as error:
        return str(error)


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Return the values as text, with nested keys joined by dots."""
    found: dict[str, str] = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            found |= _flat(value, f"{prefix}{name}.")
        else:
            found[prefix + name] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return found
