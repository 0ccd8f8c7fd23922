"""A dataset's `env_spec`, read as data: nothing that it names is imported."""

import json
from typing import Any

import gymnasium
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from observerbench.replay.simulators.rebuild import rebuild_environment
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import CannotVerifyError
from observerbench.schemas.wrappers import MONITORING_WRAPPERS


class _Wrapper(Struct):
    name: str
    entry_point: str
    kwargs: dict[str, Any] | None = None


class _Spec(Struct):
    id: str
    entry_point: str | None = None
    kwargs: dict[str, Any] = {}
    max_episode_steps: int | None = None
    additional_wrappers: list[_Wrapper] = []


def declared_environment(text: str) -> Environment:
    """Describe the environment that a dataset declares. Its spaces are left for the caller to fill in."""
    spec = msgspec.convert(json.loads(text), _Spec)
    wrappers = [
        (one.entry_point, one.kwargs or {}) for one in spec.additional_wrappers if one.name not in MONITORING_WRAPPERS
    ]
    return Environment(spec.id, {}, {}, spec.entry_point, spec.kwargs, spec.max_episode_steps, wrappers)


def rebuilt(described: Environment) -> tuple[Environment, gymnasium.Env[Any, Any]]:
    """Return a description that works, and its environment. JSON makes lists of tuples, which some arguments refuse."""
    try:
        return described, rebuild_environment(described)
    except CannotVerifyError:
        wrappers = [(entry_point, _with_tuples(arguments)) for entry_point, arguments in described.wrappers]
        described = replace(described, kwargs=_with_tuples(described.kwargs), wrappers=wrappers)
        return described, rebuild_environment(described)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
