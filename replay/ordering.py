"""The rule that an episode counts as replayed if it replays alone, or in order after its copy's earlier episodes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from observerbench.replay.verdict import Verdict

EpisodeT = TypeVar("EpisodeT", bound=Hashable)


def alone_or_in_order(
    episodes: Sequence[EpisodeT], *attempts: Callable[[Sequence[EpisodeT]], Mapping[EpisodeT, Verdict]]
) -> dict[EpisodeT, Verdict]:
    """Make each attempt on the episodes that have not matched yet, and return each episode's last verdict.

    An attempt plays episodes one way or the other. As either way counts, a caller puts the cheapest first, and an
    episode has one outcome however it was selected. A later attempt may leave out those that it can add nothing to.
    """
    verdicts: dict[EpisodeT, Verdict] = {}
    for attempt in attempts:
        if not episodes:
            break
        verdicts.update(attempt(episodes))
        episodes = [episode for episode in episodes if verdicts[episode].outcome != "match"]
    return verdicts
