"""Many values of one Gymnasium space as arrays, with the dtypes that were recorded."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from observerbench.recorder.runs.copies import copy_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.wrapper.spaces import ARRAY_SPACES, CustomSpace, Space, Spaces
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.arrays.reading import Outcome
from observerbench.schemas.errors import InputError
from observerbench.schemas.layout import layout_of

T = TypeVar("T")


def shared_spaces(episodes: Sequence[EpisodeLog]) -> Spaces:
    """The spaces of episodes that are to be stacked together."""
    first, *others = {(episode.log.name, copy_of(episode)): episode for episode in episodes}.values()
    shared = contents_of(first).spaces()
    for other in others:
        if contents_of(other).spaces() != shared:
            raise mixed(first, other)
    return shared


def mixed(one: EpisodeLog, other: EpisodeLog) -> InputError:
    return InputError(
        f"Episodes {one.id} ({one.start.game}) and {other.id} ({other.start.game}) have different observation or "
        "action spaces. Choose episodes of one kind: only an archive holds both."
    )


def stacked(space: Space, values: Sequence[Any], shape: tuple[int, ...] | None = None) -> Any:
    """A Dict gives a dictionary of arrays and a Tuple a tuple. `shape` replaces the one leading axis."""
    shape = (len(values),) if shape is None else shape
    try:
        if isinstance(space, spaces.Dict):
            named = dict(space.items()) | {key: None for value in values for key in value if key not in space.spaces}
            return {key: _stacked_key(item, key, values, shape) for key, item in named.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(stacked(item, [value[i] for value in values], shape) for i, item in enumerate(space.spaces))
        if not isinstance(space, ARRAY_SPACES):
            return np.fromiter(values, object, len(values)).reshape(shape)
        array = np.array(values) if values else np.empty((0, *(space.shape or ())), space.dtype)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The recorded values do not all have the form of one {type(space).__name__}: {error}"
        ) from None
    return array.reshape(*shape, *array.shape[1:])


def _stacked_key(space: Space | None, key: Any, values: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """A key that the space lacks is kept too: as an array if it is one at every step, and else as objects."""
    if space is not None:
        return stacked(space, [value[key] for value in values], shape)
    found = [value.get(key) for value in values]
    layouts = set(map(layout_of, found))
    regular = len(layouts) == 1 and (layout := layouts.pop()) is not None and not layout.items
    return stacked(spaces.MultiBinary(1) if regular else CustomSpace(str(key)), found, shape)


def stacked_outcomes(action_space: Space, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return {
        "actions": stacked(action_space, [outcome.action for outcome in outcomes]),
        "rewards": np.array([outcome.reward for outcome in outcomes], np.float64),
        "terminations": np.array([outcome.terminated for outcome in outcomes], bool),
        "truncations": np.array([outcome.truncated for outcome in outcomes], bool),
    }


def in_lists(items: Iterable[T], size: int) -> Iterator[list[T]]:
    stream = iter(items)
    while some := list(islice(stream, size)):
        yield some
