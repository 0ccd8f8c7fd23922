"""The charts of numbers that each step has, in its extras and its info, summed up for each episode."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.browser.chart_tasks import ChartKey
from observerbench.browser.charts import RunCharts
from observerbench.browser.curves import RunValues
from observerbench.browser.info_numbers import info_numbers
from observerbench.browser.run_episodes import RunEpisodes, places_of
from observerbench.browser.run_index import REST_FOR_EACH_SECOND, RunBatch
from observerbench.browser.tables import codes_of, pieces_by_run, rows_by_code
from observerbench.query.sources import gather
from observerbench.storage.sources.source import Source
from observerbench.storage.table_file import TableFile

_THREADS = min(os.cpu_count() or 1, 4)
_BATCH = 10
_WAITING_SECONDS = 2.0


class StepIndex:
    """Keeps the charts of extras and infos, for the runs whose `episodes` another index has read.

    They need every step, so a run is read only when a page asks for it, and on other threads, so that a long one does
    not hold up the other charts. It is read again whenever its episodes have been.
    """

    def __init__(self, store: Source, episodes: Callable[[], Mapping[str, RunEpisodes]]) -> None:
        self.runs: dict[str, RunCharts] = {}
        self.unreadable: dict[str, str] = {}
        self.waiting = 0
        self._store, self._episodes = store, episodes
        self._read_for: dict[str, RunEpisodes] = {}
        self._threads = ThreadPoolExecutor(_THREADS)
        self._jobs: dict[Future[RunBatch[RunCharts]], dict[str, RunEpisodes]] = {}
        self._rested_at = 0.0

    def refresh(self, wanted: Collection[str] = ()) -> None:
        """Read the new runs, and wait a while for them. With `wanted`, read no others."""
        episodes, deadline = self._episodes(), time.monotonic() + _WAITING_SECONDS
        chosen = sorted(episodes.keys() & (wanted or episodes.keys()))
        while True:
            self._collect(episodes)
            unread = [run_id for run_id in chosen if run_id not in self._read_for]
            begun = {run_id for runs in self._jobs.values() for run_id in runs}
            due = [run_id for run_id in unread if run_id not in begun]
            while due and len(self._jobs) < 2 * _THREADS:  # no more, as the page may want other runs next
                self._begin(_read, {run_id: episodes[run_id] for run_id in due[:_BATCH]})
                del due[:_BATCH]
            if not unread or not wait(self._jobs, max(deadline - time.monotonic(), 0), FIRST_COMPLETED).done:
                break
        self.waiting = len(unread)
        if not self._jobs and time.monotonic() > self._rested_at:
            changed = {run_id: episodes[run_id] for run_id in chosen if self._read_for[run_id] is not episodes[run_id]}
            if changed:
                self._begin(self._read_again, changed)

    def _begin(
        self, read: Callable[[Source, Mapping[str, RunEpisodes]], RunBatch[RunCharts]], runs: dict[str, RunEpisodes]
    ) -> None:
        self._jobs[self._threads.submit(read, self._store, runs)] = runs

    def _read_again(self, store: Source, runs: Mapping[str, RunEpisodes]) -> RunBatch[RunCharts]:
        began = time.monotonic()
        batch = _read(store, runs)
        self._rested_at = (now := time.monotonic()) + REST_FOR_EACH_SECOND * (now - began)
        return batch

    def _collect(self, present: Collection[str]) -> None:
        """Take in what the threads have finished, and forget the runs that are no longer `present`."""
        for job in [job for job in self._jobs if job.done()]:
            runs = self._jobs.pop(job)
            self._forget(runs)
            self.runs |= job.result().runs
            self.unreadable |= job.result().faults
            self._read_for |= runs
        self._forget(self._read_for.keys() - present)

    def _forget(self, run_ids: Collection[str]) -> None:
        for run_id in run_ids:
            for known in (self.runs, self.unreadable, self._read_for):
                known.pop(run_id, None)


class _EpisodeSums:
    """The values of one name, summed up for each episode of a run. A last item takes those of any other episode."""

    def __init__(self, episodes: int) -> None:
        self.sums, self.last = np.zeros((2, episodes + 1))
        self.counts, self.gaps = np.zeros((2, episodes + 1), np.int64)
        self._last_order = np.full(episodes + 1, -1)

    def add(self, places: NDArray[np.intp], order: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        """Add values of the episodes at `places`. Of an episode's values, the last is that of the greatest `order`."""
        ends_stretch = np.append((places[1:] != places[:-1]) | (order[1:] < order[:-1]), True)
        lasts = np.flatnonzero(ends_stretch)
        firsts, owners = np.append(0, lasts[:-1] + 1), places[lasts]
        with np.errstate(all="ignore"):  # a sum may be infinite or NaN, which the chart marks
            np.add.at(self.sums, owners, np.add.reduceat(values, firsts))
        np.add.at(self.counts, owners, lasts + 1 - firsts)
        np.maximum.at(self._last_order, owners, order[lasts])
        is_last = order[lasts] == self._last_order[owners]
        self.last[owners[is_last]] = values[lasts[is_last]]

    def add_finite(self, places: NDArray[np.intp], order: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        """Add values as `add` does, but count those that are not finite as gaps, which are in no mean."""
        is_gap = ~np.isfinite(values)
        self.add(places, order, np.where(is_gap, 0, values) if is_gap.any() else values)
        places, order = places[is_gap], order[is_gap]
        np.add.at(self.gaps, places, 1)
        self.last[places[order == self._last_order[places]]] = np.nan


_SumsByChart = defaultdict[tuple[str, str], _EpisodeSums]
"""A run's sums by their origin, which is `extra` or `info`, and their name."""


def _read(store: Source, runs: Mapping[str, RunEpisodes]) -> RunBatch[RunCharts]:
    """Read the steps of runs whose episodes were read before, so that no episode that has ended lacks any."""
    sums = {run_id: _SumsByChart(partial(_EpisodeSums, len(run["number"]))) for run_id, run in runs.items()}
    with store.pinned():
        sources = gather([store], {"extras", "env_steps"}, list(runs), tallies=False)
        _add_extras(sources.tables["extras"], runs, sums)
        _add_infos(sources.tables["env_steps"], runs, sums)
    batch = RunBatch[RunCharts]({}, sources.left_out)
    for run_id in runs.keys() - sources.left_out.keys():
        charts = batch.runs[run_id] = RunCharts({})
        for (origin, name), found in sums[run_id].items():
            charts.charts.update(_charts_of(runs[run_id], origin, name, found))
    return batch


def _add_extras(files: list[TableFile], runs: Mapping[str, RunEpisodes], sums: Mapping[str, _SumsByChart]) -> None:
    for run_id, rows in pieces_by_run(files, ["episode_id", "step", "name", "number"], ["episode_id", "name"]):
        if run_id in runs and "number" in rows.schema.names:
            rows = rows.filter(rows["number"].is_valid()) if rows["number"].null_count else rows
            places, steps, values = _places(runs[run_id], rows), rows["step"].to_numpy(), rows["number"].to_numpy()
            codes, names = codes_of(rows["name"])
            for code, own in rows_by_code(codes).items():
                sums[run_id]["extra", names[code]].add(places[own], steps[own], values[own])


def _add_infos(files: list[TableFile], runs: Mapping[str, RunEpisodes], sums: Mapping[str, _SumsByChart]) -> None:
    rows_before = 0  # an episode's steps are stored in their order
    for run_id, rows in pieces_by_run(files, ["episode_id", "info"], ["episode_id"]):
        if run_id in runs and "info" in rows.schema.names and rows["info"].null_count < len(rows):
            places = _places(runs[run_id], rows)
            for name, own, values in info_numbers(rows["info"].combine_chunks()):
                sums[run_id]["info", name].add_finite(places[own], own + rows_before, values)
            rows_before += len(rows)


def _places(run: RunEpisodes, rows: pa.Table) -> NDArray[np.intp]:
    """Return the place of each row's episode among the run's, or -1."""
    chunks = rows["episode_id"].chunks
    ids = pa.chunked_array([chunk.dictionary for chunk in chunks], pa.string()).combine_chunks()
    places = places_of(run.row["run_id"], ids, run["number"])
    firsts = np.cumsum([0, *(len(chunk.dictionary) for chunk in chunks)])
    of_chunks = (places[first:].take(chunk.indices.to_numpy()) for first, chunk in zip(firsts, chunks, strict=False))
    return np.concatenate([places[:0], *of_chunks])


def _charts_of(run: RunEpisodes, origin: str, name: str, found: _EpisodeSums) -> Iterator[tuple[ChartKey, RunValues]]:
    """Yield a name's charts: for each task, the episodes' means and their last values."""
    if (found.counts == found.gaps).all():  # it was never a number
        return
    with np.errstate(all="ignore"):  # an episode may have only gaps
        means = found.sums / (found.counts - found.gaps)
    for part in run.parts:
        if len(rows := part.rows[found.counts[part.rows] > 0]):
            left_out = {**part.left_out, "absent": len(part.rows) - len(rows)}
            of_means = run.values_of(rows, means[rows], left_out | {"gaps": int(found.gaps[rows].sum())})
            yield ChartKey(f"{origin} mean", name, part.task), of_means
            of_lasts = replace(of_means, values=found.last[rows], left_out=left_out)
            yield ChartKey(f"{origin} last", name, part.task), of_lasts
