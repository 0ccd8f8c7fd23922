"""Checking the ties of many episodes at once.

A *tie* is a digest that sealing writes beside a row. It covers values that no replay can make again, such as a
wrapper's output, together with values that a replay can, so that a change to the former shows too.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.stored import stored_values
from observerbench.replay.verdict import Difference, Verdict, diverged, first_difference
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.tables.ties import (
    TIED_END_COLUMNS,
    TIED_START_COLUMNS,
    TIED_START_FIELDS,
    TIED_STEP_COLUMNS,
    end_ties,
    row_ties,
    start_ties,
)
from observerbench.schemas.values import decode
from observerbench.storage.scan import files_holding

Mask = NDArray[np.bool_]
_Fault = tuple[int, Verdict]

_ONLY_WITH_TWO_VIEWS = (
    "encoded_env_observation",
    "encoded_env_next_observation",
    "env_observation_digest",
    "env_calls",
)


def tie_faults(episodes: EpisodeIndex) -> dict[int, Verdict]:
    """Return the earliest fault of each episode that has one, by its place. A tie that is due and missing is one."""
    has_unwrapped, has_two_views = np.zeros((2, len(episodes)), bool)
    for kind, places in episodes.kinds():
        has_unwrapped[places], has_two_views[places] = kind.unwrapped is not None, kind.two_views
    has_two_views &= ~episodes.is_atari  # a game's rows are checked as it is replayed
    faults = [*_start_faults(episodes, has_unwrapped)]
    for chosen, check in ((has_two_views, _two_view_faults), (~has_two_views, _one_view_faults)):
        if len(places := np.flatnonzero(chosen)):
            faults += [(places.item(place), fault) for place, fault in check(episodes.take(places))]
    faults += _end_faults(episodes, has_unwrapped)
    earliest: dict[int, Verdict] = {}
    for place, fault in sorted(faults, key=lambda found: found[1].step or 0):
        earliest.setdefault(place, fault)
    return earliest


def _start_faults(episodes: EpisodeIndex, is_due: Mask) -> Iterator[_Fault]:
    for rows, places in episodes.scan("episode_starts", [*TIED_START_COLUMNS, "atari", "tie"]):
        if rows["tie"].null_count == len(rows) and not is_due[places].any():
            continue
        for row, difference in _differences("start.tie", rows["tie"], start_ties(rows), is_due[places]):
            yield places.item(row), _fault(0, "start", difference, [*TIED_START_COLUMNS, "a game's setup"])


def _end_faults(episodes: EpisodeIndex, is_due: Mask) -> Iterator[_Fault]:
    ends = episodes.ends([*TIED_END_COLUMNS, "tie"])
    expected, is_due = end_ties(ends, episodes.numbers), is_due & ends["steps"].is_valid().to_numpy()
    for place, difference in _differences("end.tie", ends["tie"], expected, is_due):
        yield place, _fault(ends["steps"][place].as_py(), "end", difference, TIED_END_COLUMNS)


def _two_view_faults(episodes: EpisodeIndex) -> Iterator[_Fault]:
    for rows, places in episodes.scan("episode_starts", ["env"]):
        fields = pa.Table.from_struct_array(rows["env"])
        for row, difference in _differences("reset.tie", fields["tie"], row_ties(fields, TIED_START_FIELDS), True):
            yield places.item(row), _fault(0, "start", difference, TIED_START_FIELDS)
    for rows, places in episodes.scan("env_steps", [*TIED_STEP_COLUMNS, "tie"]):
        try:
            expected = row_ties(rows, TIED_STEP_COLUMNS)
        except (ValueError, TypeError, AttributeError) as error:
            raise DamagedError(f"A stored step of run {episodes.run_id} is damaged: {error}.") from None
        for row, difference in _differences("tie", rows["tie"], expected, True):
            yield places.item(row), _fault(rows["step"][row].as_py(), "tie", difference)


def _one_view_faults(episodes: EpisodeIndex) -> Iterator[_Fault]:
    """Find values of a second view in a log that has one. No replay compares them, and yet readers would get them."""
    files = files_holding(episodes.log, "env_steps", episodes.chosen)
    stored = {name for file in files for name in file.stored_schema.names}
    if not (names := [name for name in (*_ONLY_WITH_TWO_VIEWS, "tie", "env_action") if name in stored]):
        return
    has_given_actions = np.zeros(len(episodes), bool)
    for rows, places in episodes.scan("env_steps", ["step", *names]):
        for name in (name for name in names if rows[name].null_count < len(rows)):
            present = np.flatnonzero(rows[name].is_valid().to_numpy())
            if name == "env_action":
                has_given_actions[places[present]] = True
                continue
            for row in present.tolist():
                found = Difference(name, "a value", "nothing, as the log has one view")
                yield places.item(row), diverged(rows["step"][row].as_py(), "tie", found)
    if len(places := np.flatnonzero(has_given_actions)):
        for kind, among in episodes.take(places).kinds():
            if kind.unwrapped is not None:  # in format 2, vector wrappers may have changed the action
                some = places[among]
                yield from ((some.item(place), fault) for place, fault in _action_faults(episodes.take(some)))


def _action_faults(episodes: EpisodeIndex) -> Iterator[_Fault]:
    """Compare each action with the one that is replayed in its place, which may differ from it only in type."""
    for rows, places in episodes.scan("env_steps", ["step", "action", "encoded_action", "env_action"]):
        for row, (action, given) in enumerate(zip(stored_values(rows, "action"), rows["env_action"], strict=True)):
            if given.is_valid and (found := _number_difference(action, decode(given.as_py()))):
                yield places.item(row), diverged(rows["step"][row].as_py(), "requested_action", found)


def _number_difference(action: Any, given: Any) -> Difference | None:
    with suppress(ValueError, TypeError, OverflowError), np.errstate(all="ignore"):  # these are not arrays of numbers
        numbers = np.asarray(action)
        if numbers.dtype.kind in "biuf":
            return first_difference("action", numbers, np.asarray(given).astype(numbers.dtype).reshape(numbers.shape))
    return None


def _differences(
    name: str, stored: pa.ChunkedArray, expected: NDArray[np.uint32], is_due: Mask | bool
) -> Iterator[tuple[int, Difference]]:
    """Yield each row whose tie is wrong, or is due and missing."""
    found = stored.cast(pa.int64()).fill_null(-1).to_numpy()
    for row in np.flatnonzero((found != expected) & (is_due | (found >= 0))).tolist():
        yield row, Difference(name, str(found[row]) if found[row] >= 0 else "nothing", str(expected[row]))


def _fault(step: int, channel: str, difference: Difference, covered: Sequence[str] = ()) -> Verdict:
    what = ", ".join(covered) or "the step's actions, observations, rewards, ends and info"
    return diverged(step, channel, difference).noting(f"Something that the tie covers has been altered: {what}.")
