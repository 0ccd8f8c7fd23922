"""Finding the first step at which two runs part. It reads their logs, and replays nothing.

The episodes of one run are paired with those of the other, a share at a time. Pairs with equal digests are passed over.
The others are screened in bulk, in the order in which they began, and the suspect ones are compared one by one, the
earliest first.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.diff import CHANNELS, ChannelDiff, EpisodeDiff, diff_logs
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.run_diff.clock import Moment
from observerbench.replay.run_diff.screening import Suspects, have_equal_digests, screen
from observerbench.replay.run_diff.shares import RunInShares, RunShare
from observerbench.schemas.errors import InputError
from observerbench.storage.log import Log
from observerbench.storage.scan import Integers

_FIRST_SCREENED = 16
_BEGINS, _ABSENT = "has another episode", "has no more episodes"


class FirstDifference(NamedTuple):
    """Where two runs part: in the episodes `a` and `b`, of which one is None if only the other run has it."""

    moment: Moment
    has_global_step: bool
    diff: EpisodeDiff
    a: EpisodeLog | None
    b: EpisodeLog | None


class RunSearch:
    """Compares the steps of the runs `a` and `b`."""

    def __init__(self, a: Log, b: Log) -> None:
        for log in (a, b):
            log.check()
        self.a, self.b = RunInShares(a), RunInShares(b)
        if not self.a.shares and not self.b.shares:
            raise InputError(f"Neither run {a.name} nor run {b.name} has an episode, so there are no steps to compare.")
        self.steps = 0
        """How many steps of `a` the last search passed."""
        self._first: FirstDifference | None = None

    def first_difference(self) -> FirstDifference | None:
        """Return where the runs part, or None if every step of each is in the other."""
        self.steps, self._first = 0, None
        paired_in_b: Counter[RunShare] = Counter()
        for share in self._until_first(self.a, self.a.shares):
            episodes, is_paired = self.a.episodes(share), np.zeros(len(share), bool)
            self.steps += int(episodes.lengths.sum())
            for partners in self.b.partners(episodes):
                is_paired[partners.places] = True
                paired_in_b[partners.share] += len(partners.places)
                self._compare(share, episodes.take(partners.places), partners.episodes)
            self._note_unpaired(self.a, share, is_paired)
        for share in self._until_first(self.b, [share for share in self.b.shares if paired_in_b[share] < len(share)]):
            is_paired = np.zeros(len(share), bool)
            for partners in self.a.partners(self.b.episodes(share)):
                is_paired[partners.places] = True
            self._note_unpaired(self.b, share, is_paired)
        return self._first

    def _until_first(self, run: RunInShares, shares: list[RunShare]) -> Iterator[RunShare]:
        """Yield the shares, until one began wholly after the first difference so far, as then did all that follow."""
        return takewhile(lambda share: self._may_be_earlier(run, share, share.numbers()).any(), shares)

    def _may_be_earlier(self, run: RunInShares, share: RunShare, numbers: Integers) -> NDArray[np.bool_]:
        """Return whether each of these episodes began no later than the first difference so far."""
        if self._first is None:  # so runs that are the same never need a clock
            return np.ones(len(numbers), bool)
        first, (attempts, global_steps, uncounted, *_) = self._first.moment, run.clock(share).earliest(numbers).T
        in_step = (global_steps == first.global_step) & (uncounted <= first.uncounted)
        in_attempt = (attempts == first.attempt) & ((global_steps < first.global_step) | in_step)
        earlier: NDArray[np.bool_] = (attempts < first.attempt) | in_attempt
        return earlier

    def _compare(self, share: RunShare, a: EpisodeIndex, b: EpisodeIndex) -> None:
        """Look for an earlier difference in the pairs `a[place]` and `b[place]`, of which the first is in the share."""
        places = np.flatnonzero(self._may_be_earlier(self.a, share, a.numbers))
        places = places[~have_equal_digests(a.take(places), b.take(places))]
        count = _FIRST_SCREENED
        while len(places):  # the first few usually settle it
            self._screen(share, a.take(places[:count]), b.take(places[:count]))
            places, count = places[count:][self._may_be_earlier(self.a, share, a.numbers[places[count:]])], 4 * count

    def _screen(self, share: RunShare, a: EpisodeIndex, b: EpisodeIndex) -> None:
        suspects = Suspects.join([some.first_of_each() for some in screen(a, b)]).first_of_each()
        if not len(suspects.places):
            return
        clock = self.a.clock(share)
        moments = clock.earliest(a.numbers[suspects.places], suspects.steps, suspects.channels)
        for row in _in_order(moments):
            if self._first is not None and Moment(*moments[row].tolist()) >= self._first.moment:
                break
            place = suspects.places[row]
            if (diff := diff_logs(a[place], b[place])) is not None:
                moment = clock.moment(a.numbers[place], diff.step, CHANNELS.index(diff.channel))
                self._note(FirstDifference(moment, clock.has_global_steps, diff, a[place], b[place]))

    def _note_unpaired(self, run: RunInShares, share: RunShare, is_paired: NDArray[np.bool_]) -> None:
        """Note the share's first episode that only this run has."""
        if is_paired.all():
            return
        unpaired, clock = run.episodes(share).take(~is_paired), run.clock(share)
        place = _in_order(clock.earliest(unpaired.numbers))[0]
        a, b = (unpaired[place], None) if run is self.a else (None, unpaired[place])
        end = ChannelDiff(0, "end", "episode", *(_ABSENT if one is None else _BEGINS for one in (a, b)))
        diff = EpisodeDiff(**vars(end), channels={"end": end}, settings={})
        self._note(FirstDifference(clock.moment(unpaired.numbers[place], 0, 0), clock.has_global_steps, diff, a, b))

    def _note(self, found: FirstDifference) -> None:
        if self._first is None or found.moment < self._first.moment:
            self._first = found


def _in_order(moments: Integers) -> Integers:
    return np.lexsort(moments.T[::-1])
