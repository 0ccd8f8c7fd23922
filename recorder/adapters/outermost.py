"""Finding the outermost environments of a program that tells us of none.

An environment is outermost if the program resets it, and no other environment does. So `reset` and the constructor of
every class of environment are patched to keep track of whether a thread is inside one. `step` is left alone, and an
environment that is not recorded steps at no cost.

Nothing heavy is imported here, because this runs in the middle of the program's own imports.
"""

import functools
import inspect
import multiprocessing.process
import threading
from collections.abc import Callable
from typing import Any, cast
from weakref import WeakValueDictionary

Call = Callable[..., Any]
OnReset = Callable[[Any, Call, tuple[Any, ...], dict[str, Any]], Any]
"""Called in place of an outermost reset, with the environment, its bound method, and the arguments."""

_IS_WORKER = "observerbench_is_inside"
_PATCHED = "observerbench_patched"


class _Thread(threading.local):
    is_inside = False
    resets = 0
    """How many resets have reached an environment's own method."""


thread = _Thread()
_on_reset: OnReset | None = None
_left_alone: WeakValueDictionary[int, Any] = WeakValueDictionary()


def watch(on_reset: OnReset, before_process: Callable[[], None]) -> None:
    """Send outermost resets to `on_reset`. `before_process` is called before the program starts a process of its own.

    A process that an environment starts is one of its workers, and has no outermost environments.
    """
    global _on_reset
    _on_reset = on_reset
    start = multiprocessing.process.BaseProcess.start

    @functools.wraps(start)
    def start_process(process: Any) -> None:
        if thread.is_inside:
            process._config[_IS_WORKER] = True  # every start method hands this on, to further children too
        else:
            before_process()
        start(process)

    multiprocessing.process.BaseProcess.start = start_process  # type: ignore[method-assign, assignment]


def watch_family(base: type) -> None:
    """Patch a class of environments, the subclasses that it has, and those that are yet to be defined."""
    earlier = vars(base).get("__init_subclass__")

    def init_subclass(kind: type, /, **keywords: Any) -> None:
        if earlier is None:
            super(base, kind).__init_subclass__(**keywords)  # type: ignore[arg-type]
        else:
            earlier.__func__(kind, **keywords)
        _patch_class(kind)

    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[method-assign, assignment]
    family = [base]
    for kind in family:
        _patch_class(kind)
        family += type.__subclasses__(kind)


def leave_alone(env: Any) -> None:
    """Never count this environment as outermost, under any wrappers. It is one that we replay in."""
    if _on_reset is not None:
        _left_alone[id(env.unwrapped)] = env.unwrapped


def _is_worker() -> bool:
    """Return whether an environment started this process."""
    return _IS_WORKER in multiprocessing.process.current_process()._config  # type: ignore[attr-defined]


def inside(call: Call, /, *arguments: Any, **keywords: Any) -> Any:
    """Make a call in which no environment counts as outermost."""
    was_inside, thread.is_inside = thread.is_inside, True
    try:
        return call(*arguments, **keywords)
    finally:
        thread.is_inside = was_inside


def _patch_class(kind: type) -> None:
    if _is_unpatched(constructor := vars(kind).get("__init__")):
        kind.__init__ = _patched(constructor, _construct)  # type: ignore[misc]
    for name in ("reset", "reset_async", "async_reset"):
        if _is_unpatched(method := inspect.getattr_static(kind, name, None)):  # it may be that of a mixin
            setattr(kind, name, _patched(method, _reset))


def _is_unpatched(method: Any) -> bool:
    return inspect.isfunction(method) and vars(method).get(_PATCHED) != id(method.__code__)


def _patched(method: Any, through: Call) -> Call:
    @functools.wraps(method)
    def patched(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return through(self, method, arguments, keywords)

    vars(patched)[_PATCHED] = id(cast(Any, patched).__code__)  # a user's decorator would copy a plain mark
    return patched


def _construct(env: Any, method: Call, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return inside(method, env, *arguments, **keywords)


def _reset(env: Any, method: Call, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if thread.is_inside or _on_reset is None or _is_worker():
        thread.resets += 1
        return method(env, *arguments, **keywords)
    if _left_alone and id(env.unwrapped) in _left_alone:
        return inside(method, env, *arguments, **keywords)
    return inside(_on_reset, env, method.__get__(env), arguments, keywords)
