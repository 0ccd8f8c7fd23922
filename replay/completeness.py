"""Finding the episodes that a run lacks, and telling their loss from an absence that is sound."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_in
from observerbench.replay.verdict import Difference
from observerbench.schemas.events.episodes import episode_id_of
from observerbench.schemas.events.runs import RunEnded, RunExcerpted
from observerbench.storage.log import ArchivedLog, Log
from observerbench.storage.scan import Integers


class Gap(NamedTuple):
    """Consecutive numbers that no episode of a run has. `evidence` says why they were lost, if the log shows that."""

    run_id: str
    numbers: range
    evidence: str | None

    @property
    def first_id(self) -> str:
        return episode_id_of(self.run_id, self.numbers.start)

    @property
    def named(self) -> str:
        if len(self.numbers) == 1:
            return f"episode {self.first_id}"
        return f"the {len(self.numbers):,} episodes {self.first_id} to {episode_id_of(self.run_id, self.numbers[-1])}"

    @property
    def sentence(self) -> str:
        if self.evidence is not None:
            return f"Run {self.run_id} is damaged: it lacks {self.named}, and {self.evidence}."
        return f"The run lacks {self.named}. The log does not say whether an export, a stop or a loss is the cause."


def is_whole_run(log: Log, chosen: int) -> bool:
    """Return whether the log has no more than `chosen` episodes. It reads no more starts than it must."""
    if not isinstance(log, ArchivedLog):  # an archive's files are shared by all of its runs
        return chosen >= sum(file.entry.rows for file in log.files("episode_starts"))
    counts = accumulate(map(len, log.rows("episode_starts", columns=["episode_id"])))
    return all(count <= chosen for count in counts)


def is_excerpt(log: Log) -> bool:
    """Return whether an export has said that it left episodes of the run out."""
    return any(True for _ in log.events(RunExcerpted))


def stated_count(log: Log) -> int:
    """Return the number below which the run's ends say that it had every episode."""
    return max((end.episodes or 0 for end in log.events(RunEnded)), default=0)


def gaps_in(episodes: EpisodeIndex) -> list[Gap]:
    """Return the stretches of numbers that a run lacks, given all of its episodes in order. An excerpt has none."""
    if is_excerpt(log := episodes.log):
        return []
    stated = stated_count(log)
    firsts = np.append(0, episodes.numbers + 1)
    stops = np.append(episodes.numbers, max(stated, firsts[-1]))
    firsts, stops = firsts[firsts < stops], stops[firsts < stops]
    if not len(firsts):
        return []
    reasons: list[str | None] = [None, f"its end counts {stated:,} episodes"]
    evidence = np.zeros(len(firsts), np.int64)
    for before, after, reason in _breaks_in_copies(episodes):
        # A copy that went on after an error skips an ordinal, but leaves no number absent.
        evidence[slice(*firsts.searchsorted([before, after]))] = len(reasons)
        reasons.append(reason)
    evidence[firsts < stated] = 1
    found = zip(firsts.tolist(), stops.tolist(), evidence.tolist(), strict=True)
    return [Gap(log.name, range(first, stop), reasons[which]) for first, stop, which in found]


def misplaced(episodes: EpisodeIndex) -> Iterator[tuple[int, Difference]]:
    """Yield the place of each episode whose ordinal is not above that of the one before it in its copy.

    The index must be in the order of the episodes' numbers.
    """
    places, befores = _with_predecessors(episodes)
    ordinals = episodes.ordinals
    for at in np.flatnonzero((befores >= 0) & (ordinals[places] <= ordinals[befores])).tolist():
        earlier = f"more than the {ordinals[befores[at]]} of {episodes[befores[at]].id}, which has the same env_index"
        yield places.item(at), Difference("start.ordinal", str(ordinals[places[at]]), earlier)


def _with_predecessors(episodes: EpisodeIndex) -> tuple[Integers, Integers]:
    """Return every place, and beside it that of the episode before it in its copy, or -1."""
    places = episodes.copies.argsort(kind="stable")
    follows = np.diff(episodes.copies[places], prepend=episodes.copies[places[:1]] - 1) == 0
    return places, np.where(follows, np.roll(places, 1), -1)


def _breaks_in_copies(episodes: EpisodeIndex) -> Iterator[tuple[int, int, str]]:
    """Yield the numbers between which a copy's ordinals skip, with words for that.

    Only a log with the unwrapped view counts. Earlier formats did not mark their excerpts, and the episodes of
    `record` are played in any order.
    """
    places, befores = _with_predecessors(episodes)
    expected = np.where(befores < 0, 0, episodes.ordinals[befores] + 1)
    for at in np.flatnonzero(episodes.ordinals[places] > expected).tolist():
        copy, before = episodes.copies.item(places[at]), -1 if befores[at] < 0 else episodes.numbers.item(befores[at])
        if kind_in(episodes.log, copy, None).unwrapped is not None:
            yield before, episodes.numbers.item(places[at]), f"copy {copy} has no episode of ordinal {expected[at]}"
