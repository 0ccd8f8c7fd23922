"""The rules of ALE's own vector environment, from the arguments that it was made with."""

import inspect
import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from observerbench.recorder.adapters.atari_wrappers import NotRegenerable, Stage
from observerbench.recorder.atari.emulator import ale_py, borrow_emulator, rom_sha256
from observerbench.schemas.atari import MAX_FRAMESKIP, Cartridge, Setup
from observerbench.schemas.environment import AgentRules, AgentView

ALE_VECTOR = "ale_py.vector_env:AtariVectorEnv"

# Pixels are dropped only under these options. tests/recorder/test_ale_vector.py replays each of them.
_ANY_VALUE = {
    *("game", "num_envs", "vectorization_mode", "batch_size", "num_threads", "thread_affinity_offset"),
    *("autoreset_mode", "full_action_space", "continuous", "continuous_action_threshold", "grayscale", "stack_num"),
    *("maxpool", "episodic_life", "life_loss_info", "reward_clipping", "use_fire_reset"),
}
_BOUNDS = {
    "repeat_action_probability": (0, 1),
    "frameskip": (1, MAX_FRAMESKIP),
    "max_num_frames_per_episode": (1, 2**31 - 1),
    # If a game ends during the no-ops, ALE resets it again and does not say so. None ends this early.
    "noop_max": (0, 300),
    # To enlarge a screen OpenCV uses another algorithm, which ALE's built-in copy need not share with ours.
    "img_height": (1, 210),
    "img_width": (1, 160),
}


class ResetEffects(NamedTuple):
    """What a game's `reset_game` does by itself: the `frames` that it counts, and whether it `draws` sticky actions."""

    frames: int
    draws: bool


@cache
def game_reset(cartridge: Cartridge) -> ResetEffects:
    """Measure the game's reset on an emulator of our own, because the vector environment shows none."""
    emulator = borrow_emulator(cartridge)
    emulator.release()
    return ResetEffects(emulator.reset_game_frames, emulator.reset_draws)


def ale_rules(kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], Setup, AgentView]:
    """Return all of its arguments, its game, and how it makes the agent's observation.

    Raises NotRegenerable unless a replay is known to give those observations back.
    """
    parameters = inspect.signature(ale_py().AtariVectorEnv).parameters
    given: dict[str, Any] = {name: parameter.default for name, parameter in parameters.items()}
    given |= {"num_envs": 1, **kwargs}
    given["autoreset_mode"] = getattr(given["autoreset_mode"], "value", given["autoreset_mode"])
    _check_options(given)
    # It counts its frame limit itself, from after the no-ops.
    cartridge = Cartridge(
        given["game"], rom_sha256(given["game"]) or "", full_action_space=given["full_action_space"], frame_limit=0
    )
    setup = Setup(cartridge, 1, float(np.float32(given["repeat_action_probability"])), wrapped=True, count_lives=True)
    if setup.sticky and game_reset(cartridge).draws:
        raise NotRegenerable("the game draws sticky actions as it resets")
    stages: tuple[Stage, ...] = (
        ("resize", {"width": given["img_width"], "height": given["img_height"]}),
        ("stack", {"size": given["stack_num"], "padding": "zero"}),
    )
    screen: Any = "grayscale" if given["grayscale"] else "rgb"
    rules = AgentRules(
        ends_with_a_life=bool(given["episodic_life"]),
        own_limit=int(given["max_num_frames_per_episode"]),
        counts_from_first_decision=True,
        reward_bounds=(-1.0, 1.0) if given["reward_clipping"] else (-math.inf, math.inf),
    )
    view = AgentView(screen, given["frameskip"], "gymnasium", given["maxpool"], ("life", "limit"), stages=stages)
    return given, setup, replace(view, rules=rules)


def _check_options(given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if name in _BOUNDS:
            low, high = _BOUNDS[name]
            if not low <= value <= high:
                raise NotRegenerable(f"its {name} is {value}, and a replay follows only {low} to {high}")
        elif name not in _ANY_VALUE:
            raise NotRegenerable(f"this ale-py has the option {name}, which a replay does not know")
    if given["continuous"]:
        raise NotRegenerable("a replay cannot follow continuous actions")
    if given["life_loss_info"] and not given["episodic_life"]:  # with episodic_life it changes nothing
        raise NotRegenerable("a replay cannot follow life_loss_info")


def reset_steps(frames: int, fire: int | None, noop: int) -> list[tuple[int, int]]:
    """Split the `frames` played after `reset_game` into (action, frames): `fire` if the game has it, then no-ops."""
    pressed = [] if fire is None else [(fire, 1)]
    return pressed + [(noop, min(MAX_FRAMESKIP, frames - done)) for done in range(len(pressed), frames, MAX_FRAMESKIP)]
