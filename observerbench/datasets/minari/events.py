"""A Minari episode as events: re-executed and compared with its source, or else copied from it."""

from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
from msgspec.structs import replace

from observerbench.datasets.minari.equality import alike, decoded
from observerbench.datasets.minari.source import SourceEpisode, Step
from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.probe import checkpoint_follows
from observerbench.recorder.atari.starts import describe_start, from_reset
from observerbench.recorder.policy import checked_action
from observerbench.recorder.runs.value_episode import ValueWriter
from observerbench.recorder.runs.value_rows import Storer
from observerbench.recorder.runs.writer import RunWriter
from observerbench.replay.gray import luminance
from observerbench.schemas.atari import Origin, Setup
from observerbench.schemas.errors import DivergedError, InputError
from observerbench.schemas.events.episodes import (
    EndReason,
    EpisodeStarted,
    episode_id_of,
    split_of,
)
from observerbench.schemas.values import encode


def episode_start(run_id: str, game: str, source: SourceEpisode) -> EpisodeStarted:
    """Without its `atari` or `env`."""
    split = "train" if source.seed is None else split_of(source.seed)
    return EpisodeStarted(episode_id_of(run_id, source.number), 0, run_id, source.number, game, source.seed, split)


def write_atari(run: RunWriter, started: EpisodeStarted, source: SourceEpisode, setup: Setup, shown: str) -> None:
    """`shown` is the environment's `obs_type`. Nothing is written unless the whole episode reproduces.

    Without stickiness the seed changes nothing, so none is needed.
    """
    origin, steps = Origin(ale_version(), source.seed), source.steps()
    console, played = from_reset(setup, origin), []
    stored = next(steps)
    _compare("the reset", stored, stored._replace(observation=_shown(console, shown)))
    episode = run.start_episode(replace(started, atari=describe_start(console, origin, 0)))
    position = episode.position
    reason: EndReason = "abandoned"
    for stored in steps:
        try:
            action = checked_action(stored.action, console.action_count)
        except InputError:
            raise DivergedError(f"at step {console.steps}, the game has no action {stored.action}") from None
        if console.over:
            raise DivergedError(f"at step {console.steps}, the game is already over")
        step = console.play(action, setup.hold, started.episode_id, position)
        made = Step(action, _shown(console, shown), step.reward, step.terminated, step.truncated, None, stored.last)
        _compare(f"step {step.step}", stored, made)
        checkpoint = console.probe.checkpoint_after(step, console.tracker) if checkpoint_follows(step) else None
        played.append((step, checkpoint))
        position, reason = position + 1 + (checkpoint is not None), _ending(made)
    for events in played:
        episode.step(*events)
    episode.end(reason, final_observation=console.tracker)


def replayed_steps(source: SourceEpisode, env: gymnasium.Env[Any, Any]) -> Iterator[Step]:
    """What the environment itself returns, which has the types and infos that Minari drops."""
    for number, stored in enumerate(source.steps(), -1):
        where = "the reset" if number < 0 else f"step {number}"
        try:
            if number < 0:
                observation, info = env.reset(seed=source.seed, options=source.stored.options or None)
                made = stored._replace(observation=observation, info=info)
            else:
                observation, reward, terminated, truncated, info = env.step(decoded(stored.action))
                made = Step(stored.action, observation, float(reward), terminated, truncated, info, stored.last)
        except Exception as error:
            raise DivergedError(f"at {where}, the environment raised {type(error).__name__}: {error}") from None
        _compare(where, stored, made)
        yield made


def write_values(run: RunWriter, started: EpisodeStarted, source: SourceEpisode, steps: Iterable[Step]) -> None:
    values, step = ValueWriter(run, Storer()), next(steps := iter(steps))
    options = encode(source.stored.options or None, "the reset options")
    values.begin(replace(started, env=values.reset(decoded(step.observation), step.info, options)))
    for step in steps:
        values.act(decoded(step.action))
        values.step((decoded(step.observation), step.reward, step.terminated, step.truncated, step.info))
    values.end(_ending(step))


def _shown(console: Console, kind: str) -> Any:
    if kind == "ram":
        return list(console.ram)
    return console.rgb if kind == "rgb" else luminance(console.rgb)


def _ending(step: Step) -> EndReason:
    return "terminated" if step.terminated else "truncated" if step.truncated else "abandoned"


def _compare(where: str, stored: Step, made: Step) -> None:
    cut_short = stored.last and stored.truncated  # Minari marks the last step so, whoever stopped the episode
    for name in ("reward", "terminated") if cut_short else ("reward", "terminated", "truncated"):
        if not alike(found := getattr(stored, name), expected := getattr(made, name)):
            raise DivergedError(f"at {where}, the source has {name} {found}, and re-execution gives {expected}")
    if not alike(stored.observation, made.observation):
        raise DivergedError(f"at {where}, re-execution gives another observation than the source has")
