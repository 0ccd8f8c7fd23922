"""Checking what an episode's end says of it against its steps."""

import math
from functools import partial

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.completeness import is_excerpt
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.replayers.base import Replayer
from observerbench.replay.verdict import MATCH, Difference, Verdict, diverged, first_difference
from observerbench.schemas.events.episodes import EpisodeEnded, Totals
from observerbench.schemas.events.runs import RunEnded, RunResumed

_FLAGS = ("terminated", "truncated")


def check_end(replayer: Replayer) -> Verdict:
    """Check that the end event agrees with the steps, or a shortened episode could pass for a whole one."""
    episode = replayer.episode
    if (end := episode.end) is None:
        if _is_end_due(episode):
            raise episode.damage("its end is missing")
        return MATCH
    stated = Totals(end.steps, end.raw_frames, math.nan if end.total_reward is None else end.total_reward)
    found = (
        first_difference("end", stated._asdict(), episode.count_totals()._asdict())
        or _reason_difference(replayer, end)
        or _agent_return_difference(episode, end)
        or _global_step_difference(end)
        or _final_difference(end)
    )
    return diverged(end.steps, "end", found) if found else MATCH


def _is_end_due(episode: EpisodeLog) -> bool:
    """Return whether a sound log would have an end, because the last step ends the episode or its attempt ended."""
    log = episode.log
    if kind_of(episode).unwrapped is not None and any(_ends_with(episode, flag) for flag in _FLAGS):
        return True
    firsts = {resumed.attempt: resumed.first_episode or 0 for resumed in log.events(RunResumed)}
    counted = (range(firsts.get(end.attempt, 0), end.episodes or 0) for end in log.events(RunEnded))
    return any(episode.start.index in numbers for numbers in counted) and not is_excerpt(log)


def _ends_with(episode: EpisodeLog, flag: str) -> bool:
    return bool(episode.log.numbers(episode.step_table, episode.id, flag)[-1][-1])


def _reason_difference(replayer: Replayer, end: EpisodeEnded) -> Difference | None:
    is_set = partial(_ends_with, replayer.episode)
    if end.reason in _FLAGS and not any(map(is_set, replayer.end_flags(end.reason))):
        return first_difference(f"end.{end.reason}", True, False)
    is_planned = end.raw_frames is not None and end.ended_at is None
    if is_planned and end.reason in ("interrupted", "error"):  # `record` can be stopped between a last step and its end
        return None
    flagged = next(filter(is_set, _FLAGS), end.reason)
    return first_difference("end.reason", end.reason, flagged)


def _agent_return_difference(episode: EpisodeLog, end: EpisodeEnded) -> Difference | None:
    """Compare the agent's return with its rewards. Only a training run must have one."""
    if end.agent_return is None and not kind_of(episode).is_of_training:
        return None
    total = 0.0
    for rows in episode.steps(columns=["reward", "agent_reward"]):
        # A row of a game that lacks the agent's reward was not the agent's. A row of values repeats its `reward`.
        others = rows["reward"].to_numpy() if end.raw_frames is None else 0.0
        given = rows["agent_reward"]
        for reward in np.where(given.is_valid().to_numpy(), given.to_numpy(), others).tolist():
            total += reward  # in the recorder's order
    return first_difference("end.agent_return", end.agent_return, total)


def _global_step_difference(end: EpisodeEnded) -> Difference | None:
    """Check that an untied end counts at least its episode's steps, as every step of values counted before ties."""
    if end.tie is None and end.raw_frames is None and end.global_step is not None and end.global_step < end.steps:
        return Difference("end.global_step", str(end.global_step), f"at least {end.steps}")
    return None


def _final_difference(end: EpisodeEnded) -> Difference | None:
    """Find a last observation in a column that this kind of episode does not use, and that no replay compares."""
    if end.final_observation_missing is not None and end.tie is None:  # only a vector's recording may lack one
        return first_difference("final_observation_missing", end.final_observation_missing, None)
    if end.raw_frames is not None:
        return first_difference("final_observation_json", end.final_json, None)
    if end.final_vector is not None and end.final_observation_json is not None:
        return first_difference("final_observation_json", end.final_observation_json, end.final_json)
    return first_difference("final_observation", end.final_observation, None)
