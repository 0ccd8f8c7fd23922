"""Verifying an episode of any other environment against a fresh copy of it."""

import json
from dataclasses import replace
from typing import Any

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.wrapper.value_capture import ValueCapture
from observerbench.replay.simulators.base import MakeEnv
from observerbench.replay.simulators.environment.rebuild import fresh_environment, reset_as_recorded
from observerbench.replay.verdict import MATCH, Difference, Verdict, diverged, first_difference
from observerbench.schemas.errors import ObenchError
from observerbench.schemas.events.episodes import EnvStart, EnvStep
from observerbench.schemas.tables import to_events
from observerbench.schemas.values import decode

_START_CHANNELS = {"observation": "observation", "info": "info", "info_json": "info"}
_STEP_CHANNELS = {
    "observation_json": "observation",
    "requested_action": "requested_action",
    "action_json": "requested_action",
    "next_observation": "observation",
    "reward": "rewards",
    "terminated": "terminated",
    "truncated": "truncated",
    "info": "info",
    "info_json": "info",
}
_CARRY_OVER = "If the environment or a wrapper keeps state between episodes, only a run's first episode replays alone."


def check_environment(episode: EpisodeLog, start: EnvStart, stop: int, make_env: MakeEnv | None) -> Verdict:
    with fresh_environment(episode, make_env) as env:
        verdict = _replay(env, episode, start, stop)
    return replace(verdict, detail=_CARRY_OVER) if verdict is not MATCH and episode.start.index else verdict


def _replay(env: Any, episode: EpisodeLog, start: EnvStart, stop: int) -> Verdict:
    capture, step = ValueCapture(env), 0
    try:
        capture.before_reset(0, None)
        begun = capture.after_reset(*reset_as_recorded(env, episode, start))["env"]
        if verdict := _compare(0, start, begun, _START_CHANNELS, "reset."):
            return verdict
        for rows in episode.steps(0, stop):
            for stored in to_events(EnvStep, rows):
                step, action = stored.step, decode(stored.action)
                capture.before_step(action)
                made, _ = capture.after_step(episode.id, stored.position, step, env.step(action))
                if made != stored and (verdict := _compare(step, stored, made, _STEP_CHANNELS)):
                    return verdict
    except ObenchError:
        raise
    except Exception as error:
        return diverged(step, "error", Difference("the environment", "a result", f"{type(error).__name__}: {error}"))
    if episode.end is not None and stop == len(episode):
        found = first_difference("final_observation_json", episode.end.final_observation_json, capture.observation_json)
        return diverged(stop, "observation", found) if found else MATCH
    return MATCH


def _compare(step: int, stored: object, made: object, channels: dict[str, str], prefix: str = "") -> Verdict | None:
    for name, channel in channels.items():
        if found := first_difference(prefix + name, _value(stored, name), _value(made, name)):
            return diverged(step, channel, found)
    return None


def _value(event: object, name: str) -> object:
    value = getattr(event, name)
    if isinstance(value, bytes | str):
        value = decode(value) if isinstance(value, bytes) else json.loads(value)
    for item in value.values() if name.startswith("info") and isinstance(value, dict) else ():
        if isinstance(item, dict) and item.keys() == {"r", "l", "t"}:
            del item["t"]  # RecordEpisodeStatistics reads the wall clock
    return value
