"""Which of some episodes would no longer verify without the others of their run."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex, index_of_copies
from observerbench.replay.episodes.kind import Replays, kind_of
from observerbench.replay.groups import groups_in
from observerbench.replay.options import ReplayOptions
from observerbench.replay.values.copy_check import check_alone
from observerbench.replay.values.history import since_last_reset
from observerbench.schemas.errors import CannotVerifyError
from observerbench.schemas.events.episodes import EpisodeReplayed
from observerbench.storage.log import Log
from observerbench.storage.scan import Integers

_MOST_TRIED = 16


def dependence_notes(chosen: Sequence[EpisodeLog], options: ReplayOptions) -> Iterator[str]:
    """Yield a sentence for each run of which the choice leaves out something that a replay needs."""
    by_run: defaultdict[Log, list[EpisodeLog]] = defaultdict(list)
    for episode in chosen:
        by_run[episode.log].append(episode)
    for log, of_one_run in by_run.items():
        episodes = EpisodeIndex.of(of_one_run)
        for _, places in groups_in(episodes):
            group = episodes.take(places)
            if (dependent := _FIRST_DEPENDENT[kind_of(group[0]).replays](group, options)) is not None:
                yield (
                    f"Episode {dependent.id} does not replay alone here, and others that it needs are left out. Such "
                    "episodes will be `cannot verify` in the export. To keep them verifiable, export the whole run, "
                    f"{log.name}."
                )
                break


def _first_that_fails_alone(group: EpisodeIndex, options: ReplayOptions) -> EpisodeLog | None:
    for episode in islice(_after_a_gap(group), _MOST_TRIED):
        recent = since_last_reset(EpisodeIndex.of([episode]))
        if recent is not None and len(recent) > 1 and np.isin(recent.numbers, group.numbers).all():
            continue  # it goes on from episodes that are there, and the first of those has been tried
        try:
            if check_alone(episode, options).outcome != "match":
                return episode
        except CannotVerifyError:
            return episode
    return None


def _first_without_a_logged_start(group: EpisodeIndex, options: ReplayOptions) -> EpisodeLog | None:
    later = _after_a_gap(group)
    return next((episode for episode in later if not any(episode.log.events(EpisodeReplayed, episode.id))), None)


def _first_of_a_partial_vector(group: EpisodeIndex, options: ReplayOptions) -> EpisodeLog | None:
    return group[0] if len(_left_out(group, kind_of(group[0]).copies)) else None


def _after_a_gap(group: EpisodeIndex) -> Iterator[EpisodeLog]:
    """Yield the episodes of one copy that come after the first that is left out."""
    copy = group.copies.item(0)
    if len(left_out := _left_out(group, range(copy, copy + 1))):
        yield from group.take(group.numbers > left_out[0])


def _left_out(group: EpisodeIndex, copies: range) -> Integers:
    return np.setdiff1d(index_of_copies(group.log, group.run_id, copies).numbers, group.numbers)


_FIRST_DEPENDENT: dict[Replays, Callable[[EpisodeIndex, ReplayOptions], EpisodeLog | None]] = {
    Replays.ALONE: _first_that_fails_alone,
    Replays.IN_ORDER: _first_without_a_logged_start,
    Replays.AS_A_WHOLE: _first_of_a_partial_vector,
    Replays.NEVER: lambda group, options: None,
}
