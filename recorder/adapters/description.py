"""Describing a live environment as data."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.utils import RunningMeanStd
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from observerbench.recorder.adapters.env_state import StateReader
from observerbench.recorder.adapters.hooks import original_type
from observerbench.recorder.adapters.time_limits import time_limits_in
from observerbench.recorder.spaces import Spaces, describe_space
from observerbench.schemas import values
from observerbench.schemas.environment import Environment, TimeLimit, Unwrapped
from observerbench.schemas.errors import InputError
from observerbench.schemas.wrappers import TRANSPARENT_WRAPPERS, is_passive_wrapper

_CHECKERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_WITHOUT_STATISTICS = (wrappers.TimeLimit, *_CHECKERS)
_SB3_MONITOR = "stable_baselines3.common.monitor:Monitor"
_MOST_ATTRIBUTE_BYTES = 2**16


def layers_of(env: gymnasium.Env[Any, Any]) -> list[gymnasium.Wrapper[Any, Any, Any, Any]]:
    """Return the environment's wrappers, innermost first."""
    return [*layers_of(env.env), env] if isinstance(env, gymnasium.Wrapper) else []


def entry_point_of(target: Any) -> str:
    """Return `module:name` for a class or a function, as Gymnasium's specs write it."""
    if isinstance(target, str):
        return target
    return f"{getattr(target, '__module__', '')}:{getattr(target, '__qualname__', type(target).__name__)}"


def is_passive_layer(layer: object) -> bool:
    """Return whether a live wrapper is one of those that a description leaves out."""
    return is_passive_wrapper(entry_point_of(type(layer)))


def describe_environment(env: gymnasium.Env[Any, Any]) -> Environment:
    """Describe a live environment, which must not have been reset yet."""
    spaces, layers = Spaces(env.observation_space, env.action_space), layers_of(env)
    spec = env.spec
    limit, stack = (None, []) if spec is None else _stack(layers, spec)
    monitored = any(entry_point_of(type(layer)) == _SB3_MONITOR for layer in layers)
    return replace(
        describe_spec(spec, spaces, type(env.unwrapped).__name__, (limit, stack)),
        attributes=attribute_digests(env.unwrapped),
        libraries=library_versions(type(env.unwrapped).__module__),
        clocked_info=("episode",) if monitored else (),
        render_fps=render_fps_of(env),
    )


def render_fps_of(env: object) -> float | None:
    """Return the rate that an environment's metadata gives for its pictures, if it is one that a video can have."""
    metadata = getattr(env, "metadata", None)
    rate = metadata.get("render_fps") if isinstance(metadata, dict) else None
    return float(rate) if isinstance(rate, int | float | np.integer | np.floating) and 0.1 <= rate <= 1000 else None


def with_unwrapped(described: Environment, env: gymnasium.Env[Any, Any]) -> Environment:
    """Add the description of the environment beneath the wrappers, for a recording that will hear it."""
    core, layers = env.unwrapped, layers_of(env)
    inner: Any = next((layer for layer in layers if original_type(layer) not in _CHECKERS), None)
    steps = inner._max_episode_steps if original_type(inner) is wrappers.TimeLimit else None
    bare = describe_spec(core.spec, Spaces(core.observation_space, core.action_space), type(core).__name__, (steps, []))
    changing = [original_type(layer) for layer in layers if not _is_transparent(original_type(layer))]
    unwrapped = Unwrapped(
        bare.observation_space,
        bare.action_space,
        bare.obstacle,
        wrappers=tuple(kind.__name__ for kind in changing),
        unknown=tuple(kind.__name__ for kind in changing if not kind.__module__.startswith("gymnasium.wrappers.")),
        state=StateReader(core).numbers(),
        time_limits=time_limits_of(env),
    )
    if described.obstacle is not None:  # it may be only a wrapper's
        described = replace(
            described, name=bare.name, entry_point=bare.entry_point, kwargs=bare.kwargs, max_episode_steps=steps
        )
    return replace(described, unwrapped=unwrapped, own_reward=bool(changing))


def without_changing_wrappers(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Return the outermost layer that has only transparent wrappers in it, such as the environment's time limit."""
    layers = takewhile(lambda layer: _is_transparent(original_type(layer)), layers_of(env))
    return [env.unwrapped, *layers][-1]


def time_limits_of(env: gymnasium.Env[Any, Any]) -> tuple[TimeLimit, ...]:
    layers = layers_of(env)
    return time_limits_in(layers, [_is_transparent(original_type(layer)) for layer in layers])


def _is_transparent(wrapper: type) -> bool:
    """Return whether a wrapper passes everything on, and at most adds to `info` or truncates, as a replay can too."""
    entry_point = entry_point_of(wrapper)
    return entry_point in TRANSPARENT_WRAPPERS or is_passive_wrapper(entry_point)


def describe_spec(
    spec: EnvSpec | None, spaces: Spaces, name: str, layers: tuple[int | None, list[WrapperSpec]] | None = None
) -> Environment:
    """Describe an environment by its spec. `layers` gives the innermost time limit and the wrappers over it."""
    observation = describe_space(spaces.observation, "the observation space")
    bare = Environment(spec.id if spec else name, observation, describe_space(spaces.action, "the action space"))
    if spec is None:
        return replace(bare, obstacle="it was not made by gymnasium.make")
    limit, listed = layers or (spec.max_episode_steps, list(spec.additional_wrappers))
    stack = [wrapper for wrapper in listed if not is_passive_wrapper(wrapper.entry_point)]
    if silent := [wrapper.name for wrapper in stack if wrapper.kwargs is None]:
        return replace(bare, obstacle=f"the wrapper {silent[0]} does not tell its arguments")
    recipe = [(wrapper.entry_point, wrapper.kwargs or {}) for wrapper in stack]
    kwargs = {key: value.value if isinstance(value, AutoresetMode) else value for key, value in spec.kwargs.items()}
    try:
        values.encode({"kwargs": kwargs, "wrappers": recipe})
    except InputError:
        return replace(bare, obstacle="it or a wrapper has an argument that is not plain data")
    return replace(
        bare, entry_point=entry_point_of(spec.entry_point), kwargs=kwargs, max_episode_steps=limit, wrappers=recipe
    )


def attribute_digests(core: object) -> dict[str, int]:
    """Digest each public attribute that is plain data, to tell later whether a new copy is the same environment."""
    digests = {}
    for name, value in vars(core).items():
        large = (isinstance(value, np.ndarray) and value.nbytes > _MOST_ATTRIBUTE_BYTES) or (
            isinstance(value, list | dict) and len(value) > 4096
        )
        if not (large or name.startswith("_") or name in ("render_mode", "metadata")):
            with suppress(InputError):
                digests[name] = _digest(value)
    return digests


def statistics_digests(env: gymnasium.Env[Any, Any]) -> dict[str, int]:
    """Digest the running statistics of Gymnasium's normalising wrappers, unless they are as in a new one.

    Format 2 has these digests, as it replays only through the wrappers.
    """
    digests = {}
    for layer in layers_of(env):
        if type(layer) in _WITHOUT_STATISTICS:
            continue  # `vars` would slow each of their later steps, by giving them a real dictionary
        for name, held in vars(layer).items():
            if isinstance(held, RunningMeanStd):
                updated = getattr(layer, "update_running_mean", True)
                if held.count >= 1 or not updated:
                    digests[f"{layer.class_name()}.{name}"] = _digest([held.mean, held.var, held.count, updated])
    return digests


def _digest(value: Any) -> int:
    return xxh3_64_intdigest(values.encode(value)) & 0xFFFFFFFF


def library_versions(module: str) -> dict[str, str]:
    """Return the versions of this module's package, and of the physics engine that its name shows."""
    names = [module.partition(".")[0], *(name for name in ("mujoco", "Box2D") if name.lower() in module)]
    return {
        name: found for name in names if isinstance(found := getattr(sys.modules.get(name), "__version__", None), str)
    }


def _stack(layers: Sequence[Any], spec: EnvSpec) -> tuple[int | None, list[WrapperSpec]]:
    """Return the innermost time limit, and the wrappers over it. A spec keeps one limit, and not its place."""
    listed = list(spec.additional_wrappers)
    stack: list[WrapperSpec] = []
    for layer in reversed(layers):
        if original_type(layer) is wrappers.TimeLimit:
            stack.insert(0, layer.wrapper_spec(max_episode_steps=layer._max_episode_steps))
        elif listed and listed[-1].name == layer.class_name():
            stack.insert(0, listed.pop())
    stack = [wrapper for wrapper in (*listed, *stack) if not is_passive_wrapper(wrapper.entry_point)]
    innermost = stack.pop(0).kwargs if stack and stack[0].name == "TimeLimit" else None
    return innermost["max_episode_steps"] if innermost else None, stack
