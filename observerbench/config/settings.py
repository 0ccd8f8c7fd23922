"""Filling a typed settings record from loose values, with a message that names the key and the fix."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from decimal import Context, Decimal
from numbers import Integral, Real
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct, convert, inspect, structs
from yaml import SafeLoader

from observerbench.config.yaml_file import normal_key, read_config
from observerbench.schemas.errors import InputError, suggestion

S = TypeVar("S", bound=Struct)
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]


def load_settings(kind: type[S], config: str | os.PathLike[str] | None = None, /, **overrides: object) -> S:
    """Return the settings of a config file, with those overrides that are not None in place of its values."""
    given = {key: value for key, value in overrides.items() if value is not None}
    from_file = {} if config is None else {key: text for key, text in read_config(config).items() if key not in given}
    return kind(**_checked(kind, from_file, f"{config}: "), **_checked(kind, given))


def settings_from(kind: type[S], values: Mapping[str, object]) -> S:
    return kind(**_checked(kind, values))


def _checked(kind: type[Struct], values: Mapping[str, object], where: str = "") -> dict[str, Any]:
    types, checked = {field.name: field.type for field in structs.fields(kind)}, {}
    for key, value in values.items():
        if (name := normal_key(key)) not in types:
            raise InputError(f"{where}Unknown setting {key!r}. {suggestion(name, types)}")
        try:
            checked[name] = convert(_spelt(name, value, inspect.type_info(types[name])), types[name], strict=False)
        except ValueError as error:
            fault = error if isinstance(error, InputError) else f"{name} cannot be {value!r}. {error}."
            raise InputError(f"{where}{fault}") from None
    return checked


def _spelt(key: str, value: Any, kind: inspect.Type) -> Any:
    """Respell a value for msgspec, which knows JSON's forms but not people's `Vision`, `yes`, `.5` and `~`."""
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    word = str(float(value) if isinstance(value, Real) and not isinstance(value, Integral) else value).strip().lower()
    match kind:
        case inspect.UnionType(types=[inner, inspect.NoneType()] | [inspect.NoneType(), inner]):
            return None if word in ("", "~", "null", "none") else _spelt(key, value, inner)
        case inspect.CollectionType(item_type=item):
            items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
            if spelt := [_spelt(key, each, item) for each in items]:
                return spelt
            raise InputError(f"{key} needs at least one value.")
        case inspect.LiteralType(values=choices) if word not in choices:
            raise InputError(f"Unknown {key} {value!r}. {suggestion(str(value), map(str, choices))}")
        case inspect.LiteralType():
            return word
        case inspect.BoolType():
            return SafeLoader.bool_values.get(word, word)
        case inspect.IntType() | inspect.FloatType():
            return _number(key, word.replace("−", "-"), kind)
        case inspect.StrType() if not word:
            raise InputError(f"{key} must be text, found {value!r}.")
    return value


def _number(key: str, text: str, kind: inspect.IntType | inspect.FloatType) -> float:
    whole = isinstance(kind, inspect.IntType)
    if re.fullmatch(r"\d{1,3}(,\d{3})+" if whole else r"[+-]?\d*,\d+(e[+-]?\d+)?", text):
        fix = text.replace(",", "" if whole else ".")
        raise InputError(f"{key} is {text!r}, and a number takes no comma. Did you mean {fix}?")
    number = Decimal(text, Context(traps=[]))  # NaN, if it is no number
    if not number.is_finite() or not math.isfinite(number) or (whole and number != int(number)):
        raise InputError(f"{key} must be a {'whole' if whole else 'finite'} number, found {text!r}.")
    if (kind.ge is not None and number < kind.ge) or (kind.le is not None and number > kind.le):
        span = f"at least {kind.ge}" if kind.le is None else f"from {kind.ge} to {kind.le}"
        raise InputError(f"{key} must be {span}, found {text}.")
    return int(number) if whole else float(number)
