"""One stored Minari episode, with its metadata, as a foreign episode."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any, get_args

import numpy as np

from observerbench.datasets.foreign.casting import cast_step
from observerbench.datasets.foreign.episode import (
    ABSENT,
    ForeignEpisode,
    KeyPath,
    Step,
    foreign_reward,
    info_rows,
    leaves,
    nested,
    place_of,
)
from observerbench.datasets.minari.names import EXTRAS, GENERATOR, OPTIONS, PRESENT, unescaped
from observerbench.datasets.minari.source import StoredEpisode
from observerbench.recorder.runs.labels import checked_labels
from observerbench.recorder.spaces import Space, Spaces
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import Split, split_of
from observerbench.schemas.values import decode

MAX_EPISODE_STEPS = 10**8
# These keys of the metadata have a field of their own here, or follow from the steps.
_NOT_LABELS = {"id", "total_steps", "seed", "options", OPTIONS, GENERATOR, "split", "labels"}
_NOT_LABELS |= {f"rewards_{name}" for name in ("sum", "mean", "std", "min", "max")}
_EXPORTED_ID = re.compile(r"[a-z0-9]{10}-\d{4,}")


def foreign_episode(number: int, stored: StoredEpisode, spaces: Spaces, note: Callable[[str], None]) -> ForeignEpisode:
    """Read one of Minari's episodes. `note` is told of whatever is changed on the way."""
    if not 0 <= stored.steps <= MAX_EPISODE_STEPS:
        raise ValueError(f"episode {number} has {stored.steps:,} steps, and the limit is {MAX_EPISODE_STEPS:,}")
    metadata, seed = stored.metadata, seed_of(stored)
    if seed is None and str(given := metadata.get("seed")) != "None":
        note(f"the seed {given} is left out, as it is not a whole number from 0 to 2**64 - 1")
    split: Any = str(metadata.get("split", "train" if seed is None else split_of(seed)))
    if split not in (get_args(Split) if seed is None else [split_of(seed)]):
        note(f"the split {split!r} is left out, as an imported episode has that of its seed, or else train")
        split = "train"
    for keys in stored.whole_infos():
        note(f"{place_of('info', keys)} has no item for each step, so the whole of it is in the reset's info")
    return ForeignEpisode(
        number,
        stored.steps,
        partial(_steps, number, stored, spaces),
        seed=seed,
        options=decode(bytes(metadata[OPTIONS])) if OPTIONS in metadata else _python_values(metadata.get("options")),
        labels=_labels(metadata, note),
        split=split,
        generator=bytes(metadata[GENERATOR]) if seed is None and GENERATOR in metadata else None,
    )


def seed_of(stored: StoredEpisode) -> int | None:
    """Return the episode's seed, or None if it has no valid one. Some datasets store the text `None`."""
    given: Any = stored.metadata.get("seed")
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (seed := int(given)) < 2**64 and (isinstance(given, str | bytes) or seed == given):
            return seed
    return None


def _steps(number: int, stored: StoredEpisode, spaces: Spaces) -> Iterator[Step]:
    observations = stored.values("observations", spaces.observation)
    infos = info_rows(_with_gaps(stored.infos()))
    unequal = ValueError(f"episode {number} has columns of unequal lengths")
    if (first := next(observations, None)) is None:
        raise unequal

    def cast(value: Any, space: Space, name: str, step: int) -> Any:
        try:
            return cast_step(value, space, name, step)
        except InputError as error:
            raise InputError(f"In Minari episode {number}, {error}. Nothing was imported.") from None

    yield Step(cast(first, spaces.observation, "observations", 0), next(infos))
    rest = (stored.values(name, None) for name in ("rewards", "terminations", "truncations"))
    for step, row in enumerate(zip_longest(stored.values("actions", spaces.action), observations, *rest)):
        if any(value is None for value in row):
            raise unequal
        action, observation, reward, terminated, truncated = row
        action = cast(action, spaces.action, "actions", step)
        observation = cast(observation, spaces.observation, "observations", step + 1)
        info = next(infos)
        extras = info.pop(EXTRAS) if isinstance(info.get(EXTRAS), dict) else {}
        extras = {unescaped(name): value for name, value in extras.items()}
        yield Step(observation, info, action, foreign_reward(reward), bool(terminated), bool(truncated), extras)


def _with_gaps(columns: dict[KeyPath, Iterator[Any]]) -> dict[KeyPath, Iterator[Any]]:
    """Put back a column's gaps, which an export fills and gives a mask."""
    for keys in list(columns):
        if keys in columns and (mask := columns.pop((PRESENT, *keys), None)) is not None:
            columns[keys] = map(lambda value, present: value if present else ABSENT, columns[keys], mask)
    return columns


def _python_values(options: Any) -> Any:
    """Return reset options in Python's types. HDF5 gives numbers back as NumPy's, and a list of texts as an array."""
    if not isinstance(options, dict):
        return options
    return nested({keys: value.tolist() if _was_plain(value) else value for keys, value in leaves(options)})


def _was_plain(value: Any) -> bool:
    return isinstance(value, np.bool_ | np.int64 | np.float64) or getattr(value, "dtype", None) == np.dtype(object)


def _labels(metadata: dict[str, Any], note: Callable[[str], None]) -> dict[str, Any]:
    own = metadata.get("labels", {})
    found = {key: value for key, value in metadata.items() if key not in _NOT_LABELS}
    if _EXPORTED_ID.fullmatch(str(found.get("episode_id"))):  # it gets an id of its own here
        del found["episode_id"]
    labels: dict[str, Any] = {}
    found |= {unescaped(name): value for name, value in own.items()} if isinstance(own, dict) else {"labels": own}
    for keys, value in leaves(found):
        try:
            labels |= checked_labels({"/".join(keys): value})
        except InputError:
            note(f"{place_of('metadata', keys)} is left out, as a label is a short text, a number or a truth value")
    return labels
