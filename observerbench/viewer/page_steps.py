"""What the page says of each step, in JSON's terms. One past the last step is the episode's end."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.store.reports import describe_step, shown_rows

Row = dict[str, Any]

_SHEET_STEPS = 256
_BOTH = ("step", "requested_action", "reward", "terminated", "truncated")
_ATARI = (*_BOTH, "raw_frame", "observation", "hold_frames", "executed_actions", "sticky_frames", "events", "ram")
_OTHER = (*_BOTH, "observation_json", "action_json", "info_json")
_ATTACHED = ("observer_steps", "observer_truths", "predictions", "branches")
_KNOWN = ("run_id", "episode_id")


class Sheet(NamedTuple):
    """Consecutive steps. The page unpacks `rows` when it shows one, and every sheet's `marks` for the timeline."""

    first: int
    rows: list[Row]
    marks: list[Row]


def sheets_of(episode: EpisodeLog) -> Iterator[Sheet]:
    for first in range(0, len(episode) + 1, _SHEET_STEPS):
        steps = range(first, min(first + _SHEET_STEPS, len(episode) + 1))
        rows = _rows(episode, steps)
        for table in _ATTACHED:
            for step, found in _attached(episode, table, steps).items():
                rows[step - first][table] = found
        yield Sheet(first, rows, [_marks(row) for row in rows])


def _rows(episode: EpisodeLog, steps: range) -> list[Row]:
    columns = _OTHER if episode.atari is None else _ATARI
    pieces = episode.steps(steps.start, min(steps.stop, len(episode)))
    rows = [{name: row[name] for name in columns} for piece in pieces for row in shown_rows(piece)]
    if len(episode) in steps:
        rows.append(describe_step(episode, len(episode)))
    return rows


def _attached(episode: EpisodeLog, table: str, steps: range) -> dict[int, list[Row]]:
    found = defaultdict(list)
    for piece in episode.log.rows(table, episode.id, steps):
        for row in piece.to_pylist():
            found[row.pop("step")].append({name: row[name] for name in row if name not in _KNOWN})
    return found


def _marks(row: Row) -> Row:
    """A step's part of the timeline. What is nothing or zero is left out."""
    marks = {
        "reward": row.get("reward"),
        "frames": len(row.get("executed_actions", ())),
        "sticky": row.get("sticky_frames"),
        "events": row.get("events"),
        "root": "branches" in row,
    }
    marks = {name: value for name, value in marks.items() if value}
    if measured := row.get("observer_steps"):
        marks["estimate"] = measured[-1]["estimate"]
    predictions = [found for found in row.get("predictions", ()) if found["value"] is not None]
    if values := [found["value"] for found in predictions]:
        marks["best"], marks["worst"] = max(values), min(values)
    return marks
