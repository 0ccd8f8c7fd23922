"""Recording an outermost environment in place, for a program that goes on using the very object that it made."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from observerbench.recorder.adapters import outermost
from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.gymnasium_env import RecordedEnv, RecordingWrapper
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.pettingzoo_env import pettingzoo_recording
from observerbench.recorder.adapters.pettingzoo_state import pettingzoo_layers
from observerbench.recorder.adapters.pettingzoo_steps import is_pettingzoo
from observerbench.recorder.adapters.vector_api import CopiesAdapter, VectorAdapter
from observerbench.recorder.adapters.vector_recording import recording_of
from observerbench.recorder.adapters.workers import run_in_workers
from observerbench.recorder.adapters.wrap import is_single, vector_adapter, wrap
from observerbench.recorder.live.run import LiveGroup, RunHandle
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import Split

Call = Callable[..., Any]

_VECTOR_CALLS = ("step", "step_async", "step_wait", "reset_async", "async_reset", "send", "recv", "call", "env_method")
"""The methods other than `reset` in which a vector environment may reset its copies."""

_adoptions: WeakValueDictionary[int, "Adoption"] = WeakValueDictionary()
"""The adoption of each layer and each copy of the recorded environments, by the id of that."""


class Adoption:
    """Records one environment until it is closed, or until the program resets one that has a part in common with it.

    The environment's hooks hold this object, so the two are freed together. `before_reset` is told of each reset after
    the first, and returns whether to go on recording.
    """

    def __init__(self, env: Any, before_reset: Callable[["Adoption"], bool]) -> None:
        self.env = env
        self.is_busy = True
        self._before_reset = before_reset
        self._single: RecordedEnv[Any, Any] | None = None
        self.group: LiveGroup | None = None
        self._unhook: Callable[[], None] = lambda: None

    @property
    def split(self) -> Split | None:
        return None if self.group is None else self.group.split

    def set_split(self, split: Split) -> None:
        """Give the episodes that begin from now on this split."""
        if self.group is not None:
            self.group.set_split(split)

    def begin(self, handle: RunHandle, split: Split, name: str, arguments: Any, keywords: dict[str, Any]) -> Any:
        """Begin recording with the program's first reset, which is a call of the method `name`. Return its result."""
        env, parts = self.env, _parts_of(self.env)
        for earlier in adoptions_of(env):
            earlier.release()
        _adoptions.update(dict.fromkeys(map(id, parts), self))
        try:
            if is_single(env):
                return self._begin_single(handle, split, arguments, keywords)
            wrap(handle, env, split)
            recording = pettingzoo_recording(env) if is_pettingzoo(env) else recording_of(_adapter_of(env).base)
            self.group = None if recording is None else recording.group
            result = getattr(env, name)(*arguments, **keywords)
            calls = {method: self._call for method in _VECTOR_CALLS if hasattr(type(env), method)}
            self._unhook = hook(env, reset=self._reset, **calls)
            return result
        except BaseException:
            self.release()
            raise
        finally:
            self.is_busy = False

    def release(self) -> None:
        """End the open episodes, and leave the environment as it was found."""
        for key in [key for key, adoption in _adoptions.items() if adoption is self]:
            del _adoptions[key]
        self._unhook()
        single, group, self._single, self.group = self._single, self.group, None, None
        if single is not None:
            single.stop_recording()
        elif group is not None and not group.run.inherited:
            group.close()

    def _begin_single(self, handle: RunHandle, split: Split, arguments: Any, keywords: dict[str, Any]) -> Any:
        if isinstance(size := vars(self.env.unwrapped).get("num_envs"), int) and size > 1:
            raise InputError(
                f"it steps {size} copies at once, and lacks single_observation_space or single_action_space"
            )
        keywords = self._by_name(arguments, keywords)
        single = self._single = wrap(handle, self.env, split)
        result = single.reset(**keywords)
        self.group = single.live_group()
        # These come after the recording's own hooks, so that they are outside them when there is no wrapper between.
        self._unhook = hook(self.env, reset=self._reset, step=self._step_single, close=self._close_single)
        return result

    def _by_name(self, arguments: Any, keywords: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments of a single environment's reset by their names, if they are Gymnasium's."""
        signature = inspect.signature(self.env.reset)
        try:
            signature.bind(seed=None, options=None)
        except TypeError:
            raise InputError("its reset does not take Gymnasium's seed and options") from None
        named = dict(zip(signature.parameters, arguments, strict=False)) | keywords
        if others := sorted(named.keys() - {"seed", "options"}):
            raise InputError(f"its reset was given {others[0]}, which is not one of Gymnasium's arguments")
        return named

    def _call(self, original: Call, /, *arguments: Any, **keywords: Any) -> Any:
        return self._through(original, original, arguments, keywords)

    def _step_single(self, original: Call, /, *arguments: Any, **keywords: Any) -> Any:
        return self._through(original if self._single is None else self._single.step, original, arguments, keywords)

    def _reset(self, original: Call, /, *arguments: Any, **keywords: Any) -> Any:
        if self.is_busy or outermost.thread.is_inside:
            return self._through(original, original, arguments, keywords)
        is_inherited = self.group is not None and self.group.run.inherited
        if not is_inherited and self._before_reset(self) and (recorded := self._recorded_reset(arguments, keywords)):
            return self._through(recorded, original, (), {})
        self.release()  # the reset is then that of an environment which is new to us
        return self.env.reset(*arguments, **keywords)

    def _recorded_reset(self, arguments: Any, keywords: dict[str, Any]) -> Call | None:
        """Return the call that makes this reset and records it, or None if it cannot be recorded."""
        if self._single is None:
            return partial(self.env.reset, *arguments, **keywords)
        if not arguments and keywords.keys() <= {"seed", "options"}:
            return partial(self._single.reset, **keywords)
        try:
            return partial(self._single.reset, **self._by_name(arguments, keywords))
        except InputError:
            return None

    def _close_single(self, original: Call, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            self.release()
        finally:
            result = original(*arguments, **keywords)
        return result

    def _through(self, recorded: Call, original: Call, arguments: Any, keywords: dict[str, Any]) -> Any:
        """Make the program's call by way of the recording, which then calls the same method of the environment."""
        thread = outermost.thread
        if self.is_busy:
            return original(*arguments, **keywords)
        if thread.is_inside:  # another environment has come to hold it, as something other than a wrapper
            self.release()
            return original(*arguments, **keywords)
        self.is_busy = thread.is_inside = True
        try:
            return recorded(*arguments, **keywords)
        finally:
            self.is_busy = thread.is_inside = False


def adoptions_of(env: Any) -> set[Adoption]:
    """Return the adoptions that record any layer or any copy of an environment."""
    return {adoption for part in _parts_of(env) if (adoption := _adoptions.get(id(part))) is not None}


def release_all() -> None:
    for adoption in set(_adoptions.values()):
        adoption.release()


def has_own_recorder(env: Any) -> bool:
    """Return whether the program has put one of our wrappers on an environment, or on any of its copies."""
    if any(isinstance(part, RecordingWrapper) for part in _parts_of(env)):
        return True
    if is_single(env) or is_pettingzoo(env) or not isinstance(adapter := _adapter_of(env), CopiesAdapter):
        return False
    return adapter.has_copies and adapter.copies is None and any(run_in_workers(adapter.call, has_own_recorder))


def _adapter_of(envs: Any) -> VectorAdapter:
    return vector_adapter(envs, "expected")


def _parts_of(env: Any) -> list[Any]:
    """Return the layers of an environment, and those of the copies that it has in this process."""
    if is_single(env):
        layers = layers_of(env)
        return [layers[0].env if layers else env, *layers]
    if is_pettingzoo(env):
        return pettingzoo_layers(env)
    adapter = _adapter_of(env)
    return [adapter.base, *adapter.wrappers, *(part for copy in adapter.copies or () for part in _parts_of(copy))]
