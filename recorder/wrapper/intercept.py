"""Listening to the methods of a live object, without putting anything between it and those who hold it."""

import functools
from collections.abc import Callable
from typing import Any

Listener = Callable[..., Any]
"""Called with the original method and then the arguments, in its place."""

_ORIGINAL = "_observerbench_original"


def intercept(target: Any, **listeners: Listener) -> Callable[[], None]:
    """Give the object a subclass of its own, in which those methods go through the listeners. Returns the undoing.

    Its attributes stay as they are, and a copy or a pickle of it has the original class.
    """
    kind, original = type(target), original_type(target)

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return object.__new__, (original,), self.__getstate__()

    methods = {name: _method(getattr(kind, name), listener) for name, listener in listeners.items()}
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "__doc__": kind.__doc__}
    metaclass: Any = type(kind)
    if not is_intercepted(target):
        metaclass = _metaclass(metaclass)
    target.__class__ = own = metaclass(
        kind.__name__, (kind,), {**methods, **names, "__reduce_ex__": reduce, _ORIGINAL: original}
    )

    def undo() -> None:
        for name in methods:
            delattr(own, name)
        methods.clear()
        if type(target) is own:
            target.__class__ = kind

    return undo


def is_intercepted(target: object) -> bool:
    return original_type(target) is not type(target)


def original_type(target: object) -> type:
    return getattr(type(target), _ORIGINAL, type(target))


@functools.cache
def _metaclass(base: type) -> type:
    """To its classes, every instance of the original class is their own. SB3 compares two environments so."""

    def is_instance(kind: type, instance: object) -> bool:
        return isinstance(instance, getattr(kind, _ORIGINAL))

    return type(base.__name__, (base,), {"__instancecheck__": is_instance})


def _method(original: Callable[..., Any], listener: Listener) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return listener(original.__get__(self), *arguments, **keywords)

    return functools.wraps(original)(method)
