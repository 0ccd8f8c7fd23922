"""Gymnasium's and SB3's vector environments behind one interface. SB3 is known by its methods, and never imported."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from observerbench.recorder.wrapper.batches import BatchStep, gymnasium_step, reset_copies, sb3_step, split_infos
from observerbench.recorder.wrapper.environment import entry_point_of
from observerbench.recorder.wrapper.intercept import intercept
from observerbench.recorder.wrapper.single import checked_seed
from observerbench.recorder.wrapper.spaces import Spaces

ALE_VECTOR = "ale_py.vector_env:AtariVectorEnv"


class BatchReset(NamedTuple):
    """`seeds` has each copy that is reset. `options` are each one's, and `whole` the call as it was made."""

    seeds: dict[int, int | None]
    options: dict[int, Any]
    whole: tuple[Any, Any]


class VectorListener(Protocol):
    def before_reset(self, request: BatchReset) -> None: ...

    def after_reset(self, observations: Any, infos: Sequence[dict[Any, Any]]) -> None: ...

    def before_step(self, actions: Any) -> None: ...

    def after_step(self, result: BatchStep) -> None: ...

    def failed(self, error: BaseException) -> None: ...


class VectorApi(ABC):
    """`envs` is the outermost object, and `base` the one under its `wrappers`, which are innermost first."""

    kind: Literal["copies", "sb3"]
    autoreset: AutoresetMode

    def __init__(self, envs: Any, link: str) -> None:
        self.envs = self.base = envs
        self.wrappers: list[Any] = []
        while link in vars(self.base):
            self.wrappers.insert(0, self.base)
            self.base = vars(self.base)[link]
        self.size: int = envs.num_envs
        self.copies: list[gymnasium.Env[Any, Any]] | None = vars(self.base).get("envs")

    @property
    def has_copies(self) -> bool:
        """Here or in other processes."""
        return self.copies is not None or "processes" in vars(self.base)

    @abstractmethod
    def spaces(self, layer: Any) -> Spaces:
        """Of one copy, at that layer."""

    @abstractmethod
    def call(self, name: str, *arguments: Any) -> Sequence[Any]:
        """Each copy's answer."""

    def get(self, name: str) -> Sequence[Any]:
        found: Sequence[Any] = self.base.get_attr(name)
        return found

    @abstractmethod
    def set(self, name: str, values: list[Any]) -> None:
        """An attribute of one of each copy's wrappers."""

    @abstractmethod
    def listen(self, layer: Any, listener: VectorListener) -> Callable[[], None]:
        """Returns the undoing."""


class GymnasiumVector(VectorApi):
    kind = "copies"

    def __init__(self, envs: Any) -> None:
        super().__init__(envs, "env")
        mode = getattr(self.base, "autoreset_mode", None) or self.base.metadata.get("autoreset_mode")
        self.autoreset = AutoresetMode(mode or AutoresetMode.NEXT_STEP)

    def spaces(self, layer: Any) -> Spaces:
        return Spaces(layer.single_observation_space, layer.single_action_space)

    def call(self, name: str, *arguments: Any) -> Sequence[Any]:
        answers: Sequence[Any] = self.base.call(name, *arguments)
        return answers

    def set(self, name: str, values: list[Any]) -> None:
        self.base.set_attr(name, values)

    def listen(self, layer: Any, listener: VectorListener) -> Callable[[], None]:
        same_step = self.autoreset == AutoresetMode.SAME_STEP

        def reset_async(call: Callable[..., None], seed: Any = None, options: Any = None) -> None:
            listener.before_reset(self._request(seed, options))
            _guarded(listener, call, seed=seed, options=options)

        def reset_wait(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            observations, infos = _guarded(listener, call, *arguments, **keywords)
            listener.after_reset(observations, split_infos(infos, getattr(self.base, "batch_size", self.size)))
            return observations, infos

        def reset(call: Callable[..., Any], *, seed: Any = None, options: Any = None) -> Any:
            listener.before_reset(self._request(seed, options))
            return reset_wait(call, seed=seed, options=options)

        def send(call: Callable[..., Any], actions: Any) -> Any:
            listener.before_step(actions)
            return _guarded(listener, call, actions)

        def receive(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            result = _guarded(listener, call, *arguments, **keywords)
            listener.after_step(gymnasium_step(result, same_step=same_step))
            return result

        def step(call: Callable[..., Any], actions: Any) -> Any:
            listener.before_step(actions)
            return receive(call, actions)

        if layer is self.base and hasattr(layer, "step_async"):  # its `reset` and `step` are these
            return intercept(layer, reset_async=reset_async, reset_wait=reset_wait, step_async=send, step_wait=receive)
        if layer is self.base and hasattr(layer, "send"):  # ALE's `step` sends, and receives by itself
            return intercept(layer, reset=reset, send=send, step=receive, recv=receive)
        return intercept(layer, reset=reset, step=step)

    def _request(self, seed: Any, options: Any) -> BatchReset:
        copies = reset_copies(options, self.size)
        if seed is None or not (self.has_copies or is_ale_vector(self.base)):
            seeds: list[Any] = [None] * len(copies)
        elif self.has_copies:
            seeds = [seed[copy] if np.ndim(seed) else seed + copy for copy in copies]
        else:  # ALE counts only the copies that it resets, and takes a negative seed for none
            given = list(seed) if np.ndim(seed) else range(seed, seed + len(copies))
            seeds = [None if one < 0 else one for one in given]
        own = options and {key: value for key, value in options.items() if key != "reset_mask"}
        return BatchReset(
            dict(zip(copies, map(checked_seed, seeds), strict=False)), dict.fromkeys(copies, own), (seed, options)
        )


class Sb3Vector(VectorApi):
    kind = "sb3"
    autoreset = AutoresetMode.SAME_STEP

    def __init__(self, envs: Any) -> None:
        super().__init__(envs, "venv")

    def spaces(self, layer: Any) -> Spaces:
        return Spaces(layer.observation_space, layer.action_space)

    def call(self, name: str, *arguments: Any) -> Sequence[Any]:
        answers: Sequence[Any] = self.base.env_method(name, *arguments)
        return answers

    def set(self, name: str, values: list[Any]) -> None:
        for copy, value in enumerate(values):
            self.base.env_method("set_wrapper_attr", name, value, indices=copy)

    def listen(self, layer: Any, listener: VectorListener) -> Callable[[], None]:
        def reset(call: Callable[[], Any]) -> Any:
            # `seed()` and `set_options()` leave these for the next reset.
            seeds = dict(enumerate(map(checked_seed, self.base._seeds)))
            listener.before_reset(
                BatchReset(seeds, {copy: given or None for copy, given in enumerate(self.base._options)}, (None, None))
            )
            observations = _guarded(listener, call)
            listener.after_reset(observations, self.base.reset_infos)
            return observations

        def step_async(call: Callable[[Any], None], actions: Any) -> None:
            listener.before_step(actions)
            _guarded(listener, call, actions)

        def step_wait(call: Callable[[], Any]) -> Any:
            result = _guarded(listener, call)
            listener.after_step(sb3_step(self.base.reset_infos, result))
            return result

        return intercept(layer, reset=reset, step_async=step_async, step_wait=step_wait)


def vector_api(envs: Any) -> VectorApi | None:
    if isinstance(envs, gymnasium.vector.VectorEnv):
        return GymnasiumVector(envs)
    sb3 = any(
        kind.__name__ == "VecEnv" and kind.__module__.startswith("stable_baselines3.") for kind in type(envs).__mro__
    )
    return Sb3Vector(envs) if sb3 else None


def is_ale_vector(base: Any) -> bool:
    """Whether it is ALE's own vector environment, or of a subclass of that."""
    return any(entry_point_of(kind) == ALE_VECTOR for kind in type(base).__mro__)


def _guarded(listener: VectorListener, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return call(*arguments, **keywords)
    except BaseException as error:
        listener.failed(error)
        raise
