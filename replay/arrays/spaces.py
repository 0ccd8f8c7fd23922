"""Many values of one Gymnasium space as arrays, with the dtypes that were recorded."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from observerbench.recorder.runs.attachments import attachment_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import ARRAY_SPACES, Space, Spaces
from observerbench.replay.arrays.contents import ATARI_SPACES, VALUES, contents_of
from observerbench.replay.arrays.one_agent import OneAgent, agent_spaces, check_agent_choice
from observerbench.replay.arrays.views import AGENT, ENV
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.stored import Values
from observerbench.schemas.errors import InputError
from observerbench.schemas.layout import layout_of
from observerbench.schemas.text import shortened
from observerbench.schemas.trees import Tree

_MOST_CHARACTERS = 200


def representatives(indexes: Iterable[EpisodeIndex]) -> Iterator[EpisodeLog]:
    """Yield enough episodes to stand for the spaces of all: one of each environment, and every Atari game."""
    for index in indexes:
        firsts = [places[0] for _, places in index.kinds()]
        yield from (index[place] for place in sorted({*firsts, *np.flatnonzero(index.is_atari)}))


def stacking_spaces(episode: EpisodeLog, kind: str) -> Spaces:
    """Return the spaces that decide how an episode's actions, and its observations of this kind, become arrays."""
    check_agent_choice(episode, kind)
    if isinstance(kind, OneAgent):
        return agent_spaces(episode, kind.agent)
    contents = contents_of(episode)
    if kind == AGENT:
        return contents.agent_spaces()
    return contents.own_spaces() if kind == ENV else contents.spaces()


def shared_spaces(episodes: Iterable[EpisodeLog], kind: str) -> Spaces:
    """Return the spaces of episodes that are to be stacked together. Raises unless they are all the same."""
    first, *others = episodes
    shared = stacking_spaces(first, kind)
    for other in others:
        if (own := stacking_spaces(other, kind)) is not shared and own != shared:
            raise different_spaces(first, other, kind)
    return shared


def different_spaces(one: EpisodeLog, other: EpisodeLog, kind: str = VALUES) -> InputError:
    """Return the error for episodes that cannot be stacked. It shows what differs, and the ways out that apply."""
    groups = [attached.env_group if (attached := attachment_of(episode)) else None for episode in (one, other)]
    is_one_run = one.log.name == other.log.name and groups[0] != groups[1]
    names = [
        f"{episode.id} ({episode.start.game}{f', env_group {group}' if is_one_run else ''})"
        for episode, group in zip((one, other), groups, strict=True)
    ]
    lines = [f"Episodes {names[0]} and {names[1]} have different observation or action spaces."]
    ours, theirs = stacking_spaces(one, kind), stacking_spaces(other, kind)
    are_values = ours is not ATARI_SPACES and theirs is not ATARI_SPACES  # a game's depend on what is asked of it
    for name, first, second in zip(("observations", "actions"), ours, theirs, strict=True):
        if are_values and first != second:
            lines.append(f"  The {name} are in {_one_line(first)} and in {_one_line(second)}.")
    example = f', as with --where "env_group = {groups[0]}"' if is_one_run else ""
    lines.append(f"Choose episodes of one kind{example}. An archive can hold both.")
    with suppress(InputError):  # not every log has the environment's view
        if are_values and ours != theirs and stacking_spaces(one, ENV) == stacking_spaces(other, ENV):
            lines.append(
                'Beneath their wrappers they agree, so you can also give --observations env (observations="env").'
            )
    return InputError("\n".join(lines))


def _one_line(space: Space) -> str:
    return shortened(" ".join(str(space).split()), _MOST_CHARACTERS)


def as_arrays(space: Space, values: Values) -> Tree:
    """Return the values as arrays: a dictionary of them for a Dict, and a tuple for a Tuple.

    Values that already are arrays of the space's form are not copied.
    """
    try:
        return _arrays(space, values)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The recorded values do not all have the form of one {type(space).__name__}: {error}"
        ) from None


def _arrays(space: Space, values: Values) -> Tree:
    if isinstance(space, spaces.Dict):
        arrays = {key: _arrays(item, values.item(key)) for key, item in space.items()}
        return arrays | {key: _undeclared(values, key) for key in values.names() if key not in arrays}
    if isinstance(space, spaces.Tuple):
        return tuple(_arrays(item, values.item(place)) for place, item in enumerate(space.spaces))
    if not isinstance(space, ARRAY_SPACES):
        return _objects(values.tolist())
    if values.layout is not None and not values.layout.items:
        return values.arrays
    return np.array(values.tolist()) if len(values) else np.empty((0, *(space.shape or ())), space.dtype)


def _undeclared(values: Values, key: Any) -> NDArray[Any]:
    """Return the values of a key that the space lacks: as an array if it is one at every step, and else as objects."""
    found = [value.get(key) for value in values.tolist()] if values.layout is None else values.item(key).tolist()
    layouts = set(map(layout_of, found))
    if len(layouts) == 1 and (layout := layouts.pop()) is not None and not layout.items:
        return np.array(found)
    return _objects(found)


def _objects(values: Sequence[Any]) -> NDArray[np.object_]:
    return np.fromiter(values, object, len(values))
