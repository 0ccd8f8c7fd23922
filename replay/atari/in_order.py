"""Playing a copy of ALE's own vector environment, whose every episode starts from wherever the last one stopped."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, cast

from cachetools import LRUCache
from msgspec.structs import replace

from observerbench.recorder.adapters.ale_options import reset_steps
from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.probe import rgb_digest
from observerbench.recorder.atari.sticky import advanced
from observerbench.recorder.runs.attachments import earlier_episodes, ordinal_of, unstepped_resets
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.reset_frames import surplus_noops
from observerbench.replay.comparers.console import AleVectorComparer, AleVectorRow
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.loop import StepCommand, replay_all
from observerbench.replay.simulators.console.agent import AgentSimulator
from observerbench.replay.simulators.console.simulator import ConsoleSimulator, StepRow, step_rows
from observerbench.replay.verdict import MATCH, Verdict, diverged_at, first_difference
from observerbench.schemas.atari import Draws, Origin, Setup
from observerbench.schemas.environment import AgentView
from observerbench.schemas.errors import CannotVerifyError
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import AtariStart, EpisodeReplayed, StepReplayed
from observerbench.schemas.values import decode

_STARTS_KEPT = 256


class Replayed(NamedTuple):
    """What playing one episode found. `facts` are for its log, and only a match has them."""

    verdict: Verdict
    start: AtariStart
    facts: list[Event]


def replay_in_order(
    last: EpisodeLog, first: EpisodeLog, *, cached: bool = True
) -> Iterator[tuple[EpisodeLog, Replayed]]:
    """Play the episodes up to `last`, from the nearest start that is known at or before `first`."""
    episodes = [*earlier_episodes(last), last]
    begin = [episode.id for episode in episodes].index(first.id)
    while (start := _known_start(episodes[begin], cached)) is None:
        begin -= 1
        _check_follows(episodes[begin] if begin >= 0 else None, episodes[begin + 1])
    for episode, following in zip(episodes[begin:], [*episodes[begin + 1 :], None], strict=True):
        replayed, console = _play(episode, start)
        yield episode, replayed
        if following is None:
            break
        if (start := _known_start(following, cached and replayed.verdict.outcome != "match")) is None:
            _check_follows(episode, following)
            start = _after_unstepped(following, _continued(console))


def start_of(episode: EpisodeLog) -> AtariStart:
    """Return a start that the episode replays from alone: as its first replay logged it, or as a new one finds."""
    if (logged := _logged_start(episode)) is not None:
        return logged
    known: LRUCache[str, AtariStart] = episode.log.memo.setdefault(EpisodeReplayed, LRUCache(_STARTS_KEPT))
    if episode.id not in known:
        ((_, replayed),) = deque(replay_in_order(episode, episode), 1)
        if replayed.verdict.outcome != "match":
            raise diverged_at(episode.id, replayed.verdict.step)
        known[episode.id] = replayed.start
    return known[episode.id]


def _logged_start(episode: EpisodeLog) -> AtariStart | None:
    """Return the start that its first replay logged, if that can still be used."""
    logged = next(episode.log.events(EpisodeReplayed, episode.id), None)
    if logged is None or logged.start.origin.ale_version != ale_version() or _was_replayed_with_surplus(episode):
        return None
    return logged.start


def _was_replayed_with_surplus(episode: EpisodeLog) -> bool:
    """Return whether an older release played surplus no-ops, and matched because the screen stood still."""
    if not surplus_noops(episode.atari):
        return False
    logged = next(episode.log.events(EpisodeReplayed, episode.id), None)
    return logged is not None and logged.start.reset_game_frames is None


def _known_start(episode: EpisodeLog, cached: bool) -> AtariStart | None:
    setup = cast(AtariStart, episode.atari).setup
    seeds = [*(call.seed for call in unstepped_resets(episode)), episode.start.seed]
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
    """Return the start of a game that has just been loaded. Its RAM and its digest are not known yet."""
    origin = Origin(ale_version(), seed=0, own_draws=True)
    return AtariStart(setup, origin, reset_frames=0, draws=Draws(seed=seed), ram=b"", rgb_digest=0)


def _continued(console: Console) -> AtariStart:
    """Return the start that a reset of this console gives."""
    origin = Origin(ale_version(), before_reset=console.emulator.ale.cloneState().serialize(), own_draws=True)
    draws = advanced(console.sticky.draws) if console.setup.sticky else Draws(seed=0)
    return AtariStart(console.setup, origin, reset_frames=0, draws=draws, ram=b"", rgb_digest=0)


def _after_unstepped(episode: EpisodeLog, start: AtariStart) -> AtariStart:
    """Play the resets before the episode that no step followed, and return the start that they lead to."""
    for call in unstepped_resets(episode):
        simulator = ConsoleSimulator(episode.id)
        emulator = simulator.reset(start if call.seed is None else _loaded(start.setup, call.seed)).emulator
        fires = "FIRE" in emulator.meanings and kind_of(episode).arguments["use_fire_reset"]
        frames = decode(call.options) - emulator.reset_game_frames
        steps = reset_steps(frames, emulator.meanings.index("FIRE") if fires else None, emulator.noop)
        replay_all(simulator, [StepCommand(StepRow(action, hold)) for action, hold in steps])
        start = _continued(simulator.console)
    return start if episode.start.seed is None else _loaded(start.setup, episode.start.seed)


def _play(episode: EpisodeLog, start: AtariStart) -> tuple[Replayed, Console]:
    described = kind_of(episode).environment
    simulator = AgentSimulator(episode.id, cast(AgentView, described.agent))
    console = simulator.reset(start)
    if console.setup.sticky and console.emulator.reset_draws:
        raise CannotVerifyError(
            f"{described.game} draws sticky actions as it resets, which cannot be followed in ALE's vector environment."
        )
    start = replace(
        start, ram=console.ram, rgb_digest=rgb_digest(console.rgb), reset_game_frames=console.emulator.reset_game_frames
    )
    logged = {row.step: row for row in episode.log.events(StepReplayed, episode.id)}
    comparer = AleVectorComparer(kind_of(episode), {} if _was_replayed_with_surplus(episode) else logged)
    replay_all(simulator, _recorded_steps(episode), comparer)
    total = sum(step.reward for step in comparer.steps)
    facts: list[Event] = []
    if logged:
        difference = first_difference("total_reward", episode.totals.total_reward, float(total))
        comparer.note(len(comparer.steps), "end", difference)
    elif comparer.first is MATCH and episode.end_reason is not None:
        facts = [*comparer.steps, EpisodeReplayed(episode.id, total, start)]
    return Replayed(comparer.first, start, facts), console


def _recorded_steps(episode: EpisodeLog) -> Iterator[StepCommand]:
    shown = ("executed_actions", "terminated", "truncated")
    for rows in episode.steps(columns=[*StepRow._fields, *shown]):
        for recorded in map(AleVectorRow, step_rows(rows), *(rows[name].to_pylist() for name in shown)):
            yield StepCommand(recorded.row, recorded)
