"""What the flags of `obench record` name: the user's code, and labels."""

import inspect
import json
import re
from collections.abc import Sequence
from typing import Any

from observerbench.replay.options import NamedFunction
from observerbench.schemas.errors import InputError

_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")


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


def labels_from(pairs: Sequence[str]) -> dict[str, Any]:
    """Of `KEY=VALUE`. A JSON number or truth value is that, and anything else is text."""
    labels = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise InputError(f"Expected a label as KEY=VALUE, found {pair!r}.")
        if key in labels:
            raise InputError(f"The label {key} is given twice.")
        labels[key] = json.loads(text) if _JSON_SCALAR.fullmatch(text) else text
    return labels
