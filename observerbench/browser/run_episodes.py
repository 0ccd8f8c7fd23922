"""A run's episodes as arrays, and the charts that they belong to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.browser.chart_tasks import UNKNOWN_GAME, ChartTask, WrappedEnvironment, environment_numbers
from observerbench.browser.curves import NO_TIME, RunValues
from observerbench.browser.run_index import rows_by_code
from observerbench.query.database import Database
from observerbench.schemas.atari import FRAME_LIMIT
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import DamagedError

VIEWS = "from runs, episodes"
"""A query that names the views which `read_episodes` needs."""

_RUNS = """
    select run_id, run_name, task, policy, started_at::timestamp as started_at, epoch_ms(started_at) as start_time,
        status, config, labels, if(task = 'training', settings ->> 'split', null) as own_split
    from runs
"""
_ENVIRONMENTS = """
    select run_id, env_index, copies, environment from _environments
    union all select run_id, 0, 1, environment from _run_starts anti join _environments using (run_id)
    order by env_index
"""
_ATARI_RULES = f"""
    select distinct run_id, coalesce(env_index, 0) as copy, {{
        mode: nullif(atari.setup.cartridge.mode, 0),
        difficulty: nullif(atari.setup.cartridge.difficulty, 0),
        frame_limit: nullif(nullif(atari.setup.cartridge.frame_limit, 0), {FRAME_LIMIT}),
        max_episode_steps: atari.setup.time_limit,
        sticky: round(atari.setup.sticky, 6)
    }} as rules
    from _episode_starts where atari.setup.hold is not null
"""
_EPISODES = """
    select run_id, episode_id[length(run_id) + 2:]::bigint as number, game, split, steps,
        coalesce(total_reward, 0) as total_reward, total_reward is not null as has_return,
        coalesce(agent_return, total_reward, 0) as agent_return,
        coalesce(agent_return, total_reward) is not null as has_agent_return,
        reward_source is not distinct from 'wrapped' as wrapped, superseded, finished,
        end_reason is not distinct from 'step_limit' as cut,
        coalesce(global_step, -1) as global_step, coalesce(epoch_ms(ended_at), -1) as end_time,
        coalesce(env_index, 0) as copy, coalesce(env_group, 0) as env_group, coalesce(attempt, 0) as attempt,
        parent_episode_id, coalesce(parent_step, -1) as parent_step
    from episodes
"""
_TEXTS = ("run_id", "game", "split", "parent_episode_id")


class EpisodePart(NamedTuple):
    """The episodes of one run that share a chart, as their rows, with a count of those left out for each reason."""

    task: ChartTask
    wrappers: str
    rows: NDArray[np.intp]
    left_out: Mapping[str, int]


@dataclass(frozen=True)
class RunEpisodes:
    """A run's `row` of the view `runs`, and its episodes' `columns` in the order of their numbers.

    A column of text has codes into its list in `texts`. `environments` and `rules` describe its copies.
    """

    row: dict[str, Any]
    columns: Mapping[str, NDArray[Any]]
    texts: Mapping[str, list[str]]
    environments: Sequence[dict[str, Any]]
    rules: Sequence[dict[str, Any]]

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    @cached_property
    def ends(self) -> NDArray[np.int64]:
        """The global step at each episode's end, or -1. A run that counts none played them one after another."""
        return self["global_step"] if self.row["own_split"] is not None else self["steps"].cumsum()

    @cached_property
    def is_training(self) -> NDArray[np.bool_]:
        """Whether each episode's steps count on the run's axis, as those of an evaluation do not."""
        own = self.row["own_split"]
        return np.isin(self["split"], [code for code, name in enumerate(self.texts["split"]) if own in (None, name)])

    @property
    def has_agents(self) -> bool:
        """Whether any of its environments is a game of several agents."""
        return any(described.agents for described in _descriptions(self.environments))

    def places_in(self, numbers: NDArray[np.int64]) -> NDArray[np.intp]:
        """Return each episode's place among some episodes' numbers, or -1."""
        places = np.full(len(self["number"]), -1)
        _, rows, found = np.intersect1d(self["number"], numbers, assume_unique=True, return_indices=True)
        places[rows] = found
        return places

    @cached_property
    def parts(self) -> list[EpisodePart]:
        return [part for task, wrappers, rows in self._by_task() for part in self._whole_and_cut(task, wrappers, rows)]

    def values_of(self, rows: NDArray[np.intp], values: NDArray[Any], left_out: Mapping[str, int]) -> RunValues:
        """Place a value for each of these episodes at its end."""
        times = self["end_time"][rows]
        times = np.where(times < 0, NO_TIME, np.maximum(times - self.row["start_time"], 0))
        steps = np.maximum(self.ends[rows], 0)
        return RunValues(steps, times, values.astype(np.float64), self["number"][rows], self._last_step, left_out)

    @cached_property
    def _last_step(self) -> int:
        return int(self.ends[~self["superseded"]].max(initial=0))

    def _by_task(self) -> Iterator[tuple[ChartTask, str, NDArray[np.intp]]]:
        keys = ("attempt", "env_group", "game", "split", "wrapped")
        codes = np.ravel_multi_index([self[key] for key in keys], [int(self[key].max(initial=0)) + 1 for key in keys])
        by_attempt = defaultdict(list)
        for rows in rows_by_code(codes).values():
            game, split = (self.texts[name][self[name][rows[0]]] for name in ("game", "split"))
            environment = self._environment_of(rows)
            arguments = f"run {self.row['run_name'] or self.row['run_id']}" if game == UNKNOWN_GAME else None
            task = ChartTask(game, arguments or environment.arguments, split, wrapped=bool(self["wrapped"][rows[0]]))
            by_attempt[self["attempt"][rows[0]]].append((task, environment, rows))
        found = defaultdict(list)
        for groups in by_attempt.values():
            numbers = environment_numbers([(task, environment.copies) for task, environment, _ in groups])
            for number, (task, environment, rows) in zip(numbers, groups, strict=True):
                found[task._replace(environment=number)].append((environment.wrappers, rows))
        for task, pieces in found.items():
            wrappers = pieces[0][0]
            rows = np.sort(np.concatenate([rows for _, rows in pieces]))
            yield task._replace(wrappers=wrappers * task.wrapped), wrappers, rows

    def _environment_of(self, rows: NDArray[np.intp]) -> WrappedEnvironment:
        copies = self["copy"][rows]
        first, last = copies.min(), copies.max()
        attached = [one for one in self.environments if first - one["copies"] < one["env_index"] <= last]
        rules = [one["rules"] for one in self.rules if first <= one["copy"] <= last]
        return WrappedEnvironment(sum(one["copies"] for one in attached), _descriptions(attached), rules)

    def _whole_and_cut(self, task: ChartTask, wrappers: str, rows: NDArray[np.intp]) -> Iterator[EpisodePart]:
        """Part the games that a step limit cut from the whole ones. The first part accounts for those left out."""
        left_out = {}
        for reason, chosen in (
            ("branch", self["parent_step"] >= 0),
            ("superseded", self["superseded"]),
            ("open", ~self["finished"] & ~self["cut"]),
        ):
            left_out[reason] = int(chosen[rows].sum())
            rows = rows[~chosen[rows]]
        whole, cut = rows[~self["cut"][rows]], rows[self["cut"][rows]]
        if len(whole) or not len(cut):
            yield EpisodePart(task, wrappers, whole, left_out)
            left_out = {}
        if len(cut):
            limits = np.unique(self["steps"][cut])
            words = f"cut at {limits[0]:,} steps" if len(limits) == 1 else "cut at a step limit"
            yield EpisodePart(task._replace(cut=words), wrappers, cut, left_out)


def read_episodes(database: Database, run_ids: list[str]) -> dict[str, RunEpisodes]:
    environments, rules = (_by_run(database.table(query)) for query in (_ENVIRONMENTS, _ATARI_RULES))
    table = database.table(_EPISODES)
    coded = {name: _coded(table[name]) for name in _TEXTS}
    texts = {name: column.dictionary.to_pylist() for name, column in coded.items()}
    columns = {name: table[name].to_numpy() for name in table.column_names if name not in _TEXTS}
    columns |= {name: column.indices.fill_null(-1).to_numpy() for name, column in coded.items()}
    places = {texts["run_id"][code]: rows for code, rows in rows_by_code(columns.pop("run_id")).items()}
    runs = {}
    for row in database.table(_RUNS).to_pylist():
        if row["run_id"] not in run_ids:  # an archive's files have all of its runs
            continue
        rows = places.get(row["run_id"], np.empty(0, np.intp))
        rows = rows[columns["number"][rows].argsort(kind="stable")]
        own = {name: column[rows] for name, column in columns.items()}
        runs[row["run_id"]] = RunEpisodes(row, own, texts, environments[row["run_id"]], rules[row["run_id"]])
    return runs


def _descriptions(environments: Sequence[dict[str, Any]]) -> list[Environment]:
    found = []
    for stored in dict.fromkeys(filter(None, (one["environment"] for one in environments))):
        with suppress(DamagedError):  # its returns can still be drawn
            found.append(Environment.decode(stored))
    return found


def _by_run(table: pa.Table) -> defaultdict[str, list[dict[str, Any]]]:
    rows = defaultdict(list)
    for row in table.to_pylist():
        rows[row["run_id"]].append(row)
    return rows


def _coded(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return column.combine_chunks().dictionary_encode()
