"""Reading ale-py's Gymnasium environment. Its private attributes are touched here and nowhere else."""

import sys
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from msgspec.structs import replace

from observerbench.recorder.atari.emulator import ale_py, rom_sha256
from observerbench.schemas.atari import MAX_FRAMESKIP, Cartridge, Setup


def atari_core(env: gymnasium.Env[Any, Any]) -> Any:
    """Return the ale-py environment at the bottom of `env`, or None."""
    found = "ale_py" in sys.modules and isinstance(env.unwrapped, ale_py().AtariEnv)
    return env.unwrapped if found else None


def observation_type(env: gymnasium.Env[Any, Any]) -> str:
    """Return what the game shows: `rgb`, `grayscale` or `ram`."""
    return str(atari_core(env)._obs_type)


def stock_setup(env: gymnasium.Env[Any, Any], neutral: Callable[[Any], bool] = lambda layer: False) -> Setup | None:
    """Return the rules of a stock Atari environment that has no wrappers but `neutral` ones and time limits."""
    setup, limits = core_setup(env), []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit) and type(env).step is TimeLimit.step:
            limits.append(env._max_episode_steps)
        elif type(env) not in (OrderEnforcing, PassiveEnvChecker) and not neutral(env):
            return None
        env = env.env
    return setup and replace(setup, time_limit=min(limits, default=None))


def core_setup(env: gymnasium.Env[Any, Any]) -> Setup | None:
    """Return the rules of the game under `env`, or None if its inputs alone would not give back what it returns."""
    core = atari_core(env)
    if core is None or (type(core).__module__, type(core).__qualname__) != ("ale_py.env", "AtariEnv"):
        return None
    ale = core.ale
    altered = ale.getInt("frame_skip") != 1 or ale.getBool("color_averaging") or ale.getBool("truncate_on_loss_of_life")
    if altered or core.continuous or core.sound_obs or core._frameskip not in range(MAX_FRAMESKIP + 1):
        return None
    sticky = ale.getFloat("repeat_action_probability")
    return Setup(cartridge_of(core), core._frameskip, sticky, wrapped=True, count_lives=True)


def cartridge_of(core: Any) -> Cartridge:
    """Return the game that an ale-py environment has loaded."""
    ale = core.ale
    return Cartridge(
        game=core._game,
        rom_sha256=rom_sha256(core._game) or "",
        mode=None if core._game_mode is None else int(core._game_mode),
        difficulty=None if core._game_difficulty is None else int(core._game_difficulty),
        full_action_space=list(core._action_set) != list(ale.getMinimalActionSet()),
        frame_limit=ale.getInt("max_num_frames_per_episode"),
    )
