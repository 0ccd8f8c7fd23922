"""Any Python value as strict JSON. What JSON cannot hold is described, never refused."""

import dataclasses
import hashlib
import inspect
import math
import os
from collections.abc import Mapping, MutableSequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any

import numpy as np

from observerbench.recorder.runs.settings import is_anonymous_group, is_group_of_settings, settings_in

MAX_PARAMETER_ITEMS = 256
MAX_CONFIG_ITEMS = 65_536
_MAX_CONFIG_ARRAY_ITEMS = 4096
_MAX_DEPTH = 8
_MAX_CONFIG_DEPTH = 32
_MAX_CONFIG_BYTES = 16 * 2**20
_BYTES_PER_ITEM = 32
_MAX_REPEATED_ITEMS = 16_384
_AS_TEXT = (Decimal, Fraction, complex, date, timedelta, range)


def describe(value: Any, limit: int = MAX_PARAMETER_ITEMS, parents: tuple[int, ...] = ()) -> Any:
    """Describe a value. A collection of more than `limit` items is summarised, and no memory address is kept."""
    return _Description(limit).of(value, parents)


def describe_config(config: Any) -> dict[str, Any] | None:
    """Describe every setting of a config, however its groups are nested. None if the value holds no settings."""
    settings = settings_in(config)
    return None if settings is None else _ConfigDescription().of_items(settings, (id(config),))


def describe_component(component: Any) -> dict[str, Any]:
    """Describe a component by its name, its class and its public attributes."""
    parameters = {key: value for key, value in _attributes(component).items() if key != "name"}
    return {
        "name": describe(component.name),
        "class": class_name(component),
        "parameters": {key: describe(value, parents=(id(component),)) for key, value in parameters.items()},
    }


def class_name(value: object) -> str:
    return _qualified(type(value), type(value).__qualname__)


def _qualified(owner: object, name: str) -> str:
    module = getattr(owner, "__module__", None)
    return name if module in (None, "builtins") else f"{module}.{name}"


class _Description:
    """One walk through a value.

    A collection that is reached along several paths is described each time, but only up to a limit in all: a few
    dictionaries that refer to each other have more paths than could ever be walked.
    """

    max_depth = _MAX_DEPTH

    def __init__(self, limit: int) -> None:
        self._limit = self._array_limit = limit
        self._seen: dict[int, object] = {}  # holding each one keeps its id from being used again
        self._repeats_left = max(limit, _MAX_REPEATED_ITEMS)

    def of(self, value: Any, parents: tuple[int, ...]) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            value = float(value) if isinstance(value, np.floating) else value.item()
        if isinstance(value, Enum):
            return f"{class_name(value)}.{value.name}"
        if value is None or isinstance(value, bool) or (isinstance(value, int) and value.bit_length() < 1024):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else repr(value)
        if isinstance(value, str | os.PathLike):
            return os.fsdecode(value).encode(errors="backslashreplace").decode()
        if id(value) in parents or len(parents) >= self.max_depth:
            return {"type": class_name(value)}
        try:
            return self._of_object(value, (*parents, id(value)))
        except Exception:  # the value is the user's, and may raise anything when it is read
            return {"type": class_name(value)}

    def of_items(self, items: Mapping[Any, Any], parents: tuple[int, ...]) -> dict[str, Any]:
        return {_key_text(key): self.of(item, parents) for key, item in items.items()}

    def _of_object(self, value: Any, parents: tuple[int, ...]) -> Any:
        if isinstance(value, _AS_TEXT):
            return str(value)
        if inspect.isroutine(value) or isinstance(value, type | np.ufunc):
            name = getattr(value, "__qualname__", value.__name__)
            return {"type": "class" if isinstance(value, type) else "function", "name": _qualified(value, name)}
        if hasattr(type(value), "__array__"):
            with suppress(TypeError, ValueError, RuntimeError):  # a tensor that is on a GPU, or needs its gradient
                value = np.asarray(value)
        if isinstance(value, np.ndarray):
            small = value.size <= self._array_limit and value.dtype.kind in "biufU"
            return self.of(value.tolist(), parents) if small else _array_summary(value)
        if isinstance(value, bytes | bytearray):
            return {"type": class_name(value), "length": len(value), "sha256": hashlib.sha256(value).hexdigest()}
        if dataclasses.is_dataclass(value):
            return self._of_collection(value, {"type": class_name(value), **_attributes(value)}, parents)
        if isinstance(value, Mapping | list | tuple | set | frozenset):
            return self._of_collection(value, value, parents)
        return {"type": class_name(value)}

    def _of_collection(self, value: Any, items: Any, parents: tuple[int, ...]) -> Any:
        if not self._has_room(value, len(items)):
            return {"type": class_name(value), "length": len(items)}
        if isinstance(items, Mapping):
            return self.of_items(items, parents)
        described = [self.of(item, parents) for item in items]
        return sorted(described, key=repr) if isinstance(items, set | frozenset) else described

    def _has_room(self, value: object, count: int) -> bool:
        if count > self._limit:
            return False
        if id(value) in self._seen:
            if count > self._repeats_left:
                return False
            self._repeats_left -= count
        self._seen[id(value)] = value
        return True


class _ConfigDescription(_Description):
    """A walk that also opens groups of settings, and keeps the whole small enough for one journal record."""

    max_depth = _MAX_CONFIG_DEPTH

    def __init__(self) -> None:
        super().__init__(MAX_CONFIG_ITEMS)
        self._array_limit = _MAX_CONFIG_ARRAY_ITEMS
        self._repeats_left = _MAX_REPEATED_ITEMS
        self._bytes_left = _MAX_CONFIG_BYTES

    def of(self, value: Any, parents: tuple[int, ...]) -> Any:
        if isinstance(value, str) and len(value) > _BYTES_PER_ITEM and not self._spend(len(value)):
            return {"type": "str", "length": len(value)}
        return super().of(value, parents)

    def _of_object(self, value: Any, parents: tuple[int, ...]) -> Any:
        if isinstance(value, MutableSequence) and not isinstance(value, bytearray):
            return self._of_collection(value, value, parents)
        if hasattr(type(value), "__array__") or not is_group_of_settings(value):
            return super()._of_object(value, parents)
        name = _qualified(value, value.__qualname__) if isinstance(value, type) else class_name(value)
        typed = {} if is_anonymous_group(value) else {"type": name}
        return self._of_collection(value, typed | (settings_in(value) or {}), parents)

    def _has_room(self, value: object, count: int) -> bool:
        return super()._has_room(value, count) and self._spend(count * _BYTES_PER_ITEM)

    def _spend(self, size: int) -> bool:
        if size > self._bytes_left:
            return False
        self._bytes_left -= size
        return True


def _key_text(key: object) -> str:
    try:
        return str(key).encode(errors="backslashreplace").decode()
    except ValueError:  # an integer of more digits than Python will write
        return f"<{class_name(key)}>"


def _array_summary(array: np.ndarray[Any, Any]) -> dict[str, Any]:
    summary = {"type": "numpy.ndarray", "shape": list(array.shape), "dtype": str(array.dtype)}
    return summary if array.dtype.hasobject else summary | {"sha256": hashlib.sha256(array.tobytes()).hexdigest()}


def _attributes(value: object) -> dict[str, Any]:
    classes = type(value).__mro__
    slots = [name for kind in classes for name, member in vars(kind).items() if inspect.ismemberdescriptor(member)]
    names = [*getattr(value, "_fields", ()), *slots, *getattr(value, "__dict__", ())]
    return {name: getattr(value, name) for name in names if not name.startswith("_") and hasattr(value, name)}
