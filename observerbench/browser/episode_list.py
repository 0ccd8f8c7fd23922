"""A page of episodes, chosen as `--where` chooses them."""

import json
from typing import Any

from msgspec.structs import asdict

from observerbench.browser.queries import ListQuery
from observerbench.browser.workers import WorkerSetup
from observerbench.inspection.checks import standing_among
from observerbench.pictures.about import count_branches
from observerbench.pictures.wire import to_json
from observerbench.query.database import open_database
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.errors import UnreadableError
from observerbench.storage.log import Log

PAGE = 50

_RUNS = """
    select run_id, policy, status, started_at::timestamp as started_at, config, labels
    from runs where ? is null or run_id in (select unnest(?))
"""
_EPISODES = """
    select episode_id, run_id, game, policy, seed, steps, total_reward, agent_return, global_step, end_reason, labels,
        reward_source, count(*) over () as total
    from (select * from episodes where (\n{where}\n))
    where run_id in (select run_id from runs where ? is null or run_id in (select unnest(?)))
    order by {order} limit ? offset ?
"""
_IN_ORDER = "run_id {0}, length(episode_id) {0}, episode_id {0}"


class EpisodeList:
    def __init__(self, setup: WorkerSetup) -> None:
        self._store = setup.store

    def page(self, query: ListQuery) -> str:
        run_ids = query.run_ids(self._store) or None
        direction = "desc" if query.descending else "asc"
        order = _IN_ORDER.format(direction)
        if query.sort not in (None, "episode_id"):
            order = f"{query.sort} {direction} nulls last, {order}"
        listing = _EPISODES.format(where=query.where.strip() or "true", order=order)
        with open_database([self._store], listing, run_ids, confined=True) as database:
            rows = database.table(listing, [run_ids, run_ids, PAGE, (query.page - 1) * PAGE]).to_pylist()
            runs = database.table(_RUNS, [run_ids, run_ids]).to_pylist()
            faults = list(map(str, database.unreadable))
        try:
            self._add_checks(rows)
        except UnreadableError as error:
            faults.append(str(error))
        return to_json(
            {
                "episodes": [row | {"labels": json.loads(row["labels"])} for row in rows],
                "total": rows[0]["total"] if rows else 0,
                "per_page": PAGE,
                "runs": len(runs),
                "run": _with_readable_config(runs[0]) if len(runs) == 1 else None,
                "live": any(run["status"] == "running" for run in runs),
                "faults": faults,
            }
        )

    def _add_checks(self, rows: list[dict[str, Any]]) -> None:
        checks = self._store.checks()
        logs: dict[str, Log] = {}
        for row in rows:
            if (check := standing_among(checks, row["episode_id"], row["steps"])) is not None:
                if row["run_id"] not in logs:
                    (open_log,) = self._store.logs([row["run_id"]], ["branches"])
                    logs[row["run_id"]] = open_log()
                branches = count_branches(EpisodeLog(logs[row["run_id"]], row["episode_id"]))
                row |= {"verification": asdict(check), "branches": branches}


def _with_readable_config(run: dict[str, Any]) -> dict[str, Any]:
    return run | {"config": json.dumps(json.loads(run["config"]), indent=2, ensure_ascii=False)}
