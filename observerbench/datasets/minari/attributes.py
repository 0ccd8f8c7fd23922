"""An exported episode's metadata, as attributes that Minari reads back as nested dictionaries."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from observerbench.datasets.foreign.episode import KeyPath, leaves, place_of
from observerbench.datasets.minari.infos import regular_array
from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.minari.names import OPTIONS, escaped, is_name
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.contents import contents_of
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.redaction import redacted
from observerbench.schemas.values import decode


def label_attributes(episode: EpisodeLog, redaction: Redaction, note: Callable[[str], None]) -> dict[str, Any]:
    labels = redaction.value(episode.labels, "labels")
    return _flattened("labels", {escaped(name): value for name, value in labels.items()}, note)


def reset_attributes(episode: EpisodeLog, redaction: Redaction, note: Callable[[str], None]) -> dict[str, Any]:
    """Return a reset's seed and options. Attributes have no tuples or None, so options are also kept as stored."""
    start = redacted(episode.start, redaction)
    found: dict[str, Any] = {} if start.seed is None else {"seed": start.seed}
    if decode(contents_of(episode).reset_options()) is None:
        return found
    stored = cast(EnvStart, start.env).options
    options = decode(stored)
    if not isinstance(options, Mapping):
        note("the reset options are left out of Minari's own, as they are not a dictionary")
        options = {}
    flat, kinds = _flattened("options", options, note), [type(value) for _, value in leaves(options)]
    if not 0 < len(flat) == len(kinds) or not set(kinds) <= {bool, int, float, str}:
        found[OPTIONS] = np.frombuffer(stored, np.uint8)
    return found | flat


def _flattened(name: str, tree: Mapping[Any, Any], note: Callable[[str], None]) -> dict[str, Any]:
    found = {}
    for keys, value in leaves(tree):
        if (attribute := _attribute(keys, value)) is None:
            note(f"{place_of(name, keys)} is left out of Minari's {name}, as HDF5 has no such name or value")
        else:
            found["/".join((name, *keys))] = attribute
    return found


def _attribute(keys: KeyPath, value: Any) -> Any:
    if not all(map(is_name, keys)) or (array := regular_array(value)) is None:
        return None
    return array.astype(libraries().h5py.string_dtype()) if array.dtype == object else array
