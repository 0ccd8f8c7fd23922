"""The spaces that flat Parquet and Minari hold: values of a fixed shape, and text."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from observerbench.datasets.foreign.forms import covering
from observerbench.recorder.spaces import ARRAY_SPACES, CustomSpace, Space, Spaces
from observerbench.replay.arrays.assembly import assemble
from observerbench.replay.arrays.transitions import Transitions
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.options import MakeEnv
from observerbench.schemas.errors import InputError
from observerbench.schemas.lists import in_lists

_ReadValues = Callable[[], Iterator[Any]]

_VALUES_AT_ONCE = 64


def regular_spaces(
    shared: Spaces, indexes: Sequence[EpisodeIndex], kind: str, form: str, make_env: MakeEnv | None
) -> Spaces:
    """Return the spaces to declare. A custom one whose values are all text, as in MiniGrid, becomes a `Text`."""

    def chunks() -> Iterator[Transitions]:
        return (chunk for index in indexes for chunk in assemble(index, kind, make_env=make_env))

    def observations() -> Iterator[Any]:
        return (value for chunk in chunks() for value in chunk.frames.tolist())

    def actions() -> Iterator[Any]:
        return (value for chunk in chunks() for value in chunk.actions.tolist())

    return Spaces(_regular(shared.observation, observations, form), _regular(shared.action, actions, form))


def stands_for(written: Space, own: Space) -> bool:
    """Return whether a dataset's space is a live environment's, but for a `Text` in place of one of its own."""
    if isinstance(written, spaces.Dict) and isinstance(own, spaces.Dict):
        return written.keys() == own.keys() and all(stands_for(item, own[key]) for key, item in written.items())
    if isinstance(written, spaces.Tuple) and isinstance(own, spaces.Tuple):
        return len(written) == len(own) and all(map(stands_for, written.spaces, own.spaces))
    standard = isinstance(own, (*ARRAY_SPACES, spaces.Text, spaces.Dict, spaces.Tuple))
    return written == own if standard else isinstance(written, spaces.Text)


def _regular(space: Space, values: _ReadValues, form: str) -> Space:
    if isinstance(space, spaces.Dict) and len(space):
        return spaces.Dict([(key, _regular(item, partial(_items, values, key), form)) for key, item in space.items()])
    if isinstance(space, spaces.Tuple) and len(space):
        return spaces.Tuple(_regular(item, partial(_items, values, at), form) for at, item in enumerate(space.spaces))
    if isinstance(space, (*ARRAY_SPACES, spaces.Text)):
        return space
    if isinstance(space, CustomSpace) and (text := _text_space(values())) is not None:
        return text
    raise InputError(f"The {form} format cannot hold the space {space}. An archive can: --format archive")


def _items(values: _ReadValues, key: Any) -> Iterator[Any]:
    for value in values():
        try:
            yield value[key]
        except (LookupError, TypeError):
            yield None


def _text_space(values: Iterator[Any]) -> Space | None:
    found = None
    for some in in_lists(values, _VALUES_AT_ONCE):
        if not isinstance(found := covering(np.fromiter(some, object, len(some)), found), spaces.Text):
            return None
    return found
