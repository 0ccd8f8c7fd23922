"""A run's episodes in shares of bounded size, so that a diff holds only a few shares however long the run is.

A share has the episodes whose numbers lie in one range. The n-th episode of a copy in one run is the partner of the
n-th of that copy in the other. Where copies play at their own pace, the two may be in different shares.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import MOST_EPISODES, EpisodeIndex, copies_and_ordinals
from observerbench.replay.run_diff.clock import StepClock
from observerbench.storage.log import Log
from observerbench.storage.scan import Integers

_SHARES_HELD = 3
_NEIGHBOURS = 4096
_ORDINAL_BITS = 40


class RunShare:
    """What is kept of a share while it is not being read: which episodes it has, and how far each copy gets in it."""

    def __init__(self, first: int) -> None:
        self.first = first
        self._is_present = np.zeros(MOST_EPISODES, bool)
        self._lowest = self._highest = np.empty(0, np.int64)  # the pairing keys of each copy's first and last episode

    def __len__(self) -> int:
        return int(self._is_present.sum())

    def add(self, numbers: Integers, keys: Integers) -> None:
        """Take in the episodes with these numbers and pairing keys."""
        self._is_present[numbers - self.first] = True
        keys = np.sort(np.concatenate([self._lowest, self._highest, keys]))
        changes = np.flatnonzero(np.diff(keys >> _ORDINAL_BITS))
        self._lowest, self._highest = keys[np.append(0, changes + 1)], keys[np.append(changes, -1)]

    def numbers(self) -> Integers:
        return self.first + np.flatnonzero(self._is_present)

    def copies(self) -> Integers:
        return self._lowest >> _ORDINAL_BITS

    def may_have(self, sorted_keys: Integers) -> bool:
        """Return whether it may have an episode with one of these pairing keys."""
        return bool((sorted_keys.searchsorted(self._lowest) < sorted_keys.searchsorted(self._highest, "right")).any())


class Partners(NamedTuple):
    """The `episodes` of one `share` that are the partners of those at `places` among the other run's."""

    places: Integers
    share: RunShare
    episodes: EpisodeIndex


class RunInShares:
    """One run's `shares`, in the order of their numbers. Episodes' ids are checked when their share is read.

    A run that is still being recorded is taken as it is now, though its log may list newer files later.
    """

    def __init__(self, log: Log) -> None:
        self.log = log
        shares: dict[int, RunShare] = {}
        for rows in log.rows("episode_starts", columns=["index", "env_index", "ordinal"]):
            numbers, keys = rows["index"].to_numpy(), _pairing_keys(*copies_and_ordinals(rows))
            firsts = numbers - numbers % MOST_EPISODES
            for first in np.unique(firsts).tolist():
                shares.setdefault(first, RunShare(first)).add(numbers[firsts == first], keys[firsts == first])
        self.shares = [shares[first] for first in sorted(shares)]
        self.episodes = lru_cache(_SHARES_HELD)(self._episodes)
        self.clock = lru_cache(1)(self._clock)
        self._open_lengths: dict[int, int] = {}
        if log.recording:
            for episodes in map(self._episodes, self.shares):
                still_open = episodes.take(~episodes.ended)
                self._open_lengths |= zip(still_open.numbers.tolist(), still_open.lengths.tolist(), strict=True)

    def __len__(self) -> int:
        return sum(map(len, self.shares))

    def partners(self, others: EpisodeIndex) -> Iterator[Partners]:
        """Yield the partners that this run has for some episodes of the other, in their order within each share."""
        keys = _pairing_keys(others.copies, others.ordinals)
        sorted_keys = np.sort(keys)
        for share in self.shares:
            if share.may_have(sorted_keys):
                own = self.episodes(share)
                _, places, ours = np.intersect1d(keys, _pairing_keys(own.copies, own.ordinals), return_indices=True)
                order = places.argsort()
                yield Partners(places[order], share, own.take(ours[order]))

    def first_episode(self, env_index: int) -> EpisodeLog:
        """Return the first episode of that copy or, if it has none, of the run."""
        share = next((share for share in self.shares if env_index in share.copies()), self.shares[0])
        episodes = self.episodes(share)
        return episodes[(episodes.copies == env_index).argmax()]

    def _episodes(self, share: RunShare) -> EpisodeIndex:
        return self._index(share.numbers())

    def _index(self, numbers: Integers) -> EpisodeIndex:
        lengths, is_open = np.full(len(numbers), -1), np.isin(numbers, list(self._open_lengths))
        lengths[is_open] = [self._open_lengths[number] for number in numbers[is_open].tolist()]
        return EpisodeIndex(self.log, self.log.name, numbers, lengths)

    def _clock(self, share: RunShare) -> StepClock:
        """Return a clock for the share's steps, made from its episodes and from those that were played around them."""
        position = self.shares.index(share)
        earlier, later = self.shares[:position], self.shares[position + 1 :]
        numbers = [*self._neighbours(earlier, direction=-1), share.numbers(), *self._neighbours(later, direction=1)]
        episodes = self._index(np.sort(np.concatenate(numbers)))
        steps_left_out = np.zeros(episodes.copies.max() + 1, np.int64)  # by copy: each is among the neighbours
        if (episodes.ticks < 0).any():
            for own in map(self.episodes, earlier):
                left_out = ~np.isin(own.numbers, episodes.numbers)
                np.add.at(steps_left_out, own.copies[left_out], own.lengths[left_out])
        return StepClock(episodes, steps_left_out[episodes.copies])

    def _neighbours(self, shares: list[RunShare], direction: int) -> Iterator[Integers]:
        """Yield the numbers of some episodes in the `shares` on one side, going outwards in this `direction`.

        They are the nearest `_NEIGHBOURS`, and beyond those one more of each copy, which may have rested for long.
        """
        wanted, seen = _NEIGHBOURS, np.empty(0, np.int64)
        for share in shares[::direction]:
            if wanted or not np.isin(share.copies(), seen).all():
                episodes = self.episodes(share)
                numbers, copies = episodes.numbers[::direction], episodes.copies[::direction]
                yield numbers[:wanted]
                beyond, firsts = np.unique(copies[wanted:], return_index=True)
                yield numbers[wanted:][firsts[~np.isin(beyond, seen)]]
                wanted, seen = max(0, wanted - len(numbers)), np.union1d(seen, beyond)


def _pairing_keys(copies: Integers, ordinals: Integers) -> Integers:
    """Return a number for each episode that its partner has too. They sort by copy, and then as they were played."""
    return copies << _ORDINAL_BITS | ordinals
