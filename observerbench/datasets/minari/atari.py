"""An episode of a stock Atari environment, re-executed on the console into a full recording."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from msgspec.structs import replace

from observerbench.datasets.foreign.episode import ForeignEpisode, Step, leaves
from observerbench.datasets.foreign.equality import compare, diverged
from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.probe import checkpoint_follows
from observerbench.recorder.atari.starts import describe_start, from_reset
from observerbench.recorder.atari.stock import stock_setup
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.policy import checked_action
from observerbench.recorder.runs.extras import ExtraValue, extra_events, extra_value
from observerbench.recorder.runs.writer import RunWriter
from observerbench.replay.gray import luminance
from observerbench.schemas.atari import Origin, Setup
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import EpisodeStarted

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
    """On our console, an episode gets a digest of every frame and, in a game with a profile, its objects."""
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
    console, played = from_reset(setup, origin), []
    stored = next(steps)
    compare(-1, stored, made := Step(_shown(console, shown), None), last=False)
    episode = run.start_episode(replace(started, atari=describe_start(console, origin, 0)))
    position, infos = episode.position, SourceInfos(stored.info)
    for number, stored in enumerate(steps):
        try:
            action = checked_action(stored.action, console.action_count)
        except InputError:
            raise diverged(number, f"the game has no action {stored.action}") from None
        if console.over:
            raise diverged(number, "the game is already over")
        step = console.play(action, setup.hold, started.episode_id, position)
        assert step.reward is not None
        made = Step(_shown(console, shown), None, action, step.reward, step.terminated, step.truncated)
        compare(number, stored, made, last=number + 1 == source.length)
        checkpoint = console.probe.checkpoint_after(step, console.tracker) if checkpoint_follows(step) else None
        extras = extra_events(started.episode_id, number, infos.as_extras(stored.info))
        played.append((step, checkpoint, extras + stored.extra_events(started.episode_id, number)))
        position += 1 + (checkpoint is not None)
    for events in played:
        episode.step(*events)
    episode.end(made.ending, final_observation=console.tracker)
    return infos


def _shown(console: Console, kind: str) -> Any:
    if kind == "ram":
        return np.frombuffer(console.ram, np.uint8)
    if kind == "rgb":
        return console.rgb
    # In some games ALE's gray is not the luminance of its colours.
    return console.emulator.ale.getScreenGrayscale() if console.kept_rgb is None else luminance(console.kept_rgb)
