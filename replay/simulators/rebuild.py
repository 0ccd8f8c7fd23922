"""Making a recorded environment again, only from what Gymnasium already has or from the user's function."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from msgspec.structs import replace

from observerbench.recorder.adapters.description import entry_point_of, layers_of
from observerbench.recorder.adapters.gymnasium_env import RecordingWrapper
from observerbench.recorder.atari.emulator import ale_py
from observerbench.replay.options import MakeEnv, NamedFunction, RebuildError, needs_argument
from observerbench.replay.simulators.envpool import PoolCopy, is_of_pool
from observerbench.schemas.credentials import HOME, SECRET, with_own_home
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError
from observerbench.schemas.values import encode
from observerbench.schemas.wrappers import is_passive_wrapper

USE_YOUR_OWN = "Name a function that makes it: --make-env MODULE:NAME, or make_env= in Python."
_SCRIPTS = ("__main__", "__mp_main__")


def fresh_environment(
    described: Environment, make_env: MakeEnv | None = None, render_mode: str | None = None
) -> gymnasium.Env[Any, Any]:
    """Make one copy of the environment, with `make_env` if there is one. The caller closes it."""
    if is_of_pool(described):  # its description has every setting, and no function could make it with its seed
        return PoolCopy(described, render_mode)
    if make_env is None:
        return rebuild_environment(described, render_mode)
    made = made_by(make_env, described)
    if hasattr(made, "num_envs"):
        made = getattr(getattr(made, "unwrapped", None), "envs", [made])[0]
    if not isinstance(made, gymnasium.Env):
        raise InputError(f"make_env must make one gymnasium.Env, and made {type(made).__name__}.")
    is_registered = described.entry_point is not None and described.name in gymnasium.registry
    if is_registered and (spec := made.unwrapped.spec) is not None and spec.id != described.name:
        made.close()
        raise cannot_rebuild(described, f"the function that was named makes {spec.id}")
    # A user's usual factory includes the recorder. What it recorded is the environment inside it.
    return next((layer.env for layer in layers_of(made) if isinstance(layer, RecordingWrapper)), made)


def fresh_unwrapped(
    described: Environment, make_env: MakeEnv | None = None, render_mode: str | None = None
) -> gymnasium.Env[Any, Any]:
    """Make the environment beneath all wrappers, under just its own time limit. The caller closes it."""
    bare = replace(described, wrappers=[], obstacle=described.unwrapped and described.unwrapped.obstacle)
    core = fresh_environment(bare, make_env, render_mode).unwrapped
    return wrappers.TimeLimit(core, limit) if (limit := described.max_episode_steps) else core


def fresh_vector(described: Environment, size: int, make_env: MakeEnv | None, render_mode: str | None = None) -> Any:
    """Make a vector environment that replays only as a whole, without its vector wrappers. The caller closes it."""
    if make_env is None:
        _registered(described)
        with making(described):
            return made_with(partial(gymnasium.make_vec, described.name), arguments_of(described, render_mode))
    made = made_by(make_env, described)
    if getattr(made, "num_envs", None) != size:
        raise InputError(
            f"{described.name} replays only as a whole: make_env must make the vector environment, with as many copies."
        )
    return made.unwrapped


def rebuild_environment(described: Environment, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
    """Make one copy from Gymnasium's registry. Nothing that the description names is imported."""
    spec = _registered(described)
    stack = [(_own_wrapper(described, entry_point), arguments) for entry_point, arguments in described.wrappers]
    with making(described):
        limit = described.max_episode_steps or -1
        make = partial(gymnasium.make, described.name, max_episode_steps=limit, disable_env_checker=True)
        env: gymnasium.Env[Any, Any] = made_with(make, arguments_of(described, render_mode))
        for wrapper, arguments in stack[len(spec.additional_wrappers) :]:
            env = wrapper(env, **arguments)
    return env


def omitted_arguments(described: Environment, *, in_info: bool) -> list[str]:
    """Name the wrappers' arguments that the spec left out, and that a rebuilt environment so has at their defaults.

    Before Gymnasium 1.4, several of its wrappers did not record all of theirs. Those of `RecordEpisodeStatistics`
    change nothing but `info`, so they are named only for a difference that is `in_info`.
    """
    omitted = []
    for entry_point, arguments in described.wrappers:
        wrapper = _own_wrapper(described, entry_point)
        if in_info or wrapper is not wrappers.RecordEpisodeStatistics:
            _env, *parameters = inspect.signature(wrapper).parameters
            omitted += [f"{wrapper.__name__}({name}=)" for name in parameters if name not in arguments]
    return omitted


def withheld_arguments(described: Environment) -> list[str]:
    """Name the arguments of the environment and of its wrappers that hold a marker."""
    given = [described.kwargs, *(arguments for _, arguments in described.wrappers)]
    return [name for arguments in given for name, value in arguments.items() if has_marker(encode(value))]


def has_marker(stored: bytes) -> bool:
    """Return whether a stored value has a marker in place of something private."""
    return SECRET.encode() in stored or HOME.encode() in stored


def _is_same_maker(recorded: str, here: str) -> bool:
    """Return whether two entry points are the same. A script has one name when run, and another when imported."""
    modules, names = zip(*(entry_point.partition(":")[::2] for entry_point in (recorded, here)), strict=True)
    return recorded == here or (names[0] == names[1] and any(module in _SCRIPTS for module in modules))


def made_by(make_env: MakeEnv, described: Environment) -> Any:
    """Call the user's function. One that needs an argument is given the environment's id."""
    function = make_env.find() if isinstance(make_env, NamedFunction) else make_env
    try:
        return function(described.name) if needs_argument(function) else function()
    except ObenchError:
        raise
    except Exception as error:
        raise CannotVerifyError(
            f"The function that makes {described.name} raised {type(error).__name__}: {error}"
        ) from error


def _registered(described: Environment) -> EnvSpec:
    """Return the environment's spec in the registry here, if the same code would make it as made the recorded one."""
    package = (described.entry_point or "").partition(".")[0].partition(":")[0]
    if package == "functools":  # the entry point was a partial, so only the environment's class tells its package
        package = next(iter(described.libraries), "")
    if package == "ale_py":
        ale_py()
    if described.obstacle is not None:
        raise cannot_rebuild(described, described.obstacle)
    if (spec := gymnasium.registry.get(described.name)) is None:
        named = package if package.isidentifier() and package not in (*_SCRIPTS, "gymnasium") else "MODULE"
        raise cannot_rebuild(
            described, f"it is not in Gymnasium's registry here. If a module registers it, add --import {named}"
        )
    if not _is_same_maker(described.entry_point or "", here := entry_point_of(spec.entry_point)):
        raise cannot_rebuild(described, f"it was made by {described.entry_point}, and is registered here as {here}")
    return spec


def arguments_of(described: Environment, render_mode: str | None) -> dict[str, Any]:
    """Return the arguments to make the environment with. It never opens a window."""
    arguments: dict[str, Any] = with_own_home(described.kwargs)
    if render_mode is not None or arguments.get("render_mode") == "human":
        arguments["render_mode"] = render_mode
    return arguments


@contextmanager
def making(described: Environment) -> Iterator[None]:
    """Report any error in the block as the reason why the environment cannot be rebuilt."""
    try:
        yield
    except Exception as error:
        lacking = " and ".join(withheld_arguments(described))
        without = f" without what was private in {lacking}" if lacking else ""
        raise cannot_rebuild(described, f"making it{without} raised {type(error).__name__}: {error}") from None


def made_with(make: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    """Call `make` without the credentials that were not stored, so that the environment looks where it does by default.

    One that it requires is given as the marker.
    """
    known = {name: value for name, value in kwargs.items() if not (isinstance(value, str) and value == SECRET)}
    if len(known) < len(kwargs):
        with suppress(TypeError):
            return make(**known)
    return make(**kwargs)


def _own_wrapper(described: Environment, entry_point: str) -> Any:
    module, _, name = entry_point.partition(":")
    found = vars(wrappers).get(name)
    if is_passive_wrapper(entry_point) or not isinstance(found, type) or found.__module__ != module:
        raise cannot_rebuild(described, f"the wrapper {entry_point} is not one of Gymnasium's own")
    return found


def cannot_rebuild(described: Environment, why: str) -> RebuildError:
    """Return the error that says why, and how the user can make the environment."""
    return RebuildError(f"Cannot rebuild {described.name}: {why}. {USE_YOUR_OWN}")
