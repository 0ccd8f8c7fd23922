"""The episodes that branches need beside them in order to replay."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from observerbench.recorder.runs.reader import run_start
from observerbench.replay.episodes.index import EpisodeIndex, index_of_copies
from observerbench.replay.episodes.kind import Replays, kind_of
from observerbench.replay.episodes.lineage import ancestors_of, point_of
from observerbench.replay.options import ReplayOptions
from observerbench.replay.replayers.choice import replayer_of
from observerbench.replay.values.copy_check import check_alone
from observerbench.replay.values.history import since_last_reset
from observerbench.schemas.errors import CannotVerifyError


def needed_by_branches(chosen: Sequence[EpisodeIndex], options: ReplayOptions, notes: list[str]) -> list[EpisodeIndex]:
    """Return the ancestors of any branches among the chosen episodes, with whatever those need themselves.

    `notes` gets a sentence for each run whose parent is missing.
    """
    needed: dict[str, list[EpisodeIndex]] = {}
    for index in chosen:
        if (point := point_of(run_start(index.log))) is not None and point.parent_episode_id not in needed:
            try:
                *branches, first = (EpisodeIndex.of([ancestor]) for ancestor in ancestors_of(index[0]))
            except CannotVerifyError as error:
                notes.append(str(error))
            else:
                needed[point.parent_episode_id] = [*branches, _WITH_HISTORY[kind_of(first[0]).replays](first, options)]
    return [index for indexes in needed.values() for index in indexes]


def _alone_if_it_can_be(only: EpisodeIndex, options: ReplayOptions) -> EpisodeIndex:
    if replayer_of(only[0]).group_check is None:  # its own checks prove it
        return only
    with suppress(CannotVerifyError):  # where it cannot be tried, it may need its history
        recent = since_last_reset(only) or only
        if check_alone(recent[0], options).outcome == "match":
            return recent
    return _after_the_earlier(only, options)


def _after_the_earlier(only: EpisodeIndex, options: ReplayOptions) -> EpisodeIndex:
    copy = index_of_copies(only.log, only.run_id, range(only.copies.item(), only.copies.item() + 1))
    return copy.take(copy.numbers <= only.numbers.item())


def _with_its_vector(only: EpisodeIndex, options: ReplayOptions) -> EpisodeIndex:
    return index_of_copies(only.log, only.run_id, kind_of(only[0]).copies)


_WITH_HISTORY: dict[Replays, Callable[[EpisodeIndex, ReplayOptions], EpisodeIndex]] = {
    Replays.ALONE: _alone_if_it_can_be,
    Replays.IN_ORDER: _after_the_earlier,
    Replays.AS_A_WHOLE: _with_its_vector,
    Replays.NEVER: lambda only, options: only,
}
