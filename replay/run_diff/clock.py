"""When each step of a run was taken.

A log has the global step only of each episode's end, so that of an earlier step is counted back from there. This is
exact where the training copies step together or in turn, and an estimate where they step at their own pace.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog, run_start
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.schemas.events.runs import EnvironmentAttached, FirstStepSet, RunResumed, SplitChanged
from observerbench.storage.log import Log
from observerbench.storage.scan import Integers


class Moment(NamedTuple):
    """A point in a run, which sorts as things happened.

    The `attempt` comes first, as a later one may go back to a lower count. Steps that add nothing to the `global_step`,
    as in an evaluation, are told apart by `uncounted`, which is 0 for the others. `channel` is a position in
    `CHANNELS`.
    """

    attempt: int
    global_step: int
    uncounted: int
    channel: int
    env_index: int


class PlayedStep(NamedTuple):
    """A step of the episode at that `place`. Unless it is `exact`, it is an estimate from the episode's two ends."""

    place: int
    step: int
    exact: bool


class StepClock:
    """The moments of the steps of some `episodes`, in the order of their numbers. A *place* is a position among them.

    They are all of a run's, or a stretch with the episodes around it. An episode without a tick is timed by the steps
    that its copy played before it. `steps_left_out` gives, for each, how many of those are not among `episodes`.
    """

    def __init__(self, episodes: EpisodeIndex, steps_left_out: Integers | int = 0) -> None:
        self.episodes, log, stored = episodes, episodes.log, episodes.global_steps
        attempts, first_steps = _attempts(log, episodes.numbers)
        self.has_global_steps = bool((stored >= 0).any() or any(log.events(EnvironmentAttached)))
        self._attempts, self._counts = attempts, _counted(episodes) & self.has_global_steps

        earlier, self._clocks = _order_in_copies(episodes, steps_left_out)
        has_earlier, clock_ends = earlier >= 0, self._clocks + episodes.lengths
        elapsed = clock_ends - np.where(has_earlier, clock_ends[earlier], 0)
        began = np.where(has_earlier & (stored[earlier] >= 0), stored[earlier], first_steps[attempts])
        fewest, most = _copies_at_once(episodes, self._counts, attempts)
        for attempt in np.unique(attempts[self._counts]):
            own = self._counts & (attempts == attempt)
            began[own] = _after_rests(began[own], stored[own], elapsed[own], fewest[own], most[own])
        self._began = began
        pace = np.where(stored >= 0, np.rint((stored - began) / np.maximum(elapsed, 1)).astype(np.int64), most)
        self._paces = np.where(self._counts, np.clip(pace, fewest, most), 0)
        self._ends = np.where(stored >= 0, stored, began + self._paces * elapsed)
        # An evaluation that was cut off is ended only with the run, and took place where the one before it did.
        stale = ~self._counts & ~episodes.finished & has_earlier
        self._ends[stale] = np.minimum(self._ends[stale], began[stale])

    def earliest(self, numbers: Integers, steps: Integers | int = 0, channels: Integers | int = 0) -> Integers:
        """Return a row with a `Moment`'s fields for a step of each episode. None is later than `moment` would say."""
        places = self.episodes.chosen.places_of(numbers)
        later = self.episodes.lengths[places] - 1 - steps
        global_steps = self._ends[places] - self._paces[places] * later
        uncounted = np.where(self._counts[places], 0, self._clocks[places] + steps + 1)
        fields = self._attempts[places], global_steps, uncounted, channels, self.episodes.copies[places]
        return np.stack(np.broadcast_arrays(*fields), axis=1)

    def moment(self, number: int, step: int, channel: int) -> Moment:
        """Return the moment of one step. In an Atari game, the steps that wrappers took by themselves do not count."""
        moment = Moment(*self.earliest(np.array([number]), step, channel)[0].tolist())
        place = self.episodes.chosen.places_of(np.array([number]))[0]
        episode, pace = self.episodes[place], int(self._paces[place])
        calls = int(self._ends[place] - self._began[place]) // max(pace, 1)
        surplus = _SURPLUS_ROWS[kind_of(episode).step_table](episode, step, calls)
        return moment._replace(global_step=moment.global_step + pace * surplus)

    def steps_at(self, global_step: int) -> list[PlayedStep]:
        """Return the step of each copy that brought the run's count to `global_step`, in the order of the copies.

        If several attempts played there, the latest stands. A copy that spent that call on a reset has no step.
        """
        episodes = self.episodes
        is_under_way = self._counts & (self._began < global_step) & (global_step <= self._ends) & (episodes.lengths > 0)
        places = np.flatnonzero(is_under_way)
        places = places[self._attempts[places] == self._attempts[places].max(initial=0)]
        found = []
        for place in places[episodes.copies[places].argsort(kind="stable")].tolist():
            length, pace, end = episodes.lengths.item(place), self._paces.item(place), self._ends.item(place)
            span, to_go = end - self._began.item(place), end - global_step
            in_lockstep = span in (length * pace, (length + 1) * pace)  # an automatic reset may take a call
            step = length - 1 - (to_go // pace if in_lockstep else to_go * length // span)
            if step >= 0:
                found.append(PlayedStep(place, step, in_lockstep and bool(episodes.ended[place])))
        return found


def _after_rests(began: Integers, ends: Integers, calls: Integers, fewest: Integers, most: Integers) -> Integers:
    """Return when an attempt's episodes began, given when their copies ended the ones before. An open one ends at -1.

    Episodes are numbered by their first steps, so one cannot have begun before those with lower numbers. That shows
    where a copy rested while others played, as between two evaluations. Its environment is then taken to have played
    alone, unless it is a single copy and another's episode ended meanwhile.
    """
    earliest, if_alone = np.maximum.accumulate(began), ends - calls * fewest
    has_rested = (earliest > began + most) & (ends >= 0) & (if_alone > began)
    in_order = np.sort(ends)
    is_alone = (fewest > 1) | (in_order.searchsorted(if_alone, "right") == in_order.searchsorted(ends, "left"))
    return np.where(has_rested, np.where(is_alone, if_alone, np.minimum(earliest, if_alone)), began)


def _surplus_in_game(episode: EpisodeLog, step: int, calls: int) -> int:
    """Return by how many a game's rows after `step` outnumber the loop's calls, of which the whole game took `calls`.

    Wrappers add rows of their own. A vector that took more calls than the agent took steps spent one on each reset.
    """
    by_agent = [flag is not False for flag in episode.column("by_agent")]
    resets = sum(digest is not None for digest in episode.column("reset_digest", step + 1))
    is_over = any(next(episode.column(name, len(episode) - 1)) for name in ("terminated", "truncated"))
    resets += episode.finished and not is_over  # the game was left for another, so it ended only with that reset
    return by_agent[step + 1 :].count(False) - (resets if calls > sum(by_agent) else 0)


_SURPLUS_ROWS: dict[str, Callable[[EpisodeLog, int, int], int]] = {
    "atari_steps": _surplus_in_game,
    "env_steps": lambda episode, step, calls: 0,
}


def _counted(episodes: EpisodeIndex) -> NDArray[np.bool_]:
    """Return whether each episode's steps add to the global step, as those of the run's own split do."""
    split = json.loads(run_start(log := episodes.log).settings).get("split")
    given = {one.split for one in log.events(EnvironmentAttached)} | {one.split for one in log.events(SplitChanged)}
    if split is None or given == {split}:
        return np.ones(len(episodes), bool)
    return np.asarray(pc.equal(episodes.starts(["split"])["split"], split).to_numpy(), bool)


def _attempts(log: Log, numbers: Integers) -> tuple[Integers, Integers]:
    """Return the attempt of each episode, and the global step that each attempt counts from."""
    resumes = sorted((one for one in log.events(RunResumed) if one.first_episode is not None), key=lambda e: e.attempt)
    first_steps = {0: 0} | {one.attempt: one.stopped_step or 0 for one in resumes}
    first_steps |= {one.attempt: one.global_step for one in log.events(FirstStepSet)}
    firsts = np.array([one.first_episode for one in resumes], np.int64)
    return firsts.searchsorted(numbers, "right"), np.array(list(first_steps.values()))


def _order_in_copies(episodes: EpisodeIndex, steps_left_out: Integers | int) -> tuple[Integers, Integers]:
    """Return the place of the episode before each in its copy, or -1, and the copy's count of steps by then."""
    order = np.lexsort((episodes.ordinals, episodes.copies))
    copies, lengths = episodes.copies[order], episodes.lengths[order]
    firsts, before = copies.searchsorted(copies), lengths.cumsum() - lengths
    earlier, played = np.empty_like(order), np.empty_like(order)
    earlier[order] = np.where(firsts == np.arange(len(order)), -1, np.roll(order, 1))
    played[order] = before - before[firsts]
    return earlier, np.where(episodes.ticks >= 0, episodes.ticks, played + steps_left_out)


def _copies_at_once(episodes: EpisodeIndex, counts: NDArray[np.bool_], attempts: Integers) -> tuple[Integers, Integers]:
    """Return, for each episode, how many training copies its environment has, and how many its attempt has."""
    training, firsts = np.unique(episodes.copies[counts], return_index=True)
    attempt_of = attempts[counts][firsts]
    group_of = np.full(episodes.copies.max(initial=0) + 1, -1)
    for one in episodes.log.events(EnvironmentAttached):
        group_of[one.env_index : one.env_index + one.copies] = one.env_group or 0
    width = group_of.max() + 2
    in_group = np.bincount(attempt_of * width + group_of[training] + 1, minlength=(attempts.max(initial=0) + 1) * width)
    return in_group[attempts * width + group_of[episodes.copies] + 1], in_group.reshape(-1, width).sum(1)[attempts]
