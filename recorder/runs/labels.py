"""Labels and configs, as the JSON that is stored."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from observerbench.recorder.runs.describe import describe
from observerbench.recorder.runs.provenance import checked_name
from observerbench.schemas.equivalents import plain_equivalent
from observerbench.schemas.errors import InputError

MAX_LABEL_BYTES = 1024
MAX_CONFIG_ITEMS = 4096


def checked_labels(labels: Mapping[str, Any] | None) -> dict[str, Any]:
    """A label is text, a finite number or a truth value. None takes one away."""
    if labels is not None and not isinstance(labels, Mapping):
        raise InputError(f"Labels must be a mapping of names to values, found {labels!r}.")
    return {checked_name("label", name): _checked(name, value) for name, value in (labels or {}).items()}


def labels_text(labels: Mapping[str, Any] | None) -> str | None:
    checked = checked_labels(labels)
    return json.dumps(checked) if checked else None


def _checked(name: str, given: Any) -> Any:
    value = plain_equivalent(given)
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if not (value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))):
        raise InputError(f"The label {name} must be text, a finite number, True or False, found {given!r}.")
    if isinstance(value, str) and len(checked_name(f"label {name}", value or " ").encode()) > MAX_LABEL_BYTES:
        raise InputError(f"The label {name} is over the limit of {MAX_LABEL_BYTES:,} bytes.")
    return value


def config_text(config: Any) -> str | None:
    """A mapping, a dataclass or an argparse namespace. What JSON cannot hold is described, never refused."""
    if config is None:
        return None
    if not isinstance(config, Mapping):
        if isinstance(config, type) or not hasattr(config, "__dict__"):
            raise InputError(f"The config must be a mapping of settings, such as vars(args), found {config!r}.")
        config = vars(config)
    return json.dumps(describe(config, MAX_CONFIG_ITEMS), allow_nan=False)


def checked_keys(keys: str | Sequence[str]) -> tuple[str, ...]:
    """Of `info`. One may be given alone."""
    given = (keys,) if isinstance(keys, str) else tuple(keys) if isinstance(keys, Iterable) else (keys,)
    return tuple(checked_name("info key", key) for key in given)


def run_notes(config: Any, labels: Mapping[str, Any] | None, ignore_info: Sequence[str] | None) -> dict[str, Any]:
    """The fields of `RunStarted` that hold these."""
    return {
        "config": config_text(config),
        "labels": labels_text(labels),
        "ignore_info": checked_keys(ignore_info or ()) or None,
    }
