"""Reading the names and values out of the objects that people keep their settings in."""

import argparse
import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

_SETTINGS_CLASS_ENDINGS = ("Config", "Cfg", "Conf", "Args", "Arguments", "Settings", "Params", "Options")


def settings_in(holder: Any) -> dict[Any, Any] | None:
    """Return the settings of a mapping, a record, a class or a plain object, or None for any other value.

    A setting that cannot be read, such as a missing one in OmegaConf, has a marker as its value.
    """
    if _is_mapping(holder):
        return {key: _read(holder.__getitem__, key) for key in holder.keys()}  # noqa: SIM118
    if (fields := _declared_fields(holder)) is None and (inspect.isroutine(holder) or not _has_attributes(holder)):
        return None
    names = dict.fromkeys([*(_class_attributes(holder) if fields is None else fields), *_own_attributes(holder)])
    found = {name: _read(lambda name: getattr(holder, name), name) for name in names if not name.startswith("_")}
    return found | (getattr(holder, "__pydantic_extra__", None) or {})


def is_group_of_settings(value: Any) -> bool:
    """Return whether a value in a config holds further settings, and is not a model, a client or the like."""
    if is_anonymous_group(value) or (_declared_fields(value) is not None and not isinstance(value, type)):
        return True
    kind = value if isinstance(value, type) else type(value)
    if not _has_attributes(value) or callable(value) != isinstance(value, type) or kind.__module__ == "builtins":
        return False
    has_methods = any(inspect.isroutine(member) for name, member in _members(kind) if not name.startswith("_"))
    return (kind.__name__.endswith(_SETTINGS_CLASS_ENDINGS) or not has_methods) and bool(settings_in(value))


def is_anonymous_group(value: Any) -> bool:
    """Return whether a group's type says nothing of its settings, unlike dataclasses named `Adam` and `Sgd`."""
    return _is_mapping(value) or isinstance(value, argparse.Namespace | SimpleNamespace)


def _is_mapping(value: Any) -> bool:
    """Return whether it has a mapping's methods. ml_collections' `ConfigDict` does, and is no `Mapping`."""
    return isinstance(value, Mapping) or all(hasattr(type(value), name) for name in ("keys", "items", "__getitem__"))


def _declared_fields(holder: Any) -> Iterable[str] | None:
    """Name the fields of a dataclass, a named tuple, or a record of attrs, msgspec or pydantic."""
    kind = type(holder)
    if dataclasses.is_dataclass(kind):
        return [*(field.name for field in dataclasses.fields(kind)), *_class_attributes(holder)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    for listing in ("_fields", "__struct_fields__", "model_fields"):
        if isinstance(fields := getattr(kind, listing, None), tuple | dict):
            return list(fields)
    return None


def _has_attributes(holder: Any) -> bool:
    return not inspect.ismodule(holder) and (hasattr(holder, "__dict__") or hasattr(type(holder), "__slots__"))


def _own_attributes(holder: Any) -> Iterable[str]:
    return () if isinstance(holder, type) else getattr(holder, "__dict__", ())


def _class_attributes(holder: Any) -> list[str]:
    """Name the slots, and the values that the class and its bases define. Methods and properties are left out."""
    is_class = isinstance(holder, type)
    return [
        name
        for name, member in _members(holder if is_class else type(holder))
        if not hasattr(type(member), "__get__") or (inspect.ismemberdescriptor(member) and not is_class)
    ]


def _members(kind: type) -> list[tuple[str, Any]]:
    return list({name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}.items())


def _read(get: Any, name: Any) -> Any:
    try:
        return get(name)
    except Exception as error:  # the holder is the user's, and may raise anything
        return f"<not stored: {type(error).__name__}>"
