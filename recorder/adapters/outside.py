"""The adapter for any other vector environment that follows Gymnasium's or SB3's interface.

Its copies cannot be reached, so only what passes through its `reset` and `step` is heard.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from observerbench.recorder.adapters.gymnasium_vector import declared_autoreset, read_infos, read_step, reset_copies
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.sb3 import is_sb3_vector, read_sb3_step
from observerbench.recorder.adapters.vector_api import (
    ResetRequest,
    VectorAdapter,
    VectorListener,
    VectorStep,
    reporting_failure,
)
from observerbench.recorder.spaces import Spaces
from observerbench.recorder.steps import Info, PerCopy
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError, warn

Call = Callable[..., Any]

_SINGLE_SPACES = ("single_observation_space", "single_action_space")


def is_batched_env(env: object) -> bool:
    """Return whether it is a `gymnasium.Env` that steps many copies at once, as those of GPU simulators do."""
    return isinstance(env, gymnasium.Env) and all(hasattr(env.unwrapped, one) for one in ("num_envs", *_SINGLE_SPACES))


def is_supersuits(layer: object) -> bool:
    """Return whether it is one of SuperSuit's vectors, which have one row's spaces and reset in the same step."""
    return any(kind.__module__.startswith("supersuit.") for kind in type(layer).__mro__)


def check_single_spaces(envs: Any) -> None:
    if not all(hasattr(envs, name) for name in _SINGLE_SPACES):
        raise InputError(
            f"{type(envs).__name__} does not give the spaces of one copy. Set its single_observation_space and "
            "single_action_space, or record its steps as arrays, with run.log_rollout."
        )


def outside_layers(layers: Sequence[Any]) -> list[Any]:
    """Return the outer layers whose rows are those of the outermost. One that changes the interface is the last."""
    kept = [layers[-1]]
    for inner in reversed(layers[:-1]):
        is_alike = is_sb3_vector(inner) if is_sb3_vector(kept[0]) else is_batched_env(inner) and is_batched_env(kept[0])
        if not (is_alike or (is_supersuits(inner) and hasattr(inner, "num_envs"))):
            break
        kept.insert(0, inner)
    return kept


class OutsideVector(VectorAdapter):
    kind = "outside"

    def __init__(self, layers: Sequence[Any]) -> None:
        super().__init__(layers)
        if is_sb3_vector(self.base) or is_supersuits(self.base):
            self.autoreset = AutoresetMode.SAME_STEP
            return
        check_single_spaces(self.base)
        self.autoreset = declared_autoreset(self.base)

    def spaces(self, layer: Any) -> Spaces:
        if is_sb3_vector(layer) or is_supersuits(layer):
            return Spaces(layer.observation_space, layer.action_space)
        return Spaces(*(getattr(layer, name, getattr(self.base, name)) for name in _SINGLE_SPACES))

    def listen(self, layer: Any, listener: VectorListener) -> Callable[[], None]:
        calls = _LayerHooks(self, layer, listener)
        hooks = {"reset": calls.reset, "step": calls.step, "step_async": calls.send, "step_wait": calls.receive}
        return hook(layer, **{name: one for name, one in hooks.items() if hasattr(type(layer), name)})


class _LayerHooks:
    """Tells a listener of one layer's calls. Its `step` and the two halves of that may call each other either way."""

    def __init__(self, adapter: VectorAdapter, layer: Any, listener: VectorListener) -> None:
        self._layer, self._listener, self._size = layer, listener, adapter.size
        self._is_sb3 = is_sb3_vector(layer)
        self._resets_at_once = adapter.autoreset == AutoresetMode.SAME_STEP
        self._is_busy = self._has_given_up = False

    def reset(self, call: Call, /, *arguments: Any, **keywords: Any) -> Any:
        if self._is_busy or self._has_given_up:
            return call(*arguments, **keywords)
        seed, options = keywords.get("seed"), keywords.get("options")
        copies = reset_copies(options, self._size)
        self._listener.before_reset(ResetRequest(dict.fromkeys(copies), dict.fromkeys(copies), (seed, options)))
        result = self._make(call, arguments, keywords)
        if (read := self._read(self._read_reset, result)) is not None:
            self._listener.after_reset(*read)
        return result

    def step(self, call: Call, /, *arguments: Any, **keywords: Any) -> Any:
        self._announce(arguments, keywords)
        return self.receive(call, *arguments, **keywords)

    def send(self, call: Call, /, *arguments: Any, **keywords: Any) -> Any:
        self._announce(arguments, keywords)
        return call(*arguments, **keywords) if self._is_busy else self._make(call, arguments, keywords)

    def receive(self, call: Call, /, *arguments: Any, **keywords: Any) -> Any:
        if self._is_busy or self._has_given_up:
            return call(*arguments, **keywords)
        result = self._make(call, arguments, keywords)
        if (step := self._read(self._read_step, result)) is not None:
            self._listener.after_step(step)
        return result

    def _announce(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if not (self._is_busy or self._has_given_up):
            self._listener.before_step(next(iter((*arguments, *keywords.values())), None))

    def _make(self, call: Call, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self._is_busy = True
        try:
            return reporting_failure(self._listener, call, *arguments, **keywords)
        finally:
            self._is_busy = False

    def _read(self, read: Call, result: Any) -> Any:
        """Return what `read` makes of a result. If that breaks the interface, say so and hear no more."""
        try:
            return read(result)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            self._has_given_up = True
            self._listener.failed(error)
            warn(
                f"{type(self._layer).__name__} is recorded no more, as what it returned follows neither Gymnasium's "
                f"interface nor SB3's ({type(error).__name__}: {error})."
            )
            return None

    def _read_reset(self, result: Any) -> tuple[Any, Info]:
        observations, infos = (result, self._reset_infos()) if self._is_sb3 else result
        has_rows = isinstance(infos, Mapping) or len(infos) == self._size  # SuperSuit's in subprocesses have none
        return observations, read_infos(infos, self._size) if has_rows and self._listener.wants_info else []

    def _read_step(self, result: Any) -> VectorStep:
        if not self._is_sb3:
            return read_step(result, self._resets_at_once, self._listener.wants_info)
        observations, rewards, dones, infos = result
        rewards, dones = np.asarray(as_numpy(rewards)), np.asarray(as_numpy(dones), bool)
        none_ended, with_info = np.zeros(len(dones), bool), self._listener.wants_info
        return read_sb3_step((observations, rewards, dones, infos), none_ended, self._reset_infos(), with_info)

    def _reset_infos(self) -> PerCopy:
        """Return what an SB3 vector keeps of its copies' last resets. Not every one keeps anything."""
        infos = vars(self._layer).get("reset_infos", ())
        return PerCopy(infos if len(infos) == self._size else [{}] * self._size)
