"""Checks of the arguments that training reads share."""

from numbers import Integral

from observerbench.schemas.errors import InputError


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, found {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} can be at most {most:,}, found {value!r}.")
