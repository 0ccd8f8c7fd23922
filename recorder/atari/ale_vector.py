"""The rules of ALE's own vector environment, from the arguments that it was made with."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from observerbench.recorder.atari.emulator import ale_py, rom_sha256
from observerbench.recorder.atari.preprocessing import NotRegenerable, Stage
from observerbench.schemas.atari import MAX_FRAMESKIP, Cartridge, Setup
from observerbench.schemas.environment import AgentView


def ale_rules(kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], Setup, AgentView]:
    """All of its arguments, its game, and how it makes the agent's observation."""
    parameters = inspect.signature(ale_py().AtariVectorEnv).parameters
    given: dict[str, Any] = {name: parameter.default for name, parameter in parameters.items()}
    given |= {"num_envs": 1, **kwargs}
    given["autoreset_mode"] = getattr(given["autoreset_mode"], "value", given["autoreset_mode"])
    if odd := [name for name in ("continuous", "life_loss_info") if given[name]]:
        raise NotRegenerable(f"a replay cannot follow its argument {odd[0]}")
    # It counts its frame limit itself, from after the no-ops.
    cartridge = Cartridge(
        given["game"], rom_sha256(given["game"]) or "", full_action_space=given["full_action_space"], frame_limit=0
    )
    setup = Setup(cartridge, 1, float(np.float32(given["repeat_action_probability"])), wrapped=True, count_lives=True)
    stages: tuple[Stage, ...] = (
        ("resize", {"width": given["img_width"], "height": given["img_height"]}),
        ("stack", {"size": given["stack_num"], "padding": "zero"}),
    )
    screen: Any = "grayscale" if given["grayscale"] else "rgb"
    return (
        given,
        setup,
        AgentView(screen, given["frameskip"], "gymnasium", given["maxpool"], ("life", "limit"), stages=stages),
    )


def reset_steps(frames: int, fire: int | None, noop: int) -> list[tuple[int, int]]:
    """The action and the frames of each step that it takes by itself: `fire` if the game has it, and then no-ops."""
    pressed = [] if fire is None else [(fire, 1)]
    return pressed + [(noop, min(MAX_FRAMESKIP, frames - done)) for done in range(len(pressed), frames, MAX_FRAMESKIP)]
