"""Playing a copy of ALE's own vector environment, whose every episode starts from wherever the last one stopped."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import astuple, replace

from observerbench.recorder.atari.ale_vector import reset_steps
from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.probe import rgb_digest
from observerbench.recorder.atari.starts import from_start
from observerbench.recorder.atari.sticky import advanced
from observerbench.recorder.runs.copies import description_of, earlier_episodes, ordinal_of, unstepped_resets
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.reset_frames import surplus_noops
from observerbench.replay.agent.screen import AgentRow, AgentScreen, agent_rows
from observerbench.replay.verdict import MATCH, Verdict, diverged, diverged_at, first_difference
from observerbench.schemas.atari import Draws, Origin, Setup
from observerbench.schemas.environment import AgentView, Environment
from observerbench.schemas.errors import CannotVerifyError
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import AtariStart, EpisodeReplayed, StepReplayed
from observerbench.schemas.values import decode


class Replay(NamedTuple):
    """What playing one episode found. `facts` are for its log, and only a match has them."""

    verdict: Verdict
    start: AtariStart
    facts: list[Event]


def replay_in_order(last: EpisodeLog, first: EpisodeLog, *, cached: bool = True) -> Iterator[tuple[EpisodeLog, Replay]]:
    """From the nearest start that is known at or before `first`, up to `last`."""
    episodes = [*earlier_episodes(last), last]
    begin = [episode.id for episode in episodes].index(first.id)
    while (start := _known_start(episodes[begin], cached)) is None:
        begin -= 1
        _check_follows(episodes[begin] if begin >= 0 else None, episodes[begin + 1])
    for episode, following in zip(episodes[begin:], [*episodes[begin + 1 :], None], strict=True):
        replay, console = _play(episode, start)
        yield episode, replay
        if (
            following is not None
            and (start := _known_start(following, cached and replay.verdict.outcome != "match")) is None
        ):
            _check_follows(episode, following)
            start = _after_unstepped(following, _continued(console))


def start_of(episode: EpisodeLog) -> AtariStart:
    """One that it replays from alone: as its first replay logged it, or else as one finds now."""
    if (logged := _logged_start(episode)) is not None:
        return logged
    known: dict[str, AtariStart] = episode.log.memo.setdefault(EpisodeReplayed, {})
    if episode.id not in known:
        ((_, replay),) = deque(replay_in_order(episode, episode), 1)
        if replay.verdict.outcome != "match":
            raise diverged_at(episode.id, f"step {replay.verdict.step}")
        while len(known) > _STARTS_KEPT:
            del known[next(iter(known))]
        known[episode.id] = replay.start
    return known[episode.id]


_STARTS_KEPT = 256


def _logged_start(episode: EpisodeLog) -> AtariStart | None:
    """Return the start that its first replay logged, if that can still be used."""
    logged = next(episode.log.events(EpisodeReplayed, episode.id), None)
    if logged is None or logged.start.origin.ale_version != ale_version() or _was_replayed_with_surplus(episode):
        return None
    return logged.start


def _was_replayed_with_surplus(episode: EpisodeLog) -> bool:
    """Whether an older release played no-ops that the agent never had, and matched because the screen stood still."""
    if not surplus_noops(episode.atari):
        return False
    logged = next(episode.log.events(EpisodeReplayed, episode.id), None)
    return logged is not None and logged.start.reset_game_frames is None


def _known_start(episode: EpisodeLog, cached: bool) -> AtariStart | None:
    assert episode.atari is not None
    setup, seeds = episode.atari.setup, [*(call.seed for call in unstepped_resets(episode)), episode.start.seed]
    if ordinal_of(episode) == 0 or any(seed is not None for seed in seeds):
        if setup.sticky and all(seed is None for seed in seeds):
            raise CannotVerifyError("ALE's vector environment had sticky actions, and was reset without a seed.")
        return _after_unstepped(episode, _loaded(setup, 0))
    if not cached:
        return None
    found: AtariStart | None = episode.log.memo.get(EpisodeReplayed, {}).get(episode.id)
    return _logged_start(episode) or found


def _check_follows(earlier: EpisodeLog | None, episode: EpisodeLog) -> None:
    if earlier is None or ordinal_of(earlier) + 1 != ordinal_of(episode) or not earlier.complete:
        raise CannotVerifyError(
            "It replays only after the earlier episodes of its copy, which are not all here. Export or import the "
            "whole run."
        )


def _loaded(setup: Setup, seed: int) -> AtariStart:
    return AtariStart(setup, Origin(ale_version(), 0, own_draws=True), 0, Draws(seed=seed), b"", 0)


def _continued(console: Console) -> AtariStart:
    """The start that a reset of this console gives."""
    origin = Origin(ale_version(), before_reset=console.emulator.ale.cloneState().serialize(), own_draws=True)
    return AtariStart(
        console.setup, origin, 0, advanced(console.sticky.draws) if console.setup.sticky else Draws(seed=0), b"", 0
    )


def _after_unstepped(episode: EpisodeLog, start: AtariStart) -> AtariStart:
    for call in unstepped_resets(episode):
        console = from_start(start if call.seed is None else _loaded(start.setup, call.seed))
        meanings = console.emulator.meanings
        fires = "FIRE" in meanings and cast(Environment, description_of(episode)).kwargs["use_fire_reset"]
        frames = decode(call.options) - console.emulator.reset_game_frames
        for action, hold in reset_steps(frames, meanings.index("FIRE") if fires else None, console.emulator.noop):
            console.play(action, hold)
        start = _continued(console)
    return start if episode.start.seed is None else _loaded(start.setup, episode.start.seed)


def _play(episode: EpisodeLog, start: AtariStart) -> tuple[Replay, Console]:
    described, console = cast(Environment, description_of(episode)), from_start(start)
    if console.setup.sticky and console.emulator.reset_draws:
        raise CannotVerifyError(
            f"{described.game} draws sticky actions as it resets, which cannot be followed in ALE's vector environment."
        )
    start = replace(
        start, ram=console.ram, rgb_digest=rgb_digest(console.rgb), reset_game_frames=console.emulator.reset_game_frames
    )
    screen, verdict, steps = AgentScreen(cast(AgentView, described.agent), console), MATCH, []
    logged = {row.step: row for row in episode.log.events(StepReplayed, episode.id)}
    comparable = {} if _was_replayed_with_surplus(episode) else logged
    for rows in episode.steps(columns=[*AgentRow._fields, "executed_actions", "terminated", "truncated"]):
        stored = zip(*(rows[name].to_pylist() for name in ("executed_actions", "terminated", "truncated")), strict=True)
        for row, (executed, *ends) in zip(agent_rows(rows), stored, strict=True):
            step = screen.play(row, episode.id).step
            steps.append(
                found := StepReplayed(episode.id, step.step, step.reward, step.executed_actions, step.sticky_frames)
            )
            reward = float(np.clip(step.reward, -1, 1)) if described.kwargs["reward_clipping"] else step.reward
            for channel, name, recorded, replayed in (
                ("executed_actions", "executed_actions", executed or step.executed_actions, step.executed_actions),
                (
                    "rewards",
                    "agent_reward",
                    row.agent_reward,
                    reward if row.by_agent and described.vector is None else row.agent_reward,
                ),
                ("observation", "reset_digest", row.reset_digest, step.reset_digest),
                ("observation", "agent_digest", row.agent_digest, step.agent_digest),
                ("terminated", "ends", ends, [bool(row.agent_terminated), bool(row.agent_truncated)]),
                ("terminated", "terminated", ends[0] or step.terminated, ends[0]),
                ("rewards", "replayed", astuple(comparable.get(step.step, found)), astuple(found)),
            ):
                if (
                    recorded != replayed
                    and verdict is MATCH
                    and (difference := first_difference(name, recorded, replayed))
                ):
                    verdict = diverged(step.step, channel, difference)
    total = sum(step.reward for step in steps)
    if (
        verdict is MATCH
        and logged
        and (difference := first_difference("total_reward", episode.totals.total_reward, float(total)))
    ):
        verdict = diverged(len(steps), "end", difference)
    new = verdict is MATCH and not logged and episode.end_reason is not None
    return Replay(verdict, start, [*steps, EpisodeReplayed(episode.id, total, start)] if new else []), console
