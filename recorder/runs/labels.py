"""Labels and configs, as the JSON that is stored."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from observerbench.recorder.runs.describe import class_name, describe, describe_config
from observerbench.recorder.runs.provenance import checked_name
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.equivalents import plain_equivalent
from observerbench.schemas.errors import InputError, warn
from observerbench.schemas.redaction import notice_of

MAX_LABEL_BYTES = 1024
_WHAT_A_LABEL_IS = f"text of at most {MAX_LABEL_BYTES:,} bytes, a finite number, True or False"


def checked_labels(labels: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the labels as plain values, and refuse any that cannot be stored as it is. None takes a label away."""
    checked = {}
    for name, given in _named(labels):
        value = checked[checked_name("label", name)] = _plain(given)
        if isinstance(value, str) and len(value.encode(errors="replace")) > MAX_LABEL_BYTES:
            raise InputError(f"The label {name} is over the limit of {MAX_LABEL_BYTES:,} bytes.")
        if not _is_label(value):
            raise InputError(f"The label {name} must be {_WHAT_A_LABEL_IS}, found {_as_text(name, value)}.")
    return checked


def training_labels(labels: Mapping[str, Any] | None, say: Callable[[str], None] = warn) -> dict[str, Any]:
    """Return the labels of a training run, which no value may end. One that is no label is stored as text.

    `say` is told of each such label, in the same words whatever its value.
    """
    kept = {}
    for given_name, given in _named(labels):
        name, value = checked_name("label", describe(given_name)), _plain(given)
        if not _is_label(value):
            say(f"The label {name} is not {_WHAT_A_LABEL_IS}, so as much of it as fits is stored as text.")
            value = _as_text(name, value)
        kept[name] = value
    return kept


def without_credentials(labels: dict[str, Any], say: Callable[[str], None] = warn) -> dict[str, Any]:
    """Redact labels ahead of the writer, for a caller that keeps them elsewhere first or writes them many times."""
    redaction = Redaction()
    kept: dict[str, Any] = redaction.value(labels, "labels")
    if redaction.places:
        say(notice_of(redaction))
    return kept


def labels_text(labels: Mapping[str, Any] | None) -> str | None:
    checked = checked_labels(labels)
    return json.dumps(checked) if checked else None


def _named(labels: Mapping[str, Any] | None) -> Iterable[tuple[str, Any]]:
    if labels is not None and not isinstance(labels, Mapping):
        raise InputError(f"Labels must be a mapping of names to values, found a {class_name(labels)}.")
    return (labels or {}).items()


def _plain(given: Any) -> Any:
    value = given
    with suppress(Exception):  # the value is the user's, and may raise anything when it is read
        value = plain_equivalent(given)
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value


def _is_label(value: Any) -> bool:
    if isinstance(value, str):
        return describe(value) == value and len(value.encode()) <= MAX_LABEL_BYTES
    if isinstance(value, int):
        return value.bit_length() < 1024
    return value is None or (isinstance(value, float) and math.isfinite(value))


def _as_text(name: str, value: Any) -> str:
    # Redacting comes first, as the cut could leave a part of a credential that no rule would know.
    described = Redaction().value(describe(value), name, name)
    text = described if isinstance(described, str) else json.dumps(described)
    if len(data := text.encode()) <= MAX_LABEL_BYTES:
        return text
    return data[: MAX_LABEL_BYTES - len("…".encode())].decode(errors="ignore") + "…"


def config_text(config: Any) -> str | None:
    """Return a config's settings as a JSON object. What JSON cannot hold is described, never refused."""
    if config is None:
        return None
    if (described := describe_config(config)) is None:
        raise InputError(
            f"The config must hold named settings, as a mapping or a dataclass does, found a {class_name(config)}."
        )
    return json.dumps(described, allow_nan=False)


def checked_keys(keys: str | Sequence[str]) -> tuple[str, ...]:
    """Check keys of `info`, of which one may be given alone, and return them."""
    given = (keys,) if isinstance(keys, str) else tuple(keys) if isinstance(keys, Iterable) else (keys,)
    return tuple(checked_name("info key", key) for key in given)


def run_notes(config: Any, labels: Mapping[str, Any] | None, ignore_info: Sequence[str] | None) -> dict[str, Any]:
    """Return the fields of `RunStarted` that hold the config, the labels and the ignored keys."""
    kept = training_labels(labels)
    return {
        "config": config_text(config),
        "labels": json.dumps(kept) if kept else None,
        "ignore_info": checked_keys(ignore_info or ()) or None,
    }
