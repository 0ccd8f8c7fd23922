"""The spaces of an exported dataset, and the Minari that can read them."""

from collections.abc import Iterator, Sequence

import numpy as np
from gymnasium import spaces

from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.minari.stock import atari_spaces
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import CustomSpace, Space, Spaces
from observerbench.replay.arrays.assembly import observed_spaces
from observerbench.replay.arrays.contents import VALUES
from observerbench.replay.arrays.one_agent import OneAgent, declared_spaces
from observerbench.replay.arrays.spaces import different_spaces, shared_spaces
from observerbench.replay.arrays.views import VIEWS
from observerbench.replay.atari.seek import atari_start
from observerbench.replay.episodes.kind import kind_of
from observerbench.schemas.errors import InputError


def recorded_spaces(episodes: Sequence[EpisodeLog], kind: str) -> Spaces:
    found = _spaces(episodes, kind)
    if (first := next(found, None)) is None:
        raise InputError("The agent took no step in the chosen episodes, so there are no transitions to export.")
    for episode, other in found:
        if other != first[1]:
            raise different_spaces(first[0], episode, kind)
    for space in first[1]:
        if any(isinstance(leaf, spaces.Box) and np.dtype(leaf.dtype).itemsize > 8 for leaf in _leaves(space)):
            raise InputError("The minari format cannot hold a space of long doubles. An archive can: --format archive")
    return first[1]


def oldest_version(shared: Spaces) -> str:
    """Return the oldest Minari that reads them. 0.5.3 takes all images for JPEGs, and 0.5.2 added two spaces."""
    found = [leaf for space in shared for leaf in _leaves(space)]
    if any(map(libraries().storage.is_image_space, found)):
        return "0.5.4"
    return "0.5.2" if any(isinstance(leaf, spaces.MultiDiscrete | spaces.MultiBinary) for leaf in found) else "0.5.0"


def space_notes(recorded: Spaces) -> Iterator[str]:
    for leaf in (leaf for space in recorded for leaf in _leaves(space)):
        if isinstance(leaf, CustomSpace):
            yield f"The space {leaf}, which Minari lacks, is declared as a Text that covers its values."
        if isinstance(leaf, spaces.Discrete) and leaf.dtype != "int64":
            yield f"The space {leaf} is declared with the dtype int64, as Minari has no other. Its values keep theirs."


def _spaces(episodes: Sequence[EpisodeLog], kind: str) -> Iterator[tuple[EpisodeLog, Spaces]]:
    """Yield enough episodes to stand for all, each with its spaces."""
    if kind == VALUES:
        yield episodes[0], shared_spaces(episodes, kind)
    elif isinstance(kind, OneAgent):
        if any(declared_spaces(episode, kind.agent) is None for episode in episodes):
            raise InputError(
                f"The minari format needs the spaces of {kind.agent}, which was not among the environment's "
                "possible_agents. Flat Parquet needs none: --format parquet"
            )
        yield episodes[0], shared_spaces(episodes, kind)
    elif kind in VIEWS:
        seen = set()
        for episode in episodes:
            if kind_of(episode) not in seen and (found := observed_spaces(episode, kind)) is not None:
                seen.add(kind_of(episode))
                yield episode, found
    else:
        for setup, episode in {atari_start(episode).setup: episode for episode in episodes}.items():
            yield episode, atari_spaces(setup, kind)


def _leaves(space: Space) -> list[Space]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [space]
    return [leaf for item in (space.values() if isinstance(space, spaces.Dict) else space) for leaf in _leaves(item)]
