"""Choosing how to record an environment: as a compact log wherever a replay can give back the game."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import gymnasium
from msgspec.structs import replace

from observerbench.recorder.adapters.ale_env import atari_core, core_setup, observation_type
from observerbench.recorder.adapters.ale_options import ALE_VECTOR, ale_rules
from observerbench.recorder.adapters.atari_wrappers import NotRegenerable, Stage, agent_view, known_name
from observerbench.recorder.adapters.description import (
    describe_environment,
    describe_spec,
    entry_point_of,
    is_passive_layer,
    layers_of,
    library_versions,
    render_fps_of,
    with_unwrapped,
)
from observerbench.recorder.adapters.env_state import StateReader
from observerbench.recorder.adapters.vector_api import VectorAdapter
from observerbench.recorder.spaces import describe_space
from observerbench.schemas.atari import Setup
from observerbench.schemas.environment import AgentView, Environment, Unwrapped, Vector
from observerbench.schemas.wrappers import PASSIVE_VECTOR_WRAPPERS

_VECTOR_REWARD_WRAPPERS = {"NormalizeReward", "ClipReward", "TransformReward", "VectorizeTransformReward"}


class RecordingPlan(NamedTuple):
    """How each copy is recorded. `advice` says how Atari that is stored as values could have the compact log."""

    descriptions: list[Environment]
    advice: str | None = None


class Obstacle(NamedTuple):
    """Why a replay could not give an Atari environment's frames back, and what its user could do about that."""

    reason: str
    remedy: str


def plan_copy(env: gymnasium.Env[Any, Any]) -> RecordingPlan:
    """Plan for a single environment, alone or as one copy of a vector."""
    described, layers = with_unwrapped(describe_environment(env), env), layers_of(env)
    if atari_core(env) is None:
        return RecordingPlan([described])
    if (setup := core_setup(env)) is None:
        reason = "its frame skip is random, or it has continuous actions, sound or altered settings"
        return RecordingPlan([described], _advice(described, reason, "use the stock game with a fixed frameskip"))
    unknown = tuple(
        type(layer).__name__ for layer in layers if known_name(layer) is None and not is_passive_layer(layer)
    )
    try:
        view = agent_view(layers, observation_type(env))
    except NotRegenerable:
        view = AgentView(cast(Any, observation_type(env)), stored=True)
    return RecordingPlan([replace(described, atari=setup, agent=replace(view, unknown=unknown))])


def plan_vector(adapter: VectorAdapter, plans: Sequence[RecordingPlan]) -> RecordingPlan:
    """Plan for a vector environment, given the `plans` of its copies if it has any."""
    if adapter.kind == "outside":
        return RecordingPlan([_as_values(adapter, _describe_from_outside(adapter), "outside")] * adapter.size)
    if not plans:
        return RecordingPlan([_as_values(adapter, _describe_whole(adapter), "whole")] * adapter.size)
    copies, advice = [plan.descriptions[0] for plan in plans], next(filter(None, (plan.advice for plan in plans)), None)
    if all(described.agent for described in copies):
        return RecordingPlan(_as_games(adapter, copies))
    # `DummyVecEnv` narrows rewards to 32 bits, so a copy's own are listened for there too.
    own = any(described.own_reward for described in copies) or (adapter.kind == "sb3" and adapter.copies is not None)
    return RecordingPlan(
        [_as_values(adapter, replace(described, own_reward=own), adapter.kind) for described in copies], advice
    )


def plan_ale_vector(adapter: VectorAdapter, obstacle_of: Callable[[Setup], Obstacle | None]) -> RecordingPlan:
    """Plan for ALE's own vector environment. `obstacle_of` judges the way in which it is being used."""
    described = _describe_whole(adapter)
    try:
        if described.obstacle is not None or entry_point_of(type(adapter.base)) != ALE_VECTOR:
            raise NotRegenerable("it is not ALE's own class, or does not tell the arguments that it was made with")
        _vector_stages(adapter.wrappers)
    except NotRegenerable as reason:
        way = 'make it with gymnasium.make_vec("ALE/Breakout-v5", ...), under no other preprocessing'
        return _plan_ale_values(adapter, described, Obstacle(str(reason), way))
    try:
        arguments, setup, view = ale_rules(described.kwargs)
    except NotRegenerable as reason:
        way = 'change that, or use vectorization_mode="sync"'
        return _plan_ale_values(adapter, described, Obstacle(str(reason), way))
    if (obstacle := obstacle_of(setup)) is not None:
        return _plan_ale_values(adapter, described, obstacle)
    vector = _as_values(adapter, described, "whole").vector if adapter.wrappers else None
    return RecordingPlan([replace(described, kwargs=arguments, atari=setup, agent=view, vector=vector)] * adapter.size)


def _as_games(adapter: VectorAdapter, copies: Sequence[Environment]) -> list[Environment]:
    """Describe Atari copies. If the agent's observations of one must be stored, those of all are."""
    views = [cast(AgentView, one.agent) for one in copies]
    if not any(view.stored for view in views):
        with suppress(NotRegenerable):
            stages = _vector_stages(adapter.wrappers)
            pairs = zip(copies, views, strict=True)
            return [replace(one, agent=replace(view, vector_stages=stages)) for one, view in pairs]
    unknown = tuple(type(layer).__name__ for layer in adapter.wrappers if _known_vector_name(layer) is None)
    return [
        replace(
            _as_values(adapter, one, adapter.kind),
            atari=one.atari,
            agent=AgentView(view.screen, stored=True, unknown=view.unknown + unknown),
        )
        for one, view in zip(copies, views, strict=True)
    ]


def _plan_ale_values(adapter: VectorAdapter, described: Environment, obstacle: Obstacle) -> RecordingPlan:
    return RecordingPlan(
        [_as_values(adapter, described, "whole")] * adapter.size, _advice(described, obstacle.reason, obstacle.remedy)
    )


def _describe_whole(adapter: VectorAdapter) -> Environment:
    base = adapter.base
    described = describe_spec(getattr(base, "spec", None), adapter.spaces(base), type(base).__name__)
    unwrapped = Unwrapped(
        described.observation_space, described.action_space, described.obstacle, state=StateReader(base).numbers()
    )
    return replace(
        described,
        libraries=library_versions(type(base).__module__),
        unwrapped=unwrapped,
        render_fps=render_fps_of(base),
    )


def _describe_from_outside(adapter: VectorAdapter) -> Environment:
    base = adapter.base
    name = getattr(vars(base).get("spec"), "id", None) or getattr(base, "metadata", {}).get("name")
    observation, action = (describe_space(space, "a space") for space in adapter.spaces(base))
    obstacle = f"the environments inside {type(base).__name__} cannot be reached, and it was recorded from the outside"
    return Environment(
        str(name or type(base).__name__),
        observation,
        action,
        obstacle=obstacle,
        copied=True,
        unwrapped=Unwrapped(observation, action),
        render_fps=render_fps_of(base),
    )


def _as_values(adapter: VectorAdapter, described: Environment, kind: Any) -> Environment:
    observation, action = (describe_space(space, "a space") for space in adapter.spaces(adapter.envs))
    beneath = describe_space(adapter.spaces(adapter.base).observation, "a space") if adapter.wrappers else None
    vector = Vector(
        kind, adapter.autoreset.value, adapter.size, tuple(type(one).__name__ for one in adapter.wrappers), beneath
    )
    unwrapped = replace(
        cast(Unwrapped, described.unwrapped), vector_wrappers=changing_vector_wrappers(adapter.wrappers)
    )
    described = replace(described, observation_space=observation, action_space=action, atari=None, agent=None)
    return replace(described, vector=vector, unwrapped=unwrapped)


def changing_vector_wrappers(wrappers: Sequence[Any]) -> tuple[str, ...]:
    """Name the vector wrappers that may change an observation, an action or a reward."""
    return tuple(type(one).__name__ for one in wrappers if _known_vector_name(one) not in PASSIVE_VECTOR_WRAPPERS)


def _vector_stages(wrappers: Sequence[Any]) -> tuple[Stage, ...]:
    """Describe what vector wrappers do to frames. They may also change the reward."""
    stages: list[Stage] = []
    for layer in wrappers:
        name = _known_vector_name(layer)
        if name == "VecFrameStack":
            stages.append(
                (
                    "concatenate",
                    {"size": layer.stacked_obs.n_stack, "axis": 0 if layer.stacked_obs.channels_first else -1},
                )
            )
        elif name == "VecTransposeImage":
            if not layer.skip:
                stages.append(("transpose", {}))
        elif name not in PASSIVE_VECTOR_WRAPPERS and not _changes_only_rewards(name, layer):
            raise NotRegenerable(f"a replay cannot do the work of {type(layer).__name__} again")
    return tuple(stages)


def _known_vector_name(layer: Any) -> str | None:
    """Return the class name of a vector wrapper, if it is one of Gymnasium's or SB3's own."""
    known = type(layer).__module__.startswith(("gymnasium.wrappers.", "stable_baselines3."))
    return type(layer).__name__ if known else None


def _changes_only_rewards(name: str | None, layer: Any) -> bool:
    own = (
        type(layer).step is gymnasium.vector.VectorRewardWrapper.step
        and type(layer).reset is gymnasium.vector.VectorWrapper.reset
    )
    return own or name in _VECTOR_REWARD_WRAPPERS or (name == "VecNormalize" and not layer.norm_obs)


def _advice(described: Environment, reason: object, way: str) -> str:
    return (
        f"{described.name} is recorded as values, because {reason}. An episode is then the agent's own, and has no "
        f"executed actions. For a compact log of whole games, {way}."
    )
