"""What runs in the workers of a vector environment: tasks that the recorder sends, and the relay of a watch's reports.

A worker only calls its copy's methods, and has one pipe. So a task goes there as an attribute that is then called, and
reports come back in `info`, out of which the recorder takes them before the agent sees it.
"""

import gc
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import gymnasium

from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.steps import Stepped

T = TypeVar("T")

REPORTS = "observerbench_reports"
"""The key of `info` under which a worker's reports travel."""

_TASK = "observerbench_task"


class Watch(Protocol):
    """Hears beneath the wrappers of one copy. That copy's resets and steps are made through it."""

    def reset(self, reset: Callable[..., Any], /, **arguments: Any) -> Any: ...

    def step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped: ...

    def take(self) -> list[Any]:
        """Return its reports since the last call, in order. They must be fit to pickle."""

    def unhook(self) -> None: ...


MakeWatch = Callable[[gymnasium.Env[Any, Any]], Watch]


def run_in_workers(call: Callable[..., Sequence[Any]], task: Callable[[gymnasium.Env[Any, Any]], T]) -> Sequence[T]:
    """Return what the task makes of each copy, given the function that calls a method of each."""
    call("__setattr__", _TASK, _Task(task))
    return call(_TASK)


class _Task:
    """Becomes an attribute of a copy, and then serves once as its method."""

    def __init__(self, task: Callable[[gymnasium.Env[Any, Any]], Any]) -> None:
        self._task = task

    def __call__(self) -> Any:
        # A function that is an instance's attribute is not told the instance, but the collector knows what holds it.
        holders = gc.get_referrers(self)
        holders += gc.get_referrers(*(holder for holder in holders if type(holder) is dict))
        env = next(
            holder for holder in holders if isinstance(holder, gymnasium.Env) and vars(holder).get(_TASK) is self
        )
        delattr(env, _TASK)
        return self._task(env)


def start_relay(make_watch: MakeWatch, env: gymnasium.Env[Any, Any]) -> None:
    """Watch a worker's copy from now on, in place of any earlier watch."""
    stop_relay(env)
    _relays[id(env)] = _Relay(env, make_watch(env))


def stop_relay(env: gymnasium.Env[Any, Any]) -> None:
    if (relay := _relays.pop(id(env), None)) is not None:
        relay.unhook()


class _Relay:
    """Puts a watch's reports into the `info` of the worker's own calls. Those of any other call wait for the next."""

    def __init__(self, env: gymnasium.Env[Any, Any], watch: Watch) -> None:
        self.is_in_user_call = False
        self._watch = watch
        self._reset_info: dict[str, Any] | None = None  # while it holds reports
        self._unhook = hook(env, reset=self._reset, step=self._step, get_wrapper_attr=self._get_attribute)

    def unhook(self) -> None:
        self._withdraw_reports()
        self._unhook()
        self._watch.unhook()

    def _reset(self, reset: Callable[..., Any], /, **arguments: Any) -> Any:
        if self.is_in_user_call:
            return self._watch.reset(reset, **arguments)
        self.is_in_user_call = True  # as is any call that the copy now makes of itself
        try:
            observation, info = result = self._watch.reset(reset, **arguments)
        finally:
            self.is_in_user_call = False
        if isinstance(info, Mapping) and (reports := self._watch.take()):
            self._reset_info = {**info, REPORTS: reports}
            return observation, self._reset_info
        return result

    def _step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        if self.is_in_user_call:
            return self._watch.step(step, action)
        if self._reset_info is not None:
            self._withdraw_reports()
        self.is_in_user_call = True
        try:
            observation, reward, terminated, truncated, info = result = self._watch.step(step, action)
        finally:
            self.is_in_user_call = False
        if (type(info) is dict or isinstance(info, Mapping)) and (reports := self._watch.take()):
            return observation, reward, terminated, truncated, {**info, REPORTS: reports}
        return result

    def _withdraw_reports(self) -> None:
        """Take the reports out of the last reset's info, which SB3's worker sends again with every step."""
        if self._reset_info is not None:
            del self._reset_info[REPORTS]
            self._reset_info = None

    def _get_attribute(self, get: Callable[[str], Any], name: str) -> Any:
        found = get(name)
        return _UserCall(self, found) if inspect.ismethod(found) or name in ("reset", "step") else found


class _UserCall:
    """A method of a copy that the user has asked for. If it is only fetched, it travels as the method itself."""

    def __init__(self, relay: _Relay, method: Callable[..., Any]) -> None:
        self._relay, self._method = relay, method

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        was_in_call, self._relay.is_in_user_call = self._relay.is_in_user_call, True
        try:
            return self._method(*arguments, **keywords)
        finally:
            self._relay.is_in_user_call = was_in_call

    def __reduce__(self) -> Any:
        return self._method.__reduce__()


_relays: dict[int, _Relay] = {}
"""The relay of each copy in this process, by the id of that."""
