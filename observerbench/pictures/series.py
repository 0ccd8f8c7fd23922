"""Numeric extras, actions, observations and infos over an episode, thinned to what a lane can draw."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from observerbench.pictures.vectors import named_numbers, observed_values
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.values import stored_actions
from observerbench.schemas.values import integer_action

_COLUMNS = 400
_MOST_SERIES = 32  # of each origin
_LONGEST_ARRAY = 18  # a number for each of Atari's actions
_BATCH = 8192

Point = tuple[str, int, float]


def series_of(episode: EpisodeLog, steps: range) -> dict[str, Any]:
    """Return the series of an episode's numbers, and how many were left out.

    Each has `spans`: a first step, and the least and greatest finite value from there to the next span.
    """
    series, left_out = [], 0
    for origin, points in _ORIGINS[kind_of(episode).step_table].items():
        spans, others = _thinned(points(episode, steps), steps)
        series += [{"name": name, "origin": origin, "spans": found} for name, found in spans.items() if found]
        left_out += others
    return {"series": series, "left_out": left_out}


def _extras(episode: EpisodeLog, steps: range) -> Iterator[Point]:
    shown = range(steps.start, steps.stop + 1)
    for rows in episode.log.rows("extras", episode.id, shown, ["step", "name", "number", "numbers"]):
        for batch in rows.to_batches(256):
            for step, name, number, numbers in zip(*batch.to_pydict().values(), strict=True):
                if number is not None:
                    yield name, step, number
                elif numbers is not None and len(numbers) <= _LONGEST_ARRAY:
                    yield from ((f"{name}[{index}]", step, item) for index, item in enumerate(numbers))


def _observed(episode: EpisodeLog, steps: range) -> Iterator[Point]:
    for step, values in enumerate(observed_values(episode, steps.start, steps.stop), steps.start):
        yield from ((name, step, value) for name, value in values.items() if not isinstance(value, str))


def _actions(episode: EpisodeLog, steps: range) -> Iterator[Point]:
    """Yield the numbers of each action that is not a choice among a few, which the step's mark has."""
    for step, action in enumerate(islice(stored_actions(episode), steps.start, steps.stop), steps.start):
        if integer_action(action) is None:
            yield from ((name, step, value) for name, value in named_numbers("action", action))


def _infos(episode: EpisodeLog, steps: range) -> Iterator[Point]:
    for step, stored in enumerate(episode.column("info_json", steps.start, steps.stop), steps.start):
        numbers = named_numbers("info", json.loads(stored or "{}"))
        yield from ((name, step, value) for name, value in numbers if abs(value) <= sys.float_info.max)


_ORIGINS = {
    "atari_steps": {"extra": _extras},
    "env_steps": {"action": _actions, "extra": _extras, "observation": _observed, "info": _infos},
}


def _thinned(points: Iterable[Point], steps: range) -> tuple[dict[str, list[Any]], int]:
    """Return each name's spans, and the number of names beyond the most that a page draws."""
    width = math.ceil((len(steps) + 1) / _COLUMNS)
    bounds: dict[str, Any] = {}
    others: set[str] = set()
    stream = iter(points)
    while batch := list(islice(stream, _BATCH)):
        by_name = defaultdict(list)
        for name, step, value in batch:
            by_name[name].append((step, value))
        for name, pairs in by_name.items():
            if name not in bounds and len(bounds) == _MOST_SERIES:
                others.add(name)
                continue
            low, high = bounds.setdefault(name, np.full((2, _COLUMNS), np.nan))
            found = np.array(pairs, np.float64)
            at, values = found[np.isfinite(found[:, 1])].T
            columns = (at.astype(np.int64) - steps.start) // width
            np.fmin.at(low, columns, values)
            np.fmax.at(high, columns, values)
    firsts = range(steps.start, steps.stop + 1, width)
    spans = {
        name: [span for span in zip(firsts, *both.tolist(), strict=False) if not math.isnan(span[1])]
        for name, both in bounds.items()
    }
    return spans, len(others)
