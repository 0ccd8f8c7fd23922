"""Telling a training run's main environment from others of the same game and split that are set up differently.

A trainer that evaluates without saying so has such an environment. Its episodes must not be averaged with the others.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from observerbench.query.database import Database
from observerbench.recorder.runs.describe import describe
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.wrappers import MONITORING_WRAPPERS, PASSIVE_VECTOR_WRAPPERS

GROUP_KEY = "concat_ws('/', run_id, attempt, env_group, split)"
"""The SQL expression that gives a row of `episodes` the `key` of its `GroupEpisodes`."""

_NOT_OF_THE_TASK = {"render_mode", "num_envs", "seed"}
_ENVIRONMENTS = """
    select run_id, env_index, copies, environment from _environments
    where run_id in (select run_id from _environments where env_group > 0) order by env_index
"""
_GROUPS = f"""
    select {GROUP_KEY} as key, run_id, attempt, env_group, game, split, reward_source,
        min(env_index) as first_copy, max(env_index) as last_copy,
        count(*) filter (finished and not superseded) as finished
    from episodes where task = 'training' and run_id in ?::varchar[]
    group by all having bool_or({{condition}}) order by attempt, env_group
"""


class GroupEpisodes(NamedTuple):
    """The episodes of one split that one wrapped environment played in one attempt, of which some are `finished`."""

    key: str
    run_id: str
    env_group: int
    game: str
    split: str
    finished: int


class _GroupSetup(NamedTuple):
    """How a wrapped environment was made."""

    arguments: str
    wrappers: frozenset[str]
    copies: int


def side_groups(database: Database, condition: str = "true", parameters: Sequence[object] = ()) -> list[GroupEpisodes]:
    """Return the groups that are set up differently from the one that finished most episodes of their game and split.

    Only groups with an episode that passes the SQL `condition` take part. The database must have the view
    `episodes`.
    """
    attached = defaultdict(list)
    for row in database.table(_ENVIRONMENTS).to_pylist():
        attached[row["run_id"]].append(row)
    if not attached:
        return []
    rows = database.table(_GROUPS.format(condition=condition), [list(attached), *parameters]).to_pylist()
    seen: defaultdict[object, dict[_GroupSetup, int]] = defaultdict(dict)
    rivals: defaultdict[object, defaultdict[object, list[GroupEpisodes]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        setup = _setup_of(attached[row["run_id"]], row["first_copy"], row["last_copy"])
        task = row["run_id"], row["game"], row["split"], row["reward_source"]
        # Attempts are matched by the order of their setups, as a run may be resumed with another number of copies.
        numbers = seen[task, row["attempt"], setup.arguments]
        number = numbers.setdefault(setup, len(numbers))
        rivals[task][setup.arguments, number].append(GroupEpisodes(*(row[name] for name in GroupEpisodes._fields)))
    found = []
    for by_setup in rivals.values():
        main = max(by_setup.values(), key=lambda groups: sum(group.finished for group in groups))
        found += [group for groups in by_setup.values() if groups is not main for group in groups]
    return found


def named_groups(groups: Sequence[GroupEpisodes]) -> str:
    """Return words such as `env_group 1 and 2`."""
    first, *others = sorted({group.env_group for group in groups})
    if len(others) > 1:
        return f"env_group {first} and {len(others):,} more"
    return "env_group " + " and ".join(map(str, [first, *others]))


def shared_arguments(copies: Sequence[dict[str, Any]]) -> str:
    """Return the arguments that all copies share, as text. Others, as from domain randomisation, are left out."""
    first, *others = copies or [{}]
    given = (name for name in sorted(first) if first[name] is not None)
    shared = (name for name in given if all(other.get(name) == first[name] for other in others))
    return ", ".join(f"{name}={json.dumps(first[name], ensure_ascii=False)}" for name in shared)


def task_arguments(environment: Environment) -> dict[str, Any]:
    """Return the arguments that an environment was made with, but for those that leave its task as it is."""
    found = {"max_episode_steps": environment.max_episode_steps} | describe(environment.kwargs)
    return {name: value for name, value in found.items() if name not in _NOT_OF_THE_TASK}


def acting_wrappers(copies: Sequence[Environment]) -> frozenset[str]:
    """Return the names of the copies' wrappers, but for those that only watch."""
    names = frozenset(name for one in copies for name in one.wrapper_names)
    return names - MONITORING_WRAPPERS - PASSIVE_VECTOR_WRAPPERS


def _setup_of(attached: Sequence[dict[str, Any]], first_copy: int, last_copy: int) -> _GroupSetup:
    own, described = [one for one in attached if first_copy - one["copies"] < one["env_index"] <= last_copy], []
    for stored in dict.fromkeys(one["environment"] for one in own):
        with suppress(DamagedError):  # its returns can still be listed
            described.append(Environment.decode(stored))
    arguments = shared_arguments([task_arguments(one) for one in described])
    return _GroupSetup(arguments, acting_wrappers(described), sum(one["copies"] for one in own))
