"""Lists and descriptions of runs, episodes and steps, as plain rows."""

import json
from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from observerbench.query.database import open_database
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.seek import check_step
from observerbench.schemas.errors import UnreadableError
from observerbench.schemas.events.checks import Verification
from observerbench.storage.sources.source import Source
from observerbench.store.selection import select

Listed = tuple[list[dict[str, Any]], list[UnreadableError]]

_RUNS = """
    select run_id, r.task, any_value(game) as game, r.policy, strftime(started_at, '%Y-%m-%d %H:%M:%SZ') as started_at,
        status, count(episode_id) as episodes, coalesce(sum(steps), 0)::bigint as steps,
        avg(total_reward) as mean_reward
    from runs r left join episodes e using (run_id)
    group by run_id, r.task, r.policy, r.started_at, status order by r.started_at
"""
_EPISODES = """
    select episode_id, game, policy, seed, split, steps, total_reward, end_reason
    from episodes where episode_id in (select unnest(?))
"""
_NOT_SHOWN = ("position", "action", "next_observation", "info")


def list_runs(store: Source) -> Listed:
    with open_database([store], _RUNS) as database:
        return database.table(_RUNS).to_pylist(), database.unreadable


def list_episodes(store: Source, ids: Sequence[str], where: str | None) -> Listed:
    selection = select(store, ids, where)
    runs = list({episode.log.name for episode in selection.episodes})
    with open_database([store], _EPISODES, runs) as database:
        rows = database.table(_EPISODES, [[episode.id for episode in selection.episodes] or [""]]).to_pylist()
        return rows, selection.unreadable + database.unreadable


def last_verification(store: Source, episode: EpisodeLog) -> Verification | None:
    return max(store.checks().events(Verification, episode.id), key=lambda result: result.checked_at, default=None)


def describe_episode(store: Source, episode: EpisodeLog) -> dict[str, Any]:
    episode.log.check(episode.id)
    start, run, checked = episode.start, episode.run, last_verification(store, episode)
    return {
        "episode_id": episode.id,
        "run_id": run.run_id,
        "task": run.task,
        "game": start.game,
        "policy": run.policy,
        "seed": start.seed,
        "split": start.split,
        **episode.totals._asdict(),
        "reset_frames": start.atari and start.atari.reset_frames,
        "end_reason": episode.end_reason,
        "status": "running" if episode.end_reason is None else "ended" if episode.end else "crashed",
        "error": episode.end and episode.end.error,
        "parent_episode_id": start.parent_episode_id,
        "parent_step": start.parent_step,
        "started_at": run.started_at,
        "settings": json.loads(run.settings),
        "software": asdict(run.software),
        "rom_sha256": run.rom_sha256,
        "verification": None if checked is None else asdict(checked),
    }


def describe_step(episode: EpisodeLog, step: int) -> dict[str, Any]:
    """A step's row. One past the last step gives the episode's end."""
    if check_step(episode, step) == len(episode):
        end = episode.end
        return {
            "episode_id": episode.id,
            "step": step,
            "end_reason": episode.end_reason,
            "observation": end and end.final_observation and end.final_observation.to_dict(),
            "observation_json": end and end.final_observation_json,
        }
    (rows,) = episode.steps(step, step + 1)
    return {name: value for name, value in rows.to_pylist()[0].items() if name not in _NOT_SHOWN}
