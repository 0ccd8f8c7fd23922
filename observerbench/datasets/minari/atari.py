"""An episode of a stock Atari environment, re-executed on the console into a full recording."""

from collections.abc import Iterator, Mapping
from itertools import tee
from typing import Any

import gymnasium
import numpy as np
from msgspec.structs import replace

from observerbench.datasets.foreign.episode import ForeignEpisode, Step, leaves
from observerbench.datasets.foreign.equality import LenientComparer, diverged
from observerbench.recorder.adapters.ale_env import stock_setup
from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.probe import checkpoint_follows
from observerbench.recorder.atari.starts import describe_start
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.policy import checked_action
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import as_one_row, extra_value
from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.steps import ONLY_COPY, AtariRow, StepBatch
from observerbench.replay.atari.screens import screen_of
from observerbench.replay.loop import ResetCommand, StepCommand, replay, replay_all
from observerbench.replay.simulators.console.simulator import ConsoleSimulator, StepRow
from observerbench.schemas.atari import Draws, Origin, Setup
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.batches import ExtraValue
from observerbench.schemas.events.episodes import AtariStart, AtariStep, EpisodeStarted

# A replay gives ALE's own infos again, and `hold_frames` is our export's copy of a column of the steps.
_REPLAYED_INFOS = {"lives", "episode_frame_number", "frame_number", "seeds", "hold_frames"}


class SourceInfos:
    """Keeps a source's own infos as extras, because a full Atari recording has no infos.

    `kept` are the keys that became extras, and `left_out` those that only the reset had or that no extra can hold.
    """

    def __init__(self, of_reset: Mapping[str, Any]) -> None:
        self.kept: set[str] = set()
        self._of_reset = of_reset.keys() - _REPLAYED_INFOS
        self._refused: set[str] = set()

    @property
    def left_out(self) -> set[str]:
        return (self._of_reset - self.kept) | self._refused

    def as_extras(self, info: Mapping[str, Any]) -> dict[str, ExtraValue]:
        """Return one step's info as extras named `info/KEY`, with a further `/` for each level of nesting."""
        extras = {}
        for keys, value in leaves({key: value for key, value in info.items() if key not in _REPLAYED_INFOS}):
            name = "/".join(("info", *keys))
            try:
                extras[name] = extra_value(name, value)
                self.kept.add(keys[0])
            except InputError:
                self._refused.add(keys[0])
        return extras


def full_setup(env: gymnasium.Env[Any, Any]) -> Setup | None:
    """Return the setup for our console, which gives a digest of every frame and, in a game with a profile, objects."""
    if (setup := stock_setup(env)) is None:
        return None
    game = setup.cartridge
    profiled = game.game in PROFILES and not (game.mode or game.difficulty or game.full_action_space)
    return replace(setup, wrapped=False, objects="ram" if profiled else None)


def write_atari(
    run: RunWriter, started: EpisodeStarted, source: ForeignEpisode, setup: Setup, shown: str
) -> SourceInfos:
    """Replay the episode and write it, or write nothing unless all of it reproduces.

    `shown` is the environment's `obs_type`.
    """
    origin, steps = Origin(ale_version(), source.seed), source.steps()
    simulator, of_reset = ConsoleSimulator(started.episode_id), next(steps)
    infos, played = SourceInfos(of_reset.info), []

    def as_step(stored: Step, result: Console | AtariStep) -> Step:
        seen = _shown(simulator.console, shown)
        if isinstance(result, Console):
            return Step(seen, None)
        return Step(seen, None, result.requested_action, result.reward, result.terminated, result.truncated)

    comparer = LenientComparer(source.length, as_step)
    fresh = AtariStart(setup, origin, reset_frames=0, draws=Draws(), ram=b"", rgb_digest=0)
    replay_all(simulator, [ResetCommand(fresh, recorded=of_reset)], comparer)
    console, ending = simulator.console, of_reset.ending
    started, (to_play, to_keep) = replace(started, atari=describe_start(console, origin, 0)), tee(steps)
    for step, stored in zip(replay(simulator, _commands(console, to_play), comparer), to_keep, strict=True):
        checkpoint = console.probe.checkpoint_after(step, console.tracker) if checkpoint_follows(step) else None
        extras = as_one_row(infos.as_extras(stored.info) | stored.extra_values())
        played.append(StepBatch(ONLY_COPY, extras=extras, atari=[AtariRow(step, checkpoint)]))
        ending = Step(None, None, terminated=step.terminated, truncated=step.truncated).ending
    if comparer.rounding is not None:
        raise comparer.rounding
    recorder = Recorder(run, started.run_id)
    recorder.open(started)
    for batch in played:
        recorder.step(batch)
    recorder.end(ending, final_observation=console.tracker)
    return infos


def _commands(console: Console, steps: Iterator[Step]) -> Iterator[StepCommand]:
    for number, stored in enumerate(steps):
        try:
            action = checked_action(stored.action, console.action_count)
        except InputError:
            raise diverged(number, f"the game has no action {stored.action}") from None
        if console.over:
            raise diverged(number, "the game is already over")
        yield StepCommand(StepRow(action, console.setup.hold), recorded=stored)


def _shown(console: Console, kind: str) -> Any:
    return np.frombuffer(console.ram, np.uint8) if kind == "ram" else screen_of(console, kind)
