"""Any Python value as strict JSON. What JSON cannot hold is described, never refused."""

import dataclasses
import hashlib
import inspect
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any

import numpy as np

MAX_PARAMETER_ITEMS = 256
_MAX_DEPTH = 8
_AS_TEXT = (Decimal, Fraction, complex, date, timedelta, range)


def describe(value: Any, limit: int = MAX_PARAMETER_ITEMS, parents: tuple[int, ...] = ()) -> Any:
    """A collection of more than `limit` items is summarised. No description holds a memory address."""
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
    if isinstance(value, _AS_TEXT):
        return str(value)
    if inspect.isroutine(value) or isinstance(value, type | np.ufunc):
        name = getattr(value, "__qualname__", value.__name__)
        return {"type": "class" if isinstance(value, type) else "function", "name": _qualified(value, name)}
    if id(value) in parents or len(parents) >= _MAX_DEPTH:
        return {"type": class_name(value)}
    return _container(value, limit, (*parents, id(value)))


def describe_component(component: Any) -> dict[str, Any]:
    """Its name, its class and its public attributes."""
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


def _container(value: Any, limit: int, parents: tuple[int, ...]) -> Any:
    if hasattr(type(value), "__array__"):
        with suppress(TypeError, ValueError, RuntimeError):  # a tensor that is on a GPU, or needs its gradient
            value = np.asarray(value)
    if isinstance(value, np.ndarray):
        small = value.size <= limit and value.dtype.kind in "biufU"
        return describe(value.tolist(), limit, parents) if small else _array_summary(value)
    if isinstance(value, bytes | bytearray):
        return {"type": class_name(value), "length": len(value), "sha256": hashlib.sha256(value).hexdigest()}
    if dataclasses.is_dataclass(value):
        value = {"type": class_name(value), **_attributes(value)}
    if not isinstance(value, Mapping | list | tuple | set | frozenset):
        return {"type": class_name(value)}  # its attributes could be a client's credentials
    if len(value) > limit:
        return {"type": class_name(value), "length": len(value)}
    if isinstance(value, Mapping):
        return {describe(str(key)): describe(item, limit, parents) for key, item in value.items()}
    items = [describe(item, limit, parents) for item in value]
    return sorted(items, key=repr) if isinstance(value, set | frozenset) else items


def _array_summary(array: np.ndarray[Any, Any]) -> dict[str, Any]:
    summary = {"type": "numpy.ndarray", "shape": list(array.shape), "dtype": str(array.dtype)}
    return summary if array.dtype.hasobject else summary | {"sha256": hashlib.sha256(array.tobytes()).hexdigest()}


def _attributes(value: object) -> dict[str, Any]:
    classes = type(value).__mro__
    slots = [name for kind in classes for name, member in vars(kind).items() if inspect.ismemberdescriptor(member)]
    names = [*getattr(value, "_fields", ()), *slots, *getattr(value, "__dict__", ())]
    return {name: getattr(value, name) for name in names if not name.startswith("_") and hasattr(value, name)}
