"""Where an episode stands in its run: the environment and the copy that it is of, and what came before it there."""

import numpy as np
from numpy.typing import ArrayLike

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.runs import EnvironmentAttached, EnvironmentReset, SplitChanged
from observerbench.schemas.values import decode
from observerbench.storage.log import Log


def attachment_of(episode: EpisodeLog) -> EnvironmentAttached | None:
    index = copy_of(episode)
    return next((one for one in _attachments(episode.log) if 0 <= index - one.env_index < one.copies), None)


def assigned_splits(log: Log, numbers: ArrayLike, copies: ArrayLike) -> list[str | None]:
    """Return the split that its environment had when each of some episodes began, or None where the log has none."""
    numbers, copies = np.asarray(numbers), np.asarray(copies)
    splits = np.full(len(numbers), None)
    for one in _attachments(log):
        splits[(copies >= one.env_index) & (copies < one.env_index + one.copies)] = one.split
    if SplitChanged not in log.memo:
        log.memo[SplitChanged] = list(log.events(SplitChanged))
    for change in log.memo[SplitChanged]:
        is_its_copy = (copies >= change.env_index) & (copies < change.env_index + change.copies)
        splits[is_its_copy & (numbers >= change.first_episode)] = change.split
    return list(splits)


def _attachments(log: Log) -> list[EnvironmentAttached]:
    if EnvironmentAttached not in log.memo:
        log.memo[EnvironmentAttached] = list(log.events(EnvironmentAttached))
    attachments: list[EnvironmentAttached] = log.memo[EnvironmentAttached]
    return attachments


def copy_of(episode: EpisodeLog) -> int:
    return episode.start.env_index or 0


def ordinal_of(episode: EpisodeLog) -> int:
    """Return the episode's number among those of its copy. In format 1 a run is one copy."""
    return episode.start.index if episode.start.ordinal is None else episode.start.ordinal


def episodes_of_copies(log: Log, copies: range) -> list[EpisodeLog]:
    """Return the episodes of these copies, in the order of their first steps."""
    found = []
    for rows in log.rows("episode_starts", columns=["index", "episode_id", "env_index"]):
        found += [
            (index, name) for index, name, copy in zip(*rows.to_pydict().values(), strict=True) if (copy or 0) in copies
        ]
    return [EpisodeLog(log, name) for _, name in sorted(found)]


def earlier_episodes(episode: EpisodeLog) -> list[EpisodeLog]:
    """Return the episodes that the log has of the same copy before this one, in order."""
    ours = episodes_of_copies(episode.log, range(copy_of(episode), copy_of(episode) + 1))
    return ours[: [other.id for other in ours].index(episode.id)]


def logged_resets(log: Log) -> dict[tuple[int, int], list[ResetCall]]:
    """Return the resets that no step followed, by their copy and by what they came before."""
    if EnvironmentReset not in log.memo:
        found: dict[tuple[int, int], list[ResetCall]] = {}
        for reset in log.events(EnvironmentReset):
            try:
                found.setdefault((reset.env_index, reset.before), []).append(ResetCall(*decode(reset.call)))
            except TypeError:
                raise DamagedError(f"Run {log.name} is damaged: one of its resets is not valid.") from None
        log.memo[EnvironmentReset] = found
    resets: dict[tuple[int, int], list[ResetCall]] = log.memo[EnvironmentReset]
    return resets


def unstepped_resets(episode: EpisodeLog) -> list[ResetCall]:
    return logged_resets(episode.log).get((copy_of(episode), ordinal_of(episode)), [])
