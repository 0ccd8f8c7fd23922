"""A run's episodes as arrays, and the charts that they belong to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.browser.chart_tasks import UNKNOWN_GAME, ChartTask, WrappedEnvironment, environment_numbers
from observerbench.browser.curves import NO_TIME, RunValues
from observerbench.browser.tables import rows_by_code
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.runs import BRANCH_TASK
from observerbench.schemas.tables.episode_ids import episode_numbers


class EpisodePart(NamedTuple):
    """The episodes of one run that share a chart, as their rows, with a count of those left out for each reason."""

    task: ChartTask
    wrappers: str
    rows: NDArray[np.intp]
    left_out: Mapping[str, int]


@dataclass(frozen=True)
class RunEpisodes:
    """A run's own facts in `row`, and its episodes' `columns` in the order of their numbers.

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

    @property
    def has_agents(self) -> bool:
        """Whether any of its environments is a game of several agents."""
        return any(environment.agents for environment in _descriptions(self.environments))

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
        return RunValues(steps, times, np.asarray(values, np.float64), self["number"][rows], self._last_step, left_out)

    @cached_property
    def _last_step(self) -> int:
        return int(self.ends[~self["superseded"]].max(initial=0))

    def _by_task(self) -> Iterator[tuple[ChartTask, str, NDArray[np.intp]]]:
        keys = ("attempt", "env_group", "game", "split", "wrapped")
        varied = [self[key] for key in keys if (self[key] != self[key][:1]).any()] or [np.zeros_like(self["attempt"])]
        codes = np.ravel_multi_index(varied, [int(column.max(initial=0)) + 1 for column in varied])
        by_attempt = defaultdict(list)
        for rows in rows_by_code(codes).values():
            game, split = (self.texts[name][self[name][rows[0]]] for name in ("game", "split"))
            environment = self._environment_of(rows)
            arguments = f"run {self.row['run_name'] or self.row['run_id']}" if game == UNKNOWN_GAME else None
            task = ChartTask(
                game, arguments or environment.arguments, split, has_wrapped_rewards=self["wrapped"].item(rows[0])
            )
            by_attempt[self["attempt"][rows[0]]].append((task, environment, rows))
        found = defaultdict(list)
        for groups in by_attempt.values():
            numbers = environment_numbers([(task, environment.setup) for task, environment, _ in groups])
            if self.row["task"] == BRANCH_TASK:  # each sample has an environment of its own
                numbers = [1] * len(groups)
            for number, (task, environment, rows) in zip(numbers, groups, strict=True):
                found[task._replace(environment=number)].append((environment.wrappers, rows))
        for task, pieces in found.items():
            wrappers = pieces[0][0]
            rows = np.sort(np.concatenate([rows for _, rows in pieces]), kind="stable")
            yield task._replace(wrappers=wrappers if task.has_wrapped_rewards else ""), wrappers, rows

    def _environment_of(self, rows: NDArray[np.intp]) -> WrappedEnvironment:
        copies = self["copy"][rows]
        first, last = copies.min(), copies.max()
        attached = [one for one in self.environments if first - one["copies"] < one["env_index"] <= last]
        rules = [one["rules"] for one in self.rules if first <= one["copy"] <= last]
        return WrappedEnvironment(sum(one["copies"] for one in attached), _descriptions(attached), rules)

    def _whole_and_cut(self, task: ChartTask, wrappers: str, rows: NDArray[np.intp]) -> Iterator[EpisodePart]:
        """Separate the games that a step limit cut from the whole ones. The first part accounts for those left out."""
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


def places_of(run_id: str, ids: pa.Array, numbers: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return the place of each id among the sorted `numbers` of a run's episodes, or -1 if it is not there."""
    if not len(ids) or not len(numbers):
        return np.full(len(ids), -1)
    wanted = episode_numbers(run_id, ids)
    places = wanted - numbers[0] if numbers[-1] - numbers[0] < len(numbers) else numbers.searchsorted(wanted)
    return np.where(numbers.take(places, mode="clip") == wanted, places, -1)


@lru_cache(maxsize=256)  # the runs of a sweep share their descriptions
def described(stored: bytes | None) -> Environment | None:
    """Decode a description, or return None if there is none that can be read. The returns can still be drawn."""
    with suppress(DamagedError):
        return None if stored is None else Environment.decode(stored)
    return None


def _descriptions(environments: Sequence[dict[str, Any]]) -> list[Environment]:
    found = map(described, dict.fromkeys(one["environment"] for one in environments))
    return [environment for environment in found if environment is not None]
