"""Verifying the episodes of one environment, or of one copy in a vector, each alone or else in order."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from observerbench.recorder.jobs.execution import Progress, no_progress
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex, index_of_copies
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import ReplayOptions
from observerbench.replay.ordering import alone_or_in_order
from observerbench.replay.values.commands import stored_starts
from observerbench.replay.values.diagnosis import MismatchDiagnosis
from observerbench.replay.values.history import since_last_reset
from observerbench.replay.values.notes import tied_note
from observerbench.replay.values.playing import CopyReplay, Playback, States, initial_numbers
from observerbench.replay.values.withheld import unless_withheld
from observerbench.replay.verdict import Verdict
from observerbench.schemas.errors import CannotVerifyError
from observerbench.storage.scan import Integers

ReplayAttempt = Callable[[Sequence[int]], dict[int, Verdict]]

_FUTILE_AFTER = 3  # Rebuilt wrappers that match in none of so many episodes have state that the log lacks.
_PAST_EVERY_STEP = 2**62


def check_copy(
    episodes: EpisodeIndex, stops: Integers, options: ReplayOptions, progress: Progress = no_progress
) -> list[Verdict]:
    """Check episodes of one copy, given in their order, each up to its step in `stops`."""
    check = _CopyCheck(episodes, stops, options, progress)
    verdicts = alone_or_in_order(range(len(episodes)), *check.attempts())
    return check.with_wrappers(list(verdicts.values()))


class _StateChoices:
    """Tells which `States` are worth trying on some episodes of one copy."""

    def __init__(self, episodes: EpisodeIndex, options: ReplayOptions) -> None:
        self._episodes, self._options = episodes, options

    def is_worth_trying(self, states: States, places: Sequence[int]) -> bool:
        """Return whether these are the usual states, or could give a replay another result than those."""
        if states is States.NONE:
            return any(map(self._has_state, places))
        return states is States.CHANGED or self.differs_from_a_new_one

    @cached_property
    def differs_from_a_new_one(self) -> bool:
        """Whether the recorded environment held other numbers, when it was wrapped, than one that is made now."""
        if initial_numbers(kind_of(self._episodes[0]), self._options) is None:
            return False
        with CopyReplay(self._episodes, self._options, Playback(States.ALL)) as replay:
            return bool(replay.restored)

    def _has_state(self, place: int) -> bool:
        (start,) = stored_starts(self._episodes.take(slice(place, place + 1)))
        return start.env.state is not None or start.env.env_calls is not None


class _CopyCheck:
    """The attempts to replay some episodes, named by their places. Each keeps the verdict that got furthest."""

    def __init__(self, episodes: EpisodeIndex, stops: Integers, options: ReplayOptions, progress: Progress) -> None:
        self._episodes, self._stops, self._options, self._progress = episodes, stops, options, progress
        self._follows = episodes.ordinals == np.arange(len(episodes))  # whether all earlier episodes come before it
        self._choices = _StateChoices(episodes, options)
        self._found: dict[int, Verdict] = {}
        self._matched_wrapped: set[int] = set()

    def attempts(self) -> list[ReplayAttempt]:
        """Return the attempts, the cheapest first. One pass is in order for a whole copy, and alone for a few."""
        alone, in_order = self._in_one_pass, self._in_order
        ways = [
            (way, states) for way in (alone, self._since_a_reset, in_order) for states in (States.CHANGED, States.ALL)
        ]
        ways += [(alone, States.NONE), (in_order, States.NONE)]
        attempts: list[ReplayAttempt] = [partial(self._attempt, way, Playback(states)) for way, states in ways]
        return [*attempts, self._with_the_users_wrappers, self._diagnose]

    def with_wrappers(self, verdicts: list[Verdict]) -> list[Verdict]:
        """Play the matching episodes through their wrappers too, and say of each whether those gave the same again."""
        described = kind_of(self._episodes[0]).environment
        if not described.changing_wrappers:
            return verdicts
        matched = [place for place, verdict in enumerate(verdicts) if verdict.outcome == "match"]
        rebuilt = self._matched_wrapped | (self._through_wrappers(matched) if matched else set())
        names = ", ".join(dict.fromkeys(described.changing_wrappers))
        notes = {
            True: f"Its wrappers were rebuilt and checked too: {names}.",
            False: tied_note(described.changing_wrappers),
        }
        return [
            verdict.noting(notes[place in rebuilt]) if verdict.outcome == "match" else verdict
            for place, verdict in enumerate(verdicts)
        ]

    def _through_wrappers(self, places: list[int]) -> set[int]:
        unwrapped = kind_of(self._episodes[0]).unwrapped
        if unwrapped is None or unwrapped.vector_wrappers:  # the log lacks what the copy gave those
            return set()
        matched = set()
        try:
            with CopyReplay(self._episodes, self._options, Playback(States.ALL, with_wrappers=True)) as replay:
                for place in places:
                    verdict = replay.check(place, self._stops.item(place), in_order=self._follows.item(place))
                    if verdict.outcome == "match":
                        matched.add(place)
                    elif not matched and place >= places[0] + _FUTILE_AFTER:
                        break
        except CannotVerifyError:
            return set()
        return matched

    def _with_the_users_wrappers(self, places: Sequence[int]) -> dict[int, Verdict]:
        """Play through what `make_env` makes, as its wrappers may do to the environment what the log does not have."""
        unwrapped, before = kind_of(self._episodes[0]).unwrapped, dict(self._found)
        if self._options.make_env is not None and unwrapped and unwrapped.unknown and not unwrapped.vector_wrappers:
            for way in (self._in_one_pass, self._in_order):
                unmatched = [place for place in places if place not in self._matched_wrapped]
                way(Playback(States.NONE, with_wrappers=True), unmatched)
                self._matched_wrapped.update(place for place in places if self._found[place].outcome == "match")
            self._found = before | {place: self._found[place] for place in self._matched_wrapped}
        return {place: self._found[place] for place in places}

    def _attempt(
        self, way: Callable[[Playback, Sequence[int]], None], playback: Playback, places: Sequence[int]
    ) -> dict[int, Verdict]:
        if self._choices.is_worth_trying(playback.states, places):
            way(playback, places)
        return {place: self._found[place] for place in places}

    def _in_one_pass(self, playback: Playback, places: Sequence[int]) -> None:
        is_first = not self._found
        follows = self._follows & (len(places) == len(self._episodes))
        with CopyReplay(self._episodes, self._options, playback) as replay:
            for place in places:
                self._keep(place, replay.check(place, self._stops.item(place), in_order=follows.item(place)))
                if is_first:
                    self._progress(self._stops.item(place))

    def _since_a_reset(self, playback: Playback, places: Sequence[int]) -> None:
        """Play each episode that goes on from the one before it, as a life does, from the environment's last reset."""
        for place in places:
            if self._found[place].outcome == "cannot_verify" and not self._follows[place]:
                recent = since_last_reset(self._episodes.take(slice(place, place + 1)))
                if recent is not None and len(recent) > 1:
                    with CopyReplay(recent, self._options, playback) as replay:
                        for earlier in range(len(recent) - 1):
                            replay.check(earlier, 0, in_order=earlier > 0)
                        self._keep(place, replay.check(len(recent) - 1, self._stops.item(place), in_order=True))

    def _in_order(self, playback: Playback, places: Sequence[int]) -> None:
        was_in_order = self._follows if playback.states is States.CHANGED else np.zeros_like(self._follows)
        wanted = {self._episodes.numbers.item(place): place for place in places if not was_in_order[place]}
        if wanted and len(history := unbroken_history(self._episodes, max(wanted))):
            with CopyReplay(history, self._options, playback) as replay:
                for ordinal, number in enumerate(history.numbers.tolist()):
                    if number in wanted:
                        self._keep(
                            wanted[number], replay.check(ordinal, self._stops.item(wanted[number]), in_order=True)
                        )
                    else:
                        replay.check(ordinal, 0, in_order=True)

    def _keep(self, place: int, verdict: Verdict) -> None:
        if place not in self._found or _reach(verdict) >= _reach(self._found[place]):
            self._found[place] = verdict

    def _diagnose(self, places: Sequence[int]) -> dict[int, Verdict]:
        playback = Playback(States.ALL if self._choices.differs_from_a_new_one else States.CHANGED)
        diagnosis = MismatchDiagnosis(self._episodes, self._options, playback)
        found = {place: diagnosis.diagnose(place, self._stops.item(place), self._found[place]) for place in places}
        return {
            place: unless_withheld(verdict, self._episodes[place], self._options) for place, verdict in found.items()
        }


def _reach(verdict: Verdict) -> float:
    """Return how far a replay agreed with its episode."""
    if verdict.outcome in ("match", "damaged"):
        return math.inf
    if verdict.step is None:
        return -1
    return _PAST_EVERY_STEP if verdict.channel == "info" else verdict.step


def check_alone(episode: EpisodeLog, options: ReplayOptions) -> Verdict:
    """Play an episode to its end in a fresh environment."""
    return find_playback(episode, options, with_wrappers=False)[1]


def find_playback(episode: EpisodeLog, options: ReplayOptions, *, with_wrappers: bool) -> tuple[Playback, Verdict]:
    """Return the playback that gets furthest through an episode alone, and its verdict."""
    only = EpisodeIndex.of([episode])
    choices = _StateChoices(only, options)
    verdicts: dict[Playback, Verdict] = {}
    for states in States:
        if choices.is_worth_trying(states, [0]):
            playback = Playback(states, with_wrappers)
            with CopyReplay(only, options, playback) as replay:
                verdicts[playback] = replay.check(0, len(episode), in_order=False)
            if verdicts[playback].outcome == "match":
                break
    return max(verdicts.items(), key=lambda tried: _reach(tried[1]))


def unbroken_history(episodes: EpisodeIndex, last: int) -> EpisodeIndex:
    """Index their copy's episodes up to the one numbered `last`, for as long as the log has every one."""
    copy = episodes.copies.item(0)
    whole = index_of_copies(episodes.log, episodes.run_id, range(copy, copy + 1))
    unbroken = np.logical_and.accumulate(whole.ordinals == np.arange(len(whole)))
    return whole.take(unbroken & (whole.numbers <= last))
