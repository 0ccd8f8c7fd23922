"""Checking what an episode's start and end say of it against its description and its steps."""

import math

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.replayers.base import Replayer
from observerbench.replay.verdict import MATCH, Difference, Verdict, diverged, first_difference
from observerbench.schemas.events.episodes import EpisodeEnded, Totals


def check_end(replayer: Replayer) -> Verdict:
    """Check that the end event agrees with the steps, or a shortened episode could pass for a whole one."""
    episode = replayer.episode
    if (end := episode.end) is None:
        return MATCH
    stated = Totals(end.steps, end.raw_frames, math.nan if end.total_reward is None else end.total_reward)
    found = (
        first_difference("end", stated._asdict(), episode.count_totals()._asdict())
        or _reason_difference(replayer, end)
        or _agent_return_difference(episode, end)
        or _global_step_difference(end)
    )
    return diverged(end.steps, "end", found) if found else MATCH


def _reason_difference(replayer: Replayer, end: EpisodeEnded) -> Difference | None:
    episode = replayer.episode

    def is_set(flag: str) -> bool:
        return bool(episode.log.numbers(episode.step_table, episode.id, flag)[-1][-1])

    if end.reason in ("terminated", "truncated") and not any(map(is_set, replayer.end_flags(end.reason))):
        return first_difference(f"end.{end.reason}", True, False)
    is_planned = end.raw_frames is not None and end.ended_at is None
    if is_planned and end.reason in ("interrupted", "error"):  # `record` can be stopped between a last step and its end
        return None
    flagged = next(filter(is_set, ("terminated", "truncated")), end.reason)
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
    """Before there were ties, every step of values counted, so the count is at least the episode's own."""
    if end.tie is None and end.raw_frames is None and end.global_step is not None and end.global_step < end.steps:
        return Difference("end.global_step", str(end.global_step), f"at least {end.steps}")
    return None
