"""Filling a typed settings record from loose values, with a message that names the key and the fix."""

import math
import os
import re
from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct, inspect

from observerbench.config.yaml_file import normal_key, read_config
from observerbench.schemas.errors import InputError, suggestion

S = TypeVar("S", bound=Struct)

_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_NOTHING = {"", "~", "null", "none"}
_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


def load_settings(kind: type[S], config: str | os.PathLike[str] | None = None, /, **overrides: object) -> S:
    """The file's values, under those overrides that are not None."""
    given = {key: value for key, value in overrides.items() if value is not None}
    try:
        from_file = {} if config is None else _checked(kind, _without(read_config(config), given))
    except _SettingError as error:
        raise InputError(f"{config}: {error}") from None
    return kind(**from_file, **_checked(kind, given))


def settings_from(kind: type[S], values: Mapping[str, object]) -> S:
    return kind(**_checked(kind, values))


class _SettingError(InputError):
    pass


def _without(values: Mapping[str, object], others: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if key not in others}


def _checked(kind: type[Struct], values: Mapping[str, object]) -> dict[str, Any]:
    info: Any = inspect.type_info(kind)
    types = {field.name: field.type for field in info.fields}
    checked = {}
    for key, value in values.items():
        if (name := normal_key(key)) not in types:
            raise _SettingError(f"Unknown setting {key!r}. {suggestion(name, types)}")
        checked[name] = _convert(name, value, types[name])
    return checked


def _convert(key: str, value: Any, kind: inspect.Type) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    word = value.strip().lower() if isinstance(value, str) else None
    match kind:
        case inspect.UnionType(types=types):
            (inner,) = (member for member in types if not isinstance(member, inspect.NoneType))
            return None if value is None or word in _NOTHING else _convert(key, value, inner)
        case inspect.IntType() | inspect.FloatType():
            return _in_range(key, _number(key, value, whole=isinstance(kind, inspect.IntType)), kind)
        case inspect.BoolType():
            if isinstance(value, bool | np.bool_) or word in _TRUTH:
                return bool(value) if word is None else _TRUTH[word]
            raise _SettingError(f"{key} must be true or false, found {value!r}.")
        case inspect.LiteralType(values=choices):
            if word not in choices:
                raise _SettingError(f"Unknown {key} {value!r}. {suggestion(str(value), map(str, choices))}")
            return word
        case inspect.CollectionType(item_type=item):
            items = value if isinstance(value, list | tuple | range | np.ndarray) else [value]
            if not len(items):
                raise _SettingError(f"{key} needs at least one value.")
            return tuple(_convert(key, each, item) for each in items)
    if not word:
        raise _SettingError(f"{key} must be text, found {value!r}.")
    return value


def _number(key: str, value: Any, *, whole: bool) -> int | float:
    number: Decimal | None = None
    if isinstance(value, str):
        text = value.strip().replace("−", "-")
        if _NUMBER.fullmatch(text):
            number = Decimal(text)
        elif re.fullmatch(r"\d{1,3}(,\d{3})+" if whole else r"[+-]?\d*,\d+([eE][+-]?\d+)?", text):
            fix = text.replace(",", "" if whole else ".")
            raise _SettingError(f"{key} is {value!r}, and a number takes no comma. Did you mean {fix}?")
    elif isinstance(value, Real) and not isinstance(value, bool):
        number = Decimal(int(value) if isinstance(value, Integral) else float(value))
    if number is None or not math.isfinite(number) or (whole and number != number.to_integral_value()):
        raise _SettingError(f"{key} must be a {'whole' if whole else 'finite'} number, found {value!r}.")
    return int(number) if whole else float(number)


def _in_range(key: str, number: float, kind: inspect.IntType | inspect.FloatType) -> float:
    if kind.gt is not None and number <= kind.gt:
        raise _SettingError(f"{key} must be above {kind.gt}, found {number}.")
    if (kind.ge is not None and number < kind.ge) or (kind.le is not None and number > kind.le):
        span = f"at least {kind.ge}" if kind.le is None else f"from {kind.ge} to {kind.le}"
        raise _SettingError(f"{key} must be {span}, found {number}.")
    return number
