"""An environment described as data, and made again only from what Gymnasium already has."""

from typing import Any

import gymnasium
import msgspec
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from observerbench.recorder.atari.emulator import ale_py
from observerbench.recorder.wrapper.spaces import describe_space
from observerbench.schemas import values
from observerbench.schemas.errors import CannotVerifyError, DamagedError, InputError

# They change no value that is recorded, and rebuilding them would open windows or write files.
_SKIPPED = {"HumanRendering", "RecordVideo", "RenderCollection", "RecordEpisodes"}
_USE_PYTHON = "In Python, pass a function that makes it, as in: episode.verify(make_env=...)"


class Environment(msgspec.Struct, frozen=True):
    """`wrappers` are (entry point, arguments), innermost first. `obstacle` says why it cannot be rebuilt."""

    name: str
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    entry_point: str | None = None
    kwargs: dict[str, Any] = {}
    max_episode_steps: int | None = None
    wrappers: list[tuple[str, dict[str, Any]]] = []
    obstacle: str | None = None

    def encode(self) -> bytes:
        return values.encode(msgspec.structs.asdict(self), "the environment")

    @classmethod
    def decode(cls, data: bytes | None) -> "Environment":
        try:
            return msgspec.convert(values.decode(data or b""), cls)
        except msgspec.ValidationError as error:
            raise DamagedError(f"The run's description of its environment is damaged: {error}.") from None


def describe_environment(env: gymnasium.Env[Any, Any]) -> Environment:
    spec = env.spec
    name = spec.id if spec else type(env.unwrapped).__name__
    spaces = (
        describe_space(env.observation_space, "the observation space"),
        describe_space(env.action_space, "the action space"),
    )
    if spec is None:
        return Environment(name, *spaces, obstacle="it was not made by gymnasium.make")
    limit, stack = _stack(env, spec)
    if silent := [wrapper.name for wrapper in stack if wrapper.kwargs is None]:
        return Environment(name, *spaces, obstacle=f"the wrapper {silent[0]} does not tell its arguments")
    recipe = [(wrapper.entry_point, wrapper.kwargs or {}) for wrapper in stack]
    try:
        values.encode({"kwargs": spec.kwargs, "wrappers": recipe})
    except InputError:
        return Environment(name, *spaces, obstacle="it or a wrapper has an argument that is not plain data")
    return Environment(name, *spaces, _entry_point(spec), dict(spec.kwargs), limit, recipe)


def rebuild_environment(described: Environment, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
    """Nothing that the description names is imported: it must be registered here already."""
    if (described.entry_point or "").startswith("ale_py."):
        ale_py()
    spec = gymnasium.registry.get(described.name)
    if described.obstacle is not None:
        raise _cannot(described, described.obstacle)
    if spec is None or _entry_point(spec) != described.entry_point:
        raise _cannot(described, "it is not in Gymnasium's registry here")
    stack = [(_own_wrapper(described, entry_point), arguments) for entry_point, arguments in described.wrappers]
    kwargs = dict(described.kwargs)
    if render_mode is not None or kwargs.get("render_mode") == "human":
        kwargs["render_mode"] = render_mode
    try:
        limit = described.max_episode_steps or -1
        env = gymnasium.make(described.name, max_episode_steps=limit, disable_env_checker=True, **kwargs)
        for wrapper, arguments in stack[len(spec.additional_wrappers) :]:
            env = wrapper(env, **arguments)
    except Exception as error:
        raise _cannot(described, f"making it raised {type(error).__name__}: {error}") from None
    return env


def _stack(env: gymnasium.Env[Any, Any], spec: EnvSpec) -> tuple[int | None, list[WrapperSpec]]:
    """The innermost time limit, and the wrappers over it. A spec alone keeps one limit, and not its place."""
    listed = list(spec.additional_wrappers)
    stack: list[WrapperSpec] = []
    while isinstance(env, gymnasium.Wrapper):
        if type(env) is wrappers.TimeLimit:
            stack.insert(0, env.wrapper_spec(max_episode_steps=env._max_episode_steps))
        elif listed and listed[-1].name == env.class_name():
            stack.insert(0, listed.pop())
        env = env.env
    stack = [wrapper for wrapper in (*listed, *stack) if wrapper.name not in _SKIPPED]
    innermost = stack.pop(0).kwargs if stack and stack[0].name == "TimeLimit" else None
    return innermost["max_episode_steps"] if innermost else None, stack


def _own_wrapper(described: Environment, entry_point: str) -> Any:
    module, _, name = entry_point.partition(":")
    found = vars(wrappers).get(name)
    if name in _SKIPPED or not isinstance(found, type) or found.__module__ != module:
        raise _cannot(described, f"the wrapper {entry_point} is not one of Gymnasium's own")
    return found


def _entry_point(spec: Any) -> str:
    target = spec.entry_point
    if isinstance(target, str):
        return target
    return f"{getattr(target, '__module__', '')}:{getattr(target, '__qualname__', type(target).__name__)}"


def _cannot(described: Environment, why: str) -> CannotVerifyError:
    return CannotVerifyError(f"Cannot rebuild {described.name}: {why}. {_USE_PYTHON}")
