"""What the flags of `obench record` name: the user's code."""

import inspect
from typing import Any

from observerbench.replay.options import NamedFunction
from observerbench.schemas.errors import InputError


def named_object(name: str, method: str) -> Any:
    """`MODULE:NAME` is an object with this method, or a class or function that makes one from no arguments."""
    found = NamedFunction(name).find()
    if callable(found) and (isinstance(found, type) or not hasattr(found, method)):
        try:
            inspect.signature(found).bind()
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} cannot be called without arguments: {error}. Name an instance.") from None
        found = found()
    if not hasattr(found, method):
        raise InputError(f"{name} gives {found!r}, which has no method {method}.")
    return found
