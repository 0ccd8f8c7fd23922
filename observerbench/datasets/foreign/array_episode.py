"""Checking an episode that is given as arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from observerbench.datasets.foreign.casting import cast_to_space
from observerbench.datasets.foreign.episode import (
    ForeignEpisode,
    KeyPath,
    Step,
    from_the_reset,
    info_rows,
    leaves,
    place_of,
)
from observerbench.datasets.foreign.forms import checked_array, checked_tree, rows
from observerbench.recorder.runs.labels import checked_labels
from observerbench.recorder.spaces import Spaces
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError, suggestion

_REQUIRED = ("observations", "actions", "rewards", "terminations", "truncations")
_KEYS = (*_REQUIRED, "seed", "options", "infos", "extras", "labels")
_OF_AGENT = ("steps", "episode_lengths", "final_observations")


@dataclass(frozen=True, slots=True)
class ArrayEpisode:
    """An episode given as arrays. Observations and actions may be in dictionaries and tuples."""

    observations: Any
    actions: Any
    foreign: ForeignEpisode


def array_episode(number: int, given: Any, spaces: Spaces | None) -> ArrayEpisode:
    """Check an episode, and cast its values to the environment's `spaces` if those are known.

    Its errors name the key, and leave the episode for the caller to name.
    """
    found = _read(given)
    rewards = _rewards(found["rewards"])
    length = len(rewards)
    observations = checked_tree(found["observations"], "observations", length + 1, are_observations=True)
    actions = checked_tree(found["actions"], "actions", length)
    if spaces is not None:
        # The precision of an action changes an environment's arithmetic, so only observations are narrowed.
        observations = cast_to_space(observations, spaces.observation, "observations", narrow_floats=True)
        actions = cast_to_space(actions, spaces.action, "actions")
    flags = [_flags(found[key], key, length) for key in ("terminations", "truncations")]
    infos, extras = _infos(found.get("infos"), length), _extras(found.get("extras"), length)

    def steps() -> Iterator[Step]:
        seen, info = rows(observations), infos()
        yield Step(next(seen), next(info))
        logged = rows(extras) if extras else repeat({})
        yield from map(Step, seen, info, rows(actions), rewards, *flags, logged)

    seed, labels = _seed(found.get("seed")), checked_labels(found.get("labels"))
    foreign = ForeignEpisode(number, length, steps, seed=seed, options=found.get("options"), labels=labels)
    return ArrayEpisode(observations, actions, foreign)


def _read(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"expected a mapping with {', '.join(_REQUIRED)}, found a {type(given).__name__}")
    if missing := [key for key in _REQUIRED if key not in given]:
        raise InputError(f"the key {missing[0]!r} is missing. Its keys are {list(given)}")
    found = {}
    for key in given:
        if key not in (*_KEYS, *_OF_AGENT):
            raise InputError(f"the key {key!r} is unknown. {suggestion(str(key), _KEYS)} Other columns go under extras")
        try:
            found[key] = given[key]
        except (ValueError, OSError) as error:  # as from a .npz file that holds a pickle
            raise InputError(f"{key} cannot be read: {error}") from None
    if np.size(found.get("episode_lengths", 0)) > 1:
        raise InputError("episode_lengths shows several of an agent's episodes. Give each of them apart")
    return found


def _rewards(given: Any) -> list[float]:
    array = _numbers(given, "rewards")
    rewards: list[float] = array.astype(np.float64).tolist()
    return rewards


def _numbers(given: Any, key: str) -> Any:
    """Return one number for each step. Some formats keep them as a column of width one."""
    array = checked_array(given, key)
    if array.dtype.kind not in "biuf" or array.size != len(array):
        raise InputError(f"{key} must have one real number a step, found {array.dtype} of the shape {array.shape}")
    return array.ravel()


def _flags(given: Any, key: str, length: int) -> list[bool]:
    array = checked_tree(_numbers(given, key), key, length)
    if len(wrong := np.flatnonzero((array != 0) & (array != 1))):
        raise InputError(f"{key} must be true or false, and is {array[wrong[0]]} at step {wrong[0]}")
    if len(early := np.flatnonzero(array[:-1])):
        raise InputError(
            f"{key} is true at step {early[0]}, before the last step, {length - 1}. Split the episode there"
        )
    flags: list[bool] = array.astype(bool).tolist()
    return flags


def _seed(given: Any) -> int | None:
    given = as_numpy(given)
    seed = given.item() if isinstance(given, np.ndarray | np.generic) and given.size == 1 else given
    if seed is not None and (type(seed) is not int or not 0 <= seed < 2**64):
        raise InputError(f"seed must be a whole number from 0 to 2**64 - 1, found {given!r:.60}")
    return seed


def _infos(given: Any, length: int) -> Any:
    """Return a function that gives the reset's info and then each step's."""
    if isinstance(given, list) and all(isinstance(info, Mapping) for info in given):
        listed: list[Any] = [{}, *given] if _counted(given, "infos", length) == length else list(given)
        return lambda: iter(listed)
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"infos must be a mapping of arrays or a list of mappings, found a {type(given).__name__}")
    columns: dict[KeyPath, Any] = {}
    for keys, column in leaves(given or {}):
        columns[keys] = _column(column, place := place_of("infos", keys))
        _counted(columns[keys], place, length)
    return lambda: info_rows({keys: from_the_reset(one, len(one), length) for keys, one in columns.items()})


def _counted(column: Any, place: str, length: int) -> int:
    if len(column) - length not in (0, 1):
        raise InputError(f"{place} has {len(column):,} items, and needs {length:,}, or one more for the reset")
    return len(column)


def _extras(given: Any, length: int) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"extras must be a mapping of arrays, found a {type(given).__name__}")
    placed = ((name, column, f"extras[{name!r}]") for name, column in (given or {}).items())
    return {name: checked_tree(_column(column, place), place, length) for name, column, place in placed}


def _column(given: Any, place: str) -> Any:
    """Return a column of values. A list keeps each of its values as it is."""
    return (
        np.fromiter(map(as_numpy, given), object, len(given))
        if isinstance(given, list)
        else checked_array(given, place)
    )
