"""Finding the first step at which two runs part. It reads their logs, and replays nothing.

The n-th episode of a copy in one run is paired with the n-th of that copy in the other. Pairs with equal digests are
passed over. The others are screened in bulk, in the order in which they began, and the suspect ones are compared one by
one, the earliest first.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.diff import CHANNELS, ChannelDiff, EpisodeDiff, diff_logs
from observerbench.replay.episodes.index import MOST_EPISODES, EpisodeIndex
from observerbench.replay.run_diff.clock import Moment, StepClock
from observerbench.replay.run_diff.screening import Suspects, have_equal_digests, screen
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
    """Compares the steps of two runs, whose episodes are `a` and `b`."""

    def __init__(self, a: Log, b: Log) -> None:
        for log in (a, b):
            log.check()
        self.a, self.b = _episodes_of(a), _episodes_of(b)
        if not len(self.a) and not len(self.b):
            raise InputError(f"Neither run {a.name} nor run {b.name} has an episode, so there are no steps to compare.")
        self.steps = [int(run.lengths.sum()) for run in (self.a, self.b)]
        """How many steps of each run are compared. One that is still being recorded is taken as it is now."""
        self._clock = cache(StepClock)  # runs that are the same never need theirs
        self._first: FirstDifference | None = None

    def first_difference(self) -> FirstDifference | None:
        """Return where the runs part, or None if every step of each is in the other."""
        _, ours, theirs = np.intersect1d(_pairing_keys(self.a), _pairing_keys(self.b), return_indices=True)
        order = ours.argsort()
        ours, theirs = ours[order], theirs[order]
        for first in range(0, len(ours), MOST_EPISODES):
            pairs = np.arange(first, min(first + MOST_EPISODES, len(ours)))
            pairs = pairs[self._may_be_earlier(ours[pairs])]
            pairs = pairs[~have_equal_digests(self.a.take(ours[pairs]), self.b.take(theirs[pairs]))]
            count = _FIRST_SCREENED
            while len(pairs):  # the first few usually settle it
                self._search(ours[pairs[:count]], theirs[pairs[:count]])
                pairs, count = pairs[count:][self._may_be_earlier(ours[pairs[count:]])], 4 * count
        self._note_unpaired(self.a, ours)
        self._note_unpaired(self.b, theirs)
        return self._first

    def _may_be_earlier(self, places: Integers) -> NDArray[np.bool_]:
        """Return whether each of these episodes of `a` began no later than the first difference so far."""
        if self._first is None:
            return np.ones(len(places), bool)
        (global_step, uncounted, *_), beginnings = self._first.moment, self._beginnings(self.a, places)
        is_no_later_within_it = (beginnings[:, 0] == global_step) & (beginnings[:, 1] <= uncounted)
        earlier: NDArray[np.bool_] = (beginnings[:, 0] < global_step) | is_no_later_within_it
        return earlier

    def _search(self, ours: Integers, theirs: Integers) -> None:
        """Look for an earlier difference in the pairs of episodes at these places."""
        a, b = self.a.take(ours), self.b.take(theirs)
        suspects = Suspects.join([some.first_of_each() for some in screen(a, b)]).first_of_each()
        if not len(suspects.places):
            return
        clock = self._clock(self.a)
        moments = clock.earliest(ours[suspects.places], suspects.steps, suspects.channels)
        for row in _in_order(moments):
            if self._first is not None and Moment(*moments[row].tolist()) >= self._first.moment:
                break
            place = suspects.places[row]
            if (diff := diff_logs(a[place], b[place])) is not None:
                moment = clock.moment(ours[place], diff.step, CHANNELS.index(diff.channel))
                self._note(FirstDifference(moment, clock.has_global_steps, diff, a[place], b[place]))

    def _note_unpaired(self, run: EpisodeIndex, paired: Integers) -> None:
        """Note the first episode that only this run has."""
        unpaired = np.ones(len(run), bool)
        unpaired[paired] = False
        if (places := np.flatnonzero(unpaired)).size:
            place, clock = places[_in_order(self._beginnings(run, places))[0]], self._clock(run)
            a, b = (run[place], None) if run is self.a else (None, run[place])
            end = ChannelDiff(0, "end", "episode", *(_ABSENT if one is None else _BEGINS for one in (a, b)))
            diff = EpisodeDiff(**vars(end), channels={"end": end}, settings={})
            self._note(FirstDifference(clock.moment(place, 0, 0), clock.has_global_steps, diff, a, b))

    def _beginnings(self, run: EpisodeIndex, places: Integers) -> Integers:
        return self._clock(run).earliest(places, np.zeros_like(places), np.zeros_like(places))

    def _note(self, found: FirstDifference) -> None:
        if self._first is None or found.moment < self._first.moment:
            self._first = found


def _episodes_of(log: Log) -> EpisodeIndex:
    """Index a run's episodes by the numbers in their starts. Their ids, which cost more, are checked when next read."""
    numbers = [rows["index"].to_numpy() for rows in log.rows("episode_starts", columns=["index"])]
    return EpisodeIndex(log, log.name, np.sort(np.concatenate([np.empty(0, np.int64), *numbers])))


def _pairing_keys(episodes: EpisodeIndex) -> Integers:
    return episodes.copies << 40 | episodes.ordinals


def _in_order(moments: Integers) -> Integers:
    return np.lexsort(moments.T[::-1])
