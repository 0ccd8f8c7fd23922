"""Finding the episodes that one goes on from, where a wrapper's reset made no reset of the environment."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import pyarrow.compute as pc

from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.unwrapped import reset_calls
from observerbench.replay.values.commands import stored_starts
from observerbench.schemas.unwrapped import UnwrappedReset
from observerbench.storage.scan import groups_beside


def since_last_reset(only: EpisodeIndex) -> EpisodeIndex | None:
    """Index an episode after those of its copy that it goes on from, back to one that begins with a real reset.

    A wrapper that ends an episode at each lost life makes such episodes. This returns None if the log lacks one.
    """

    def find() -> EpisodeIndex | None:
        episodes, earlier = only, _earlier_numbers(only)
        while _goes_on(episodes.take(slice(1))):
            if (number := next(earlier, None)) is None:
                return None
            episodes = EpisodeIndex(only.log, only.run_id, np.append(number, episodes.numbers))
        return episodes if (np.diff(episodes.ordinals) == 1).all() else None

    return only.log.retrying(find)


def _goes_on(only: EpisodeIndex) -> bool:
    (start,) = stored_starts(only)
    return not isinstance(next(iter(reset_calls(start.call, 0)), None), UnwrappedReset)


def _earlier_numbers(only: EpisodeIndex) -> Iterator[int]:
    """Yield the numbers of the episodes before this one in its copy, the latest first."""
    columns = ["run_id", "index", "env_index"]
    own, earlier = (
        groups_beside(only.log, "episode_starts", only.chosen, columns, backwards=backwards)
        for backwards in (False, True)
    )
    for rows in chain(islice(own, 1), earlier):
        of_copy = pc.equal(rows["env_index"].fill_null(0), only.copies.item())
        numbers = rows["index"].filter(pc.and_(of_copy, pc.equal(rows["run_id"], only.run_id))).to_numpy()
        yield from np.sort(numbers[numbers < only.numbers.item()])[::-1].tolist()
