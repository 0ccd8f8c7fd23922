"""An exported episode's metadata, as attributes that Minari reads back as nested dictionaries."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from observerbench.datasets.foreign.episode import KeyPath, leaves, place_of
from observerbench.datasets.minari.infos import regular_array
from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.minari.names import GENERATOR, OPTIONS, escaped, is_name
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.values import env_start
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events.episodes import NO_OPTIONS, EpisodeStarted
from observerbench.schemas.redaction import redacted
from observerbench.schemas.unwrapped import UnwrappedReset
from observerbench.schemas.values import decode


def label_attributes(episode: EpisodeLog, redaction: Redaction, note: Callable[[str], None]) -> dict[str, Any]:
    labels = redaction.value(episode.labels, "labels")
    return _flattened("labels", {escaped(name): value for name, value in labels.items()}, note)


def own_reset_attributes(
    episode: EpisodeLog, reset: UnwrappedReset | None, redaction: Redaction, note: Callable[[str], None]
) -> dict[str, Any]:
    """Return the seed and options of a reset that the unwrapped environment got, and without a seed its generator."""
    if reset is None:
        note("the environment was not reset, and goes on from the episode before")
        return {}
    start = replace(episode.start, seed=reset.seed, env=replace(env_start(episode), options=reset.options))
    found = reset_attributes(start, redaction, note)
    if reset.generator is not None and reset.emulator_state is None:
        found[GENERATOR] = np.frombuffer(reset.generator, np.uint8)
    return found


def reset_attributes(started: EpisodeStarted, redaction: Redaction, note: Callable[[str], None]) -> dict[str, Any]:
    """Return a reset's seed and options. Attributes have no tuples or None, so options are also kept as stored."""
    start = redacted(started, redaction)
    found: dict[str, Any] = {} if start.seed is None else {"seed": start.seed}
    stored = getattr(start.env, "options", NO_OPTIONS)
    if (options := decode(stored)) is None:
        return found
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
