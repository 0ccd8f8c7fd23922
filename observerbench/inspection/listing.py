"""The lists of runs and of episodes, as plain rows."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from observerbench.inspection.selection import select
from observerbench.query.database import open_database
from observerbench.query.env_groups import GROUP_KEY, side_groups
from observerbench.schemas.errors import UnreadableError
from observerbench.storage.sources.source import Source

RowsAndErrors = tuple[list[dict[str, Any]], list[UnreadableError]]

_OF_OWN_SPLIT = "finished and not superseded and (r.task != 'training' or split = (r.settings ->> 'split'))"
_SCORED = f"{_OF_OWN_SPLIT} and not aside"
_MIXED = f"min(reward_source) filter ({_SCORED}) != max(reward_source) filter ({_SCORED})"
_RUNS = f"""
    select run_id, run_name, r.task, any_value(game) as game, r.policy,
        strftime(started_at, '%Y-%m-%d %H:%M:%SZ') as started_at,
        status, count(episode_id) as episodes, count(episode_id) filter (not finished) as unfinished,
        coalesce(sum(steps), 0)::bigint as steps,
        if({_MIXED}, null, avg(total_reward) filter ({_SCORED})) as mean_reward,
        if({_MIXED}, 'mixed', coalesce(min(reward_source) filter ({_SCORED}), min(reward_source))) as reward_source,
        any_value(r.labels) as labels,
        coalesce(list(distinct env_group order by env_group) filter ({_OF_OWN_SPLIT} and aside), []) as groups_left_out
    from runs r left join (select *, {GROUP_KEY} in ?::varchar[] as aside from episodes) e using (run_id)
    group by run_id, run_name, r.task, r.policy, r.started_at, status order by r.started_at
"""
_EPISODES = """
    select episode_id, game, policy, seed, split, steps, total_reward, reward_source, end_reason, labels
    from episodes where episode_id in (select unnest(?))
"""


def list_runs(store: Source) -> RowsAndErrors:
    """Return a row for each run. `mean_reward` is of its finished episodes, and `unfinished` counts the others.

    The mean leaves out superseded episodes, and those of another split than a training run's own. It also leaves out
    the environments in `groups_left_out`, which are set up differently from the run's main one.

    If some of those have the environment's rewards and some only wrapped ones, `reward_source` is `mixed`, and there is
    no mean.
    """
    with open_database([store], "from runs, episodes") as database:
        aside = [group.key for group in side_groups(database)]
        return _rows(database.table(_RUNS, [aside])), database.unreadable


def list_episodes(store: Source, ids: Sequence[str], where: str | None) -> RowsAndErrors:
    selection = select(store, ids, where)
    runs = list({episode.log.name for episode in selection.episodes})
    with open_database([store], _EPISODES, runs) as database:
        rows = _rows(database.table(_EPISODES, [[episode.id for episode in selection.episodes] or [""]]))
        return rows, selection.unreadable + database.unreadable


def _rows(table: pa.Table) -> list[dict[str, Any]]:
    return [row | {"labels": json.loads(row["labels"])} for row in table.to_pylist()]
