"""The stock ALE environment that Atari episodes could have come from, and its spaces."""

from collections.abc import Sequence
from dataclasses import replace

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from msgspec import structs

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_py, rom_sha256
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import Spaces
from observerbench.replay.arrays.views import ENV
from observerbench.replay.atari.objects import SHAPE
from observerbench.replay.atari.own_steps import own_steps
from observerbench.replay.atari.seek import atari_start
from observerbench.replay.gray import SIDE
from observerbench.schemas.atari import Setup
from observerbench.storage.scan import Integers

_ALL_ACTIONS = 18


class NoEnvironment(Exception):
    """No environment gives the episodes. The message says why."""


def step_holds(episode: EpisodeLog, steps: Integers) -> Integers:
    """Return the frames for which each of these steps held its action. Those of one row share its frames."""
    holds: Integers = np.fromiter(episode.column("hold_frames"), np.int64)[steps] // np.bincount(steps)[steps]
    return holds


def stock_spec(episodes: Sequence[EpisodeLog], kind: str) -> EnvSpec:
    """Return the spec that gives this kind of observation. For `env`, that is the kind that was recorded."""
    shown = own_steps(episodes[0]).screen if kind == ENV else kind
    if kind not in ("rgb", "ram", ENV):
        raise NoEnvironment(f"no stock environment returns {kind} observations")
    setups = {_stock_setup(episode, kind) for episode in episodes}
    if len(setups) > 1:
        raise NoEnvironment("the episodes differ in their game or settings")
    return _atari_spec(setups.pop(), shown)


def atari_spaces(setup: Setup, kind: str) -> Spaces:
    # The installed ROM will do for the number of actions, so that stored data exports whatever recorded it.
    installed = rom_sha256(setup.cartridge.game)
    actions, screen = _ALL_ACTIONS, (0, 0)
    if installed is not None:
        console = Console(structs.replace(setup, cartridge=structs.replace(setup.cartridge, rom_sha256=installed)))
        actions, screen = console.action_count, console.emulator.ale.getScreenDims()
    if kind == "objects":
        return Spaces(spaces.Box(-np.inf, np.inf, SHAPE, np.float64), spaces.Discrete(actions))
    shape = {"rgb": (*screen, 3), "gray84": (SIDE, SIDE), "ram": (128,)}[kind]
    return Spaces(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(actions))


def _stock_setup(episode: EpisodeLog, kind: str) -> Setup:
    steps = own_steps(episode).rows if kind == ENV else np.arange(len(episode))
    start, holds = atari_start(episode), set(step_holds(episode, steps).tolist())
    for fault, found in (
        ("starts from a snapshot", start.snapshot is not None),
        ("comes from ALE's vector environment", start.origin.in_order),
        ("begins with reset no-ops", start.reset_frames),
        ("has holds of varying length", len(holds) > 1),
        ("was recorded with another ROM", start.setup.cartridge.rom_sha256 != rom_sha256(start.setup.cartridge.game)),
    ):
        if found:
            raise NoEnvironment(f"episode {episode.id} {fault}")
    return structs.replace(start.setup, hold=holds.pop(), objects=None, wrapped=False, count_lives=None)


def _atari_spec(setup: Setup, kind: str) -> EnvSpec:
    ale_py()
    cartridge = setup.cartridge
    stock = (spec for spec in gymnasium.registry.values() if spec.namespace == "ALE" and spec.version == 5)
    spec = next((spec for spec in stock if spec.kwargs.get("game") == cartridge.game), None)
    if spec is None:
        raise NoEnvironment(f"ale-py registers no environment for {cartridge.game}")
    arguments = {
        "game": cartridge.game,
        "obs_type": kind,
        "frameskip": setup.hold,
        "repeat_action_probability": setup.sticky,
        "full_action_space": cartridge.full_action_space,
        "max_num_frames_per_episode": cartridge.frame_limit,
        "mode": cartridge.mode,
        "difficulty": cartridge.difficulty,
    }
    return replace(spec, kwargs=arguments, max_episode_steps=setup.time_limit)
