"""The plain equivalents of values that the codec has no form for."""

import dataclasses
import sys
import uuid
from collections import deque
from collections.abc import Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any

import numpy as np


def plain_equivalent(value: Any) -> Any:
    """Return a value's plain equivalent, or the value if it has none. What a container holds is left as it is."""
    if isinstance(value, Enum):
        return plain_equivalent(value.value)
    if isinstance(value, Set):
        return sorted(
            value, key=lambda item: (type(item).__name__, item if isinstance(item, int | float) else 0, repr(item))
        )
    if isinstance(value, list | deque | range):
        return list(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, PurePath | Decimal | Fraction | uuid.UUID):
        return str(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, complex):
        return np.complex128(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype.kind in "OVTU" else np.asarray(value)
    return as_numpy(value)


def as_numpy(value: Any) -> Any:
    """Return a torch or JAX array as a NumPy one, from any device, and anything else as it is."""
    if isinstance(value, np.ndarray | np.generic) or not hasattr(type(value), "__array__"):
        return value
    try:
        if (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor):
            return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):  # such as a sparse tensor
        return value
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
