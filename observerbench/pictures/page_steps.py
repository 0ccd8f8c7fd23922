"""What a page says of each step: its row in the panels, and its mark on the timeline.

One past the last step is the episode's end.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from observerbench.inspection.reports import describe_step, shown_extra, shown_rows
from observerbench.pictures.vectors import observed_values, unwrapped_values
from observerbench.recorder.games.stored import boxes_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.reader import read
from observerbench.schemas.events.notes import Extra
from observerbench.schemas.events.objects import ObjectsFound
from observerbench.schemas.values import integer_action

PageRow = dict[str, Any]

_COLUMNS = {
    *("step", "requested_action", "reward", "terminated", "truncated", "by_agent", "agent_reward"),
    *("raw_frame", "observation", "hold_frames", "executed_actions", "sticky_frames", "events", "ram"),
    *("observation_json", "action_json", "info_json", "agents"),
}
_ATTACHED = ("observer_steps", "observer_truths", "predictions", "branches")
_REWARDS = ("reward", "agent_reward")
_KNOWN = ("run_id", "episode_id")
_MOST_NUMBERS = 64
_MOST_CHARACTERS = 20_000


def rows_of(episode: EpisodeLog, steps: range) -> list[PageRow]:
    """Return the row of each step, with its objects, extras, predictions and branches."""
    tables = episode.steps(steps.start, min(steps.stop, len(episode)))
    rows = [{name: row[name] for name in row if name in _COLUMNS} for batch in tables for row in shown_rows(batch)]
    if len(episode) in steps:
        rows.append(describe_step(episode, len(episode)))
    _ROW_DETAILS[kind_of(episode).step_table](episode, rows, steps)
    for table in _ATTACHED:
        for step, found in attached(episode, table, steps).items():
            rows[step - steps.start][table] = found
    for objects in episode.log.events(ObjectsFound, episode.id, steps):
        rows[objects.step - steps.start].setdefault("boxes", []).extend(
            {"extractor": objects.extractor, "object": name, "bbox": box} for name, *box in boxes_of(episode, objects)
        )
    for extra in episode.log.events(Extra, episode.id, steps):
        rows[extra.step - steps.start].setdefault("extras", []).append(_extra(extra))
    return rows


def _add_values(episode: EpisodeLog, rows: list[PageRow], steps: range) -> None:
    """Add the named numbers that the agent observed, and the environment's own observation and action."""
    for row, values in zip(rows, observed_values(episode, steps.start, steps.stop - 1), strict=False):
        row["values"] = list(values.items())
    played = range(steps.start, min(steps.stop, len(episode)))
    for row, (values, action) in zip(rows, unwrapped_values(episode, played), strict=False):
        row |= {"env_values": list(values.items()), "env_action_json": action}


def fill_from_replay(episode: EpisodeLog, rows: list[PageRow], steps: range) -> None:
    """Add what only a verification could tell of a step of ALE's own vector environment."""
    for step, (found, *_) in attached(episode, "replayed_steps", steps).items():
        rows[step - steps.start] |= found


_ROW_DETAILS = {"atari_steps": fill_from_replay, "env_steps": _add_values}


def attached(
    episode: EpisodeLog, table: str, steps: range, columns: Sequence[str] | None = None
) -> dict[int, list[PageRow]]:
    """Return a table's rows, by the step that they are about."""
    found = defaultdict(list)
    for batch in episode.log.rows(table, episode.id, steps, columns):
        for row in batch.to_pylist():
            found[row.pop("step")].append({name: row[name] for name in row if name not in _KNOWN})
    return found


def _extra(extra: Extra) -> PageRow:
    """Return an extra as the page shows it. A long one is cut, and has its whole `length`."""
    value = shown_extra(extra)
    if isinstance(value, float):
        return {"name": extra.name, "number": value}
    kind, most = ("text", _MOST_CHARACTERS) if isinstance(value, str) else ("numbers", _MOST_NUMBERS)
    return {"name": extra.name, kind: value[:most], **({"length": len(value)} if len(value) > most else {})}


def _atari_mark_rows(episode: EpisodeLog, steps: range) -> list[PageRow]:
    columns = [*_REWARDS, "requested_action", "hold_frames", "executed_actions", "sticky_frames", "events"]
    return [row for batch in episode.steps(steps.start, steps.stop, columns) for row in batch.to_pylist()]


def _value_mark_rows(episode: EpisodeLog, steps: range) -> list[PageRow]:
    """Read what the marks need. An action that is not one integer is None here, and has series of its own."""
    tables = episode.steps(steps.start, steps.stop, [*_REWARDS, "agents"])
    rows = (row for batch in tables for row in batch.to_pylist())
    actions = (action for chunk in read([episode], ["action"], steps) for action in chunk.actions.tolist())
    return [row | {"requested_action": integer_action(action)} for row, action in zip(rows, actions, strict=True)]


_MARK_ROWS = {"atari_steps": _atari_mark_rows, "env_steps": _value_mark_rows}


def marks_of(episode: EpisodeLog, steps: range) -> list[PageRow]:
    """Return a mark for each step, and for the episode's end. What is nothing or zero is left out.

    It reads few columns, so that a long episode's timeline is soon there.
    """
    rows = _MARK_ROWS[kind_of(episode).step_table](episode, range(steps.start, min(steps.stop, len(episode))))
    if len(episode) in steps:
        rows.append({})
    fill_from_replay(episode, rows, steps)
    marks = list(map(_mark, rows))
    for step in attached(episode, "branches", steps, ["step"]):
        marks[step - steps.start]["root"] = True
    for step, measured in attached(episode, "observer_steps", steps, ["step", "estimate"]).items():
        marks[step - steps.start]["estimate"] = measured[-1]["estimate"]
    for step, predictions in attached(episode, "predictions", steps, ["step", "value"]).items():
        if values := [found["value"] for found in predictions if found["value"] is not None]:
            marks[step - steps.start] |= {"best": max(values), "worst": min(values)}
    return marks


def _mark(row: PageRow) -> PageRow:
    """Return one step's mark. Until the game's own reward is known, the agent's stands for it."""
    reward, executed, agents = row.get("reward"), row.get("executed_actions"), row.get("agents") or {}
    mark = {
        "reward": row.get("agent_reward") if reward is None else reward,
        "frames": row.get("hold_frames") if executed is None else len(executed),
        "sticky": row.get("sticky_frames"),
        "events": row.get("events"),
        "agents": [(one["agent"], one["reward"]) for one in agents.get("outcomes", ())],
        "mover": agents.get("mover"),
    }
    given = row.get("agent_reward")
    even_if_zero = {"action": row.get("requested_action"), "given": None if reward in (None, given) else given}
    return {name: value for name, value in mark.items() if value} | {
        name: value for name, value in even_if_zero.items() if value is not None
    }
