"""Listening to the methods of a live object, without putting anything between it and those who hold it."""

import functools
from collections.abc import Callable
from typing import Any

Listener = Callable[..., Any]
"""Called with the original method and then the arguments, in its place."""

_ORIGINAL = "_observerbench_original"


def hook(target: Any, **listeners: Listener) -> Callable[[], None]:
    """Send these methods of an object through the listeners, and return a function that removes the hooks.

    The object gets a subclass of its own. Its attributes stay as they are, and a copy or a pickle of it has the
    original class.
    """
    kind, original = type(target), original_type(target)

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return object.__new__, (original,), self.__getstate__()

    methods = {name: _method(target, kind, name, listener) for name, listener in listeners.items()}
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "__doc__": kind.__doc__}
    metaclass: Any = type(kind)
    if kind is original:
        metaclass = _metaclass(metaclass)
    target.__class__ = own = metaclass(
        kind.__name__, (kind,), {**methods, **names, "__reduce_ex__": reduce, _ORIGINAL: original}
    )

    def unhook() -> None:
        for name in methods:
            delattr(own, name)
        methods.clear()
        if type(target) is own:
            target.__class__ = kind

    return unhook


def original_type(target: object) -> type:
    """Return the class that the object had before any hooks."""
    return getattr(type(target), _ORIGINAL, type(target))


@functools.cache
def _metaclass(base: type) -> type:
    """Return a metaclass whose classes count instances of the original as their own, as SB3's checks need."""

    def is_instance(kind: type, instance: object) -> bool:
        return isinstance(instance, getattr(kind, _ORIGINAL))

    return type(base.__name__, (base,), {"__instancecheck__": is_instance})


def _method(target: Any, kind: type, name: str, listener: Listener) -> Any:
    """Bind the listener to the method that it stands in for, so that a hooked call has no Python frame in between."""
    original = getattr(target, name)
    hooked = functools.update_wrapper(functools.partial(listener, original), original)
    return _OverAttribute(kind, name, hooked) if name in vars(target) else staticmethod(hooked)


class _OverAttribute:
    """A hook for a method that the user has replaced on the object itself, which would hide any plain method."""

    def __init__(self, kind: type, name: str, hooked: Listener) -> None:
        self._kind, self._name, self._current = kind, name, hooked

    def __get__(self, target: object, owner: type) -> Any:
        return getattr(self._kind, self._name) if target is None else self._current

    def __set__(self, target: object, replacement: Listener) -> None:
        self._current = vars(target)[self._name] = replacement
