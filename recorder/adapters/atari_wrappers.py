"""Recognising the wrappers over an Atari game whose work a replay can do again. Any other is never guessed at."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
from msgspec.structs import replace

from observerbench.recorder.adapters.description import is_passive_layer
from observerbench.schemas.environment import AgentRules, AgentView

_SB3 = "stable_baselines3.common.atari_wrappers:"
_KEEPING_FRAMES = {
    *("OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "AtariWrapper"),
    *("ClipReward", "ClipRewardEnv", "NormalizeReward", "TransformReward"),
}
"""The wrappers that change at most the reward. SB3's `AtariWrapper` only holds others, which are judged separately."""
_RESETTING = ("NoopResetEnv", "EpisodicLifeEnv", "FireResetEnv")

Stage = tuple[str, dict[str, Any]]


class NotRegenerable(Exception):
    """Says which wrapper stands in the way."""


def agent_view(layers: Sequence[Any], screen: Any) -> AgentView:
    """Describe what these wrappers, innermost first, make of a game that gives that `screen`."""
    view, limited, resetting = AgentView(screen), False, False
    for layer in layers:
        name = known_name(layer)
        if name == "TimeLimit":
            if "limit" in view.cut_by:
                raise NotRegenerable("it has time limits both under and over AtariPreprocessing")
            limited = True
        elif name in _KEEPING_FRAMES or is_passive_layer(layer) or _only_rewards(layer):
            continue
        elif (name == "StickyActionEnv" or name in _RESETTING) and not view.stages and view.pooling != "gymnasium":
            if name == "StickyActionEnv" and view.pooling != "none":
                raise NotRegenerable("StickyActionEnv is over the frame skip")
            if name == "FireResetEnv":
                view = replace(view, fire=True)
            if name in ("EpisodicLifeEnv", "FireResetEnv"):
                resetting = True
        elif name == "MaxAndSkipEnv" and view == AgentView(screen) and not resetting:
            view = replace(view, pooling="sb3", skip=layer._skip)
        elif name == "AtariPreprocessing" and view == AgentView(screen) and not resetting:
            view = _gymnasium_view(layer, limited)
        else:
            view = replace(view, stages=(*view.stages, *_stages(name, layer)))
    return replace(view, rules=_rules(layers))


def _rules(layers: Sequence[Any]) -> AgentRules:
    """Describe when these wrappers end the agent's episode, and what they make of its rewards."""
    rules, is_over_the_game = AgentRules(reward_bounds=(-math.inf, math.inf)), True
    for layer in layers:
        name = known_name(layer)
        if name == "TimeLimit":
            field = "own_limit" if is_over_the_game else "agent_limit"
            rules = replace(rules, **{field: min(layer._max_episode_steps, getattr(rules, field) or math.inf)})
        elif name == "EpisodicLifeEnv" or (name == "AtariPreprocessing" and layer.terminal_on_life_loss):
            rules = replace(rules, ends_with_a_life=True)
        elif name == "ClipRewardEnv" and rules.reward_bounds == (-math.inf, math.inf):
            rules = replace(rules, reward_bounds=(-1.0, 1.0))  # the sign of a whole number
        elif isinstance(layer, gymnasium.RewardWrapper) or name == "NormalizeReward":
            rules = replace(rules, reward_bounds=None)
        is_over_the_game &= name not in ("AtariPreprocessing", "MaxAndSkipEnv", *_RESETTING)
    return rules


def known_name(layer: Any) -> str | None:
    """Return the layer's class name, if it is one of Gymnasium's own wrappers or of SB3's for Atari."""
    module, name = type(layer).__module__, type(layer).__qualname__
    return name if module.startswith("gymnasium.wrappers.") or f"{module}:" == _SB3 else None


def _only_rewards(layer: Any) -> bool:
    """Return whether a wrapper of the user's own can change nothing but the reward."""
    kind = type(layer)
    return kind.step in (gymnasium.Wrapper.step, gymnasium.RewardWrapper.step) and kind.reset is gymnasium.Wrapper.reset


def _gymnasium_view(layer: Any, limited: bool) -> AgentView:
    width, height = (layer.screen_size,) * 2 if isinstance(layer.screen_size, int) else layer.screen_size
    stages: list[Stage] = [("resize", {"width": width, "height": height})]
    if layer.scale_obs:
        stages.append(("scale", {}))
    if layer.grayscale_obs and layer.grayscale_newaxis:
        stages.append(("new_axis", {}))
    cuts: Any = ("life",) if layer.terminal_on_life_loss else ()
    if limited:
        cuts += ("limit",)
    return AgentView(
        "grayscale" if layer.grayscale_obs else "rgb", layer.frame_skip, "gymnasium", cut_by=cuts, stages=tuple(stages)
    )


def _stages(name: str | None, layer: Any) -> list[Stage]:
    if name == "WarpFrame":
        return [("opencv_gray", {}), ("resize", {"width": layer.width, "height": layer.height}), ("new_axis", {})]
    if name == "ResizeObservation":
        return [("resize", {"width": int(layer.shape[1]), "height": int(layer.shape[0])})]
    if name == "GrayscaleObservation":
        return [("gray", {}), ("new_axis", {})] if layer.keep_dim else [("gray", {})]
    if name == "FrameStackObservation" and layer.padding_type in ("reset", "zero"):
        return [("stack", {"size": int(layer.stack_size), "padding": layer.padding_type})]
    raise NotRegenerable(f"a replay cannot do the work of {type(layer).__name__} again")
