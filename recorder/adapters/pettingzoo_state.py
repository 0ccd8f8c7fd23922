"""What makes a PettingZoo environment again: its layers, its arguments, and the state of its generators."""

import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from msgspec.structs import replace

from observerbench.recorder.adapters.description import (
    attribute_digests,
    entry_point_of,
    library_versions,
    render_fps_of,
)
from observerbench.recorder.adapters.env_state import StateReader
from observerbench.recorder.adapters.hooks import original_type
from observerbench.recorder.adapters.pettingzoo_steps import is_pettingzoo, takes_turns
from observerbench.recorder.spaces import describe_space
from observerbench.schemas import values
from observerbench.schemas.agents import MultiAgent, agent_name
from observerbench.schemas.environment import Environment, Unwrapped
from observerbench.schemas.errors import InputError

STANDARD_LAYERS = frozenset(
    {
        *("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "ClipOutOfBoundsWrapper", "TerminateIllegalWrapper"),
        *("CaptureStdoutWrapper", "BaseWrapper", "BaseParallelWrapper"),
        *("aec_to_parallel_wrapper", "parallel_to_aec_wrapper", "turn_based_aec_to_parallel_wrapper"),
    }
)
"""The wrappers and conversions that PettingZoo's own games come with. They count as a part of the game."""

_PASSIVE_LAYERS = ("RecordVideo", "RecordVideoParallel")

Generator = np.random.Generator | np.random.RandomState


def pettingzoo_layers(env: Any) -> list[Any]:
    """Return the environment beneath all wrappers, and then those, innermost first."""
    inner = next((found for name in ("env", "aec_env") if is_pettingzoo(found := vars(env).get(name))), None)
    return [env] if inner is None or env.unwrapped is env else [*pettingzoo_layers(inner), env]


def name_of(env: Any) -> str:
    core = env.unwrapped
    return str(getattr(core, "metadata", {}).get("name", type(core).__name__))


def describe_pettingzoo(env: Any) -> Environment:
    """Describe a live environment, which is about to be reset."""
    core, *layers = pettingzoo_layers(env)
    layers = [layer for layer in layers if not _is_pettingzoos(layer, _PASSIVE_LAYERS)]
    standard = [layer for layer in layers if _is_pettingzoos(layer, STANDARD_LAYERS)]
    others = tuple(type(layer).__name__ for layer in layers if not _is_pettingzoos(layer, STANDARD_LAYERS))
    recipe = [(type(layer).__name__, _layer_arguments(layer)) for layer in standard]
    described = Environment(
        name_of(env),
        _spaces(env, "observation_space"),
        _spaces(env, "action_space"),
        entry_point=entry_point_of(original_type(core)),
        attributes=attribute_digests(core),
        libraries=library_versions("pettingzoo") | library_versions(type(core).__module__),
        agents=MultiAgent(takes_turns(env), recipe, others),
        render_fps=render_fps_of(core),
    )
    try:
        values.encode(arguments := _arguments(core))
        described = replace(described, kwargs=arguments)
    except (InputError, TypeError):
        described = replace(described, obstacle="it has an argument that is not plain data")
    if others:
        return replace(described, obstacle=f"it was recorded under the wrapper {others[0]}")
    spaces = {"type": "Dict", "spaces": []}  # they are the agents', and may be large
    return replace(
        described, unwrapped=Unwrapped(spaces, spaces, described.obstacle, state=StateReader(core).numbers())
    )


def _is_pettingzoos(layer: Any, names: frozenset[str] | tuple[str, ...]) -> bool:
    return type(layer).__name__ in names and type(layer).__module__.startswith("pettingzoo.utils.")


def _layer_arguments(layer: Any) -> dict[str, Any]:
    is_punishing = type(layer).__name__ == "TerminateIllegalWrapper"
    return {"illegal_reward": float(layer._illegal_value)} if is_punishing else {}


def _arguments(core: Any) -> dict[str, Any]:
    """Return by their names the arguments that the environment keeps for its pickles. Not all keep any."""
    positional, named = vars(core).get("_ezpickle_args", ()), vars(core).get("_ezpickle_kwargs", {})
    bound = inspect.signature(original_type(core).__init__).bind_partial(core, *positional)  # type: ignore[misc]
    return dict(list(bound.arguments.items())[1:]) | dict(named)


def _spaces(env: Any, method: str) -> dict[str, Any]:
    """Describe one space of each possible agent, as a `Dict`. One that is known only after a reset is left out."""
    named = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PettingZoo's, of environments that have only the older dictionaries
        for agent in getattr(env, "possible_agents", ()):
            try:
                space = getattr(env, method)(agent)
            except Exception:
                continue
            named.append((agent_name(agent), describe_space(space, f"the {method} of {agent}")))
    return {"type": "Dict", "spaces": named}


def generators_of(env: Any) -> dict[str, Generator]:
    """Find NumPy's generators among the attributes of the unwrapped environment, and of the objects that it holds.

    PettingZoo has no rule for where they are. Each is named by the first path that leads to it.
    """
    found: dict[int, tuple[str, Generator]] = {}
    for path, value in _attributes(env.unwrapped):
        if isinstance(value, np.random.Generator | np.random.RandomState):
            found.setdefault(id(value), (path, value))
    return dict(found.values())


def _attributes(core: Any) -> Iterator[tuple[str, Any]]:
    yield from vars(core).items()
    for name, held in vars(core).items():
        if hasattr(type(held), "__weakref__") and not isinstance(held, gymnasium.Space):  # an instance of a class
            yield from ((f"{name}.{inner}", value) for inner, value in getattr(held, "__dict__", {}).items())


def save_generators(env: Any) -> bytes:
    """Return the state of each of the environment's generators by its path, as a stored value."""
    return values.encode({path: _state_of(generator) for path, generator in generators_of(env).items()})


def restore_generators(env: Any, saved: bytes) -> None:
    """Put saved states into the environment's own generators, in place, as its parts may share them."""
    states = values.decode(saved)
    for path, generator in generators_of(env).items():
        if path not in states:
            continue
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = states[path]
        else:
            generator.set_state(states[path])


def _state_of(generator: Generator) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state(legacy=False)
