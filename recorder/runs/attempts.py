"""What a training run's log says of its attempts: their configs, and where the next one goes on."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.recorder.runs.reader import run_start
from observerbench.schemas.events.runs import (
    EnvironmentAttached,
    FirstStepSet,
    RunConfigured,
    RunEnded,
    RunResumed,
    StepsCorrected,
)
from observerbench.schemas.tables.episode_ids import episode_numbers
from observerbench.schemas.text import shortened
from observerbench.storage.log import Log
from observerbench.storage.scan import Integers

_ABSENT = object()
_KEYS_NAMED = 12


class AttemptStart(NamedTuple):
    """The values that a run's counters have when an attempt begins.

    With `has_every_episode`, the log has an episode for each number below `episodes`.
    """

    attempt: int = 0
    global_step: int = 0
    episodes: int = 0
    copies: int = 0
    has_every_episode: bool = True


def next_start(log: Log, left_counts: dict[int, int]) -> AttemptStart:
    """Return where the log's last attempt stopped. `left_counts` has the global step that a killed one left behind."""
    resumed = max(log.events(RunResumed), key=lambda event: event.attempt, default=None)
    attempt, ends = 0 if resumed is None else resumed.attempt, list(log.events(RunEnded))
    reached = next((end.global_step for end in ends if end.attempt == attempt), None)
    if reached is None:
        reached = _step_at_kill(log, resumed, left_counts.get(attempt))
    numbered = max((pc.max(rows[0]).as_py() + 1 for rows in log.rows("episode_starts", columns=["index"])), default=0)
    episodes = max([numbered, *(end.episodes or 0 for end in ends)])
    copies = max((event.env_index + event.copies for event in log.events(EnvironmentAttached)), default=0)
    stored = sum(file.entry.rows for file in log.files("episode_starts"))
    return AttemptStart(attempt + 1, reached, episodes, copies, has_every_episode=stored == episodes)


def corrected_steps(corrections: Iterable[StepsCorrected], numbers: Integers, ends: pa.Table) -> Integers:
    """Return the global step of each of these episodes, as the view `episodes` has it, or -1 where there is none.

    `ends` has the stored `global_step` and `ended_at` of each.
    """
    steps: Integers = ends["global_step"].fill_null(-1).to_numpy().astype(np.int64)
    for one in corrections:
        is_early = pc.less(ends["ended_at"], one.corrected_at).fill_null(False).to_numpy()
        is_early = is_early & (numbers >= one.first_episode) & (numbers < one.stop_episode)
        steps[is_early] = np.maximum(steps[is_early] + one.shift, one.first_step)
    return steps


def attempt_configs(log: Log) -> dict[int, str]:
    """Return the config, as JSON, of each attempt that was given one. Of an attempt's several, the latest stands."""
    first = run_start(log).config
    configs = {} if first is None else {0: first}
    later = sorted(log.events(RunConfigured), key=lambda event: (event.attempt, event.configured_at))
    return configs | {event.attempt: event.config for event in later}


def run_config(log: Log) -> str | None:
    """Return a run's config as JSON, as the view `runs` has it: that of the first attempt that was given one."""
    return next(iter(attempt_configs(log).values()), None)


def config_changes(before: str, after: str) -> str:
    """Name the settings in which two configs differ, with both values. It is empty if there are none."""
    changes = list(_differences(json.loads(before), json.loads(after), ""))
    more = len(changes) - _KEYS_NAMED
    return ", ".join(changes[:_KEYS_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _differences(before: Any, after: Any, key: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            inner = f"{key}.{name}" if key else name
            yield from _differences(before.get(name, _ABSENT), after.get(name, _ABSENT), inner)
    elif before != after:
        yield f"{key} (from {_shown(before)} to {_shown(after)})"


def _shown(value: Any) -> str:
    text = "nothing" if value is _ABSENT else json.dumps(value)
    return shortened(text, 40)


def _step_at_kill(log: Log, resumed: RunResumed | None, left_count: int | None) -> int:
    """Return the last step that is known of an attempt without an end.

    The count that it left may lag, if it was on another machine, and the log names only the steps of ends and scalars.
    """
    attempt, first_episode, first_step = 0, 0, 0
    if resumed is not None:
        attempt, first_episode, first_step = resumed.attempt, resumed.first_episode or 0, resumed.stopped_step or 0
    given = [event.global_step for event in log.events(FirstStepSet) if event.attempt == attempt]
    steps, corrections = given[-1:] or [first_step], list(log.events(StepsCorrected))
    for rows in log.rows("episode_ends", columns=["episode_id", "global_step", "ended_at"]):
        numbers = episode_numbers(log.name, rows["episode_id"].combine_chunks())
        corrected = corrected_steps(corrections, numbers, rows)
        steps.append(int(corrected[numbers >= first_episode].max(initial=0)))
    if left_count is not None:
        return max(*steps, left_count)
    for rows in log.rows("scalars", columns=["global_step", "attempt"]):
        steps.append(pc.max(rows.filter(pc.field("attempt") == attempt)["global_step"]).as_py() or 0)
    return max(steps)
