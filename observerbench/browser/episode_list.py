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
from observerbench.schemas.events.episodes import run_id_of
from observerbench.storage.log import Log

PAGE = 50

_RUNS = """
    select run_id, run_name, policy, status, started_at::timestamp as started_at, config, labels
    from runs where $runs is null or run_id in (select unnest($runs))
"""
# Only what sorting needs is read of every episode. The rest is read for the one page.
_CHOICE = """
    select episode_id, count(*) over () as total
    from (select * from episodes where (\n{where}\n))
    where $runs is null or run_id in (select unnest($runs))
    order by {order} limit $limit offset $offset
"""
_DETAILS = """
    select episode_id, run_id, game, policy, seed, split, steps, total_reward, agent_return, global_step, end_reason,
        finished, superseded, labels, reward_source
    from episodes where episode_id in (select unnest(?))
"""
_IN_ORDER = "run_id {0}, length(episode_id) {0}, episode_id {0}"
_OF_WHOLE_EPISODES = ("total_reward", "agent_return", "steps")


class EpisodeList:
    """Answers for the list of episodes, by SQL, as a user's filter is SQL."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._store = setup.store

    def page(self, query: ListQuery) -> str:
        """List a page of episodes. Past the last page there are none, and `total` is still that of all pages."""
        run_ids, missing = query.resolved(self._store)
        chosen = run_ids if query.names else None
        choice = _CHOICE.format(where=query.where.strip() or "true", order=_order_of(query))
        with open_database([self._store], f"select * from runs, ({choice})", chosen, confined=True) as database:
            given = {"runs": chosen, "limit": PAGE, "offset": (query.page - 1) * PAGE}
            found = database.table(choice, given)
            counted = found if len(found) or query.page == 1 else database.table(choice, given | {"offset": 0})
            runs = {run["run_id"]: run for run in database.table(_RUNS, {"runs": chosen}).to_pylist()}
            faults = list(map(str, database.unreadable))
        rows = self._details(found["episode_id"].to_pylist())
        try:
            self._add_checks(rows)
        except UnreadableError as error:
            faults.append(str(error))
        return to_json(
            {
                "episodes": [
                    row | {"labels": json.loads(row["labels"]), "run_name": runs[row["run_id"]]["run_name"]}
                    for row in rows
                ],
                "total": counted["total"][0].as_py() if len(counted) else 0,
                "missing": missing,
                "per_page": PAGE,
                "runs": len(runs),
                "run": _with_readable_config(*runs.values()) if len(runs) == 1 else None,
                "live": any(run["status"] == "running" for run in runs.values()),
                "faults": faults,
            }
        )

    def _details(self, episode_ids: list[str]) -> list[dict[str, Any]]:
        with open_database([self._store], _DETAILS, sorted(set(map(run_id_of, episode_ids)))) as database:
            rows = {row["episode_id"]: row for row in database.table(_DETAILS, [episode_ids]).to_pylist()}
        return [rows[name] for name in episode_ids if name in rows]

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


def _order_of(query: ListQuery) -> str:
    """Return the SQL order. By return or length, unfinished episodes come last either way, as theirs are partial."""
    direction = "desc" if query.descending else "asc"
    order = _IN_ORDER.format(direction)
    if query.sort not in (None, "episode_id"):
        order = f"{query.sort} {direction} nulls last, {order}"
    return f"finished desc, end_reason = 'step_limit' desc, {order}" if query.sort in _OF_WHOLE_EPISODES else order


def _with_readable_config(run: dict[str, Any]) -> dict[str, Any]:
    return run | {"config": json.dumps(json.loads(run["config"]), indent=2, ensure_ascii=False)}
