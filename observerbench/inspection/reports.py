"""Descriptions of an episode and of its steps, as plain rows."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from msgspec.structs import asdict

from observerbench.inspection.checks import standing_check
from observerbench.recorder.runs.attempts import run_config
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.episodes.agents import agent_returns
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.stored import stored_values
from observerbench.replay.steps import check_step
from observerbench.schemas.events.notes import Extra
from observerbench.schemas.tables.steps import ENCODED_TWINS, TYPED_COLUMNS, layout_text
from observerbench.schemas.values import as_lists, decode, integer_action, readable_json, small_json
from observerbench.storage.sources.source import Source

_NOT_SHOWN = (
    *("position", "info", "env_digest", "carried_screen", *ENCODED_TWINS.values()),
    *("env_observation_digest", "env_action_type", "env_change", "env_calls", "tie"),
    *("agent_observation", "agent_first_observation"),
)
_ONLY_IF_SET = {
    "by_agent",
    "agent_reward",
    "agent_terminated",
    "agent_truncated",
    "agent_digest",
    "reset_digest",
    "frame_requests",
    "interference",
    "agent_action",
    "agents",
}


def describe_episode(store: Source, episode: EpisodeLog) -> dict[str, Any]:
    episode.log.check(episode.id)
    start, run, checked = episode.start, episode.run, standing_check(store, episode)
    config, end = run_config(episode.log), episode.end
    global_step = EpisodeIndex.of([episode]).global_steps.item()
    return {
        "episode_id": episode.id,
        "run_id": run.run_id,
        "task": run.task,
        "game": start.game,
        "policy": run.policy,
        "seed": start.seed,
        "split": start.split,
        **episode.totals._asdict(),
        **({"agent_returns": returns} if (returns := agent_returns(episode)) else {}),
        "reset_frames": contents_of(episode).reset_frames(),
        "end_reason": episode.end_reason,
        "labels": episode.labels,
        "env_index": start.env_index,
        "agent_return": None if end is None else end.agent_return,
        "global_step": None if global_step < 0 else global_step,
        "config": json.loads(config) if config else None,
        "status": _status_of(episode),
        "error": None if end is None else end.error,
        "parent_episode_id": start.parent_episode_id,
        "parent_step": start.parent_step,
        "started_at": run.started_at,
        "settings": json.loads(run.settings),
        "software": asdict(run.software),
        "rom_sha256": run.rom_sha256,
        "verification": None if checked is None else asdict(checked),
    }


def _status_of(episode: EpisodeLog) -> str:
    if episode.end_reason is None:
        return "running"
    return "ended" if episode.end else "crashed"


def describe_step(episode: EpisodeLog, step: int) -> dict[str, Any]:
    """Return a step's row. One past the last step gives the episode's end."""
    if check_step(episode, step) == len(episode):
        end = episode.end
        observation = None if end is None else end.final_observation
        return {
            "episode_id": episode.id,
            "step": step,
            "end_reason": episode.end_reason,
            "observation": None if observation is None else observation.to_dict(),
            "observation_json": None if end is None else end.final_json,
        }
    (rows,) = episode.steps(step, step + 1)
    extras = {extra.name: extra for extra in episode.log.events(Extra, episode.id, range(step, step + 1))}
    row = next(shown_rows(rows))
    if "info" in rows.column_names and (info := rows["info"][0].as_py()) is not None:
        row["info_json"] = readable_json(info)
    return row | ({"extras": {name: shown_extra(extra) for name, extra in extras.items()}} if extras else {})


def shown_rows(rows: pa.Table) -> Iterator[dict[str, Any]]:
    """Yield whole rows of either table of steps, with typed values as the JSON that SQL gives for them."""
    typed = {name: stored_values(rows, name) for name in ("observation", "action")} if layout_text(rows.schema) else {}
    hidden = {*_NOT_SHOWN, *(TYPED_COLUMNS if "info" in rows.column_names else ())}
    for place, row in enumerate(rows.select([name for name in rows.column_names if name not in hidden]).to_pylist()):
        if typed:
            row |= {f"{name}_json": small_json(values[place]) for name, values in typed.items()}
            row["requested_action"] = integer_action(typed["action"][place])
            row["info_json"] = row["info_json"] if rows["info"][place].is_valid else "{}"
        if row.get("agent_action") is not None:
            row["agent_action"] = as_lists(decode(row["agent_action"]))
        yield {name: value for name, value in row.items() if value is not None or name not in _ONLY_IF_SET}


def shown_extra(extra: Extra) -> Any:
    return next(value for value in (extra.number, extra.numbers, extra.text) if value is not None)
