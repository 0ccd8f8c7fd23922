"""Verifying whole episodes, here or on workers. Nothing empty or skipped is a match.

It has three passes. Episodes of values are screened in bulk, for a log that agrees with itself. Every episode that this
does not clear gets its own checks, which for Atari include the replay. Then those that replay together are played.
A run that is chosen whole is also checked for episodes that it lacks.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import accumulate, chain
from typing import NamedTuple, overload

import numpy as np
from msgspec.structs import replace

from observerbench.recorder.jobs.execution import HERE, Execution, Progress
from observerbench.recorder.jobs.pool import Workers
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.completeness import Gap, gaps_in, is_whole_run, misplaced
from observerbench.replay.ends import check_end
from observerbench.replay.episodes.index import EpisodeIndex, index_episodes
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.groups import check_group, groups_in
from observerbench.replay.options import ReplayOptions
from observerbench.replay.replayers.base import Work
from observerbench.replay.replayers.choice import replayer_of
from observerbench.replay.steps import step_range
from observerbench.replay.ties import tie_faults
from observerbench.replay.values.screening import END_REASONS, screen
from observerbench.replay.verdict import MATCH, Verdict, diverged, verdict_of
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError, StorageError, UnreadableError
from observerbench.schemas.events.base import now
from observerbench.schemas.events.checks import Verification
from observerbench.schemas.events.episodes import EndReason, episode_id_of
from observerbench.schemas.redaction import redacted
from observerbench.storage.log import Log
from observerbench.storage.scan import Integers

_FRAMES_PER_STEP = 0.3  # what a step of a small environment costs, in the emulator's frames
_SCREENED_AT_ONCE = 2**15
_MOST_ALIKE = 4096
_NO_OPTIONS = ReplayOptions()


class Verifications(Sequence[Verification]):
    """A result for each episode. Plain matches are made as they are read, as a run may have millions of them.

    `held` has all the others, by their positions.
    """

    def __init__(self, count: int, held: dict[int, Verification], plain_match: Callable[[int], Verification]) -> None:
        self.held = held
        self._count, self._plain_match = count, plain_match

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Verification]:
        return map(self._at, range(self._count))

    @overload
    def __getitem__(self, index: int) -> Verification: ...
    @overload
    def __getitem__(self, index: slice) -> list[Verification]: ...
    def __getitem__(self, index: int | slice) -> Verification | list[Verification]:
        chosen = range(self._count)[index]
        return list(map(self._at, chosen)) if isinstance(chosen, range) else self._at(chosen)

    def _at(self, position: int) -> Verification:
        return self.held[position] if position in self.held else self._plain_match(position)


def verify_logs(
    episodes: Sequence[EpisodeLog],
    execution: Execution = HERE,
    *,
    steps: slice | None = None,
    options: ReplayOptions = _NO_OPTIONS,
) -> Verifications:
    """Return a result for each episode, in order, and then one for each stretch that a whole run has lost.

    No outcome depends on the workers, and only what is found of a run as a whole depends on what else is chosen.
    """
    return verify_indexes(list(index_episodes(episodes)), execution, steps=steps, options=options)


def verify_indexes(
    indexes: Sequence[EpisodeIndex],
    execution: Execution = HERE,
    *,
    steps: slice | None = None,
    options: ReplayOptions = _NO_OPTIONS,
) -> Verifications:
    """Return what `verify_logs` does for the episodes of some indexes, without making an object for each."""
    if steps is not None and indexes and not any(_has_steps(episode, steps) for episode in chain(*indexes)):
        step_range(indexes[0][0], steps)  # which raises the error that names the choice
    job = _VerifyJob(indexes, steps, options)
    with execution.progress("Reading", None) as progress:
        job.screen(progress)
        job.check_whole_runs()
    total, frames = job.size()
    with execution.pool(frames) as workers, execution.progress("Verifying", total) as progress:
        job.check_each(workers, progress)
        job.check_groups(workers, progress)
    return job.results()


class _ChosenOfRun(NamedTuple):
    """The distinct chosen episodes of one run, in their order: their numbers, and their positions among all chosen."""

    log: Log
    run_id: str
    numbers: Integers
    positions: Integers


class _VerifyJob:
    """What is known so far of each chosen episode, by its position among them."""

    def __init__(self, indexes: Sequence[EpisodeIndex], steps: slice | None, options: ReplayOptions) -> None:
        self._indexes, self._steps, self._options = indexes, steps, options
        self._offsets = [0, *accumulate(map(len, indexes))]
        count = self._offsets[-1]
        self._first_given = np.arange(count)  # an episode that is given twice is checked once
        self._cleared = np.zeros(count, bool)
        self._reasons = np.zeros(count, np.int8)  # known only of those that are cleared
        self._lengths = np.zeros(count, np.int64)  # 0 for an episode that is not fit to be played
        self._replayed = [MATCH] * count
        self._faults: dict[int, Verdict] = {}  # what the log says against itself
        self._not_cleared: dict[int, EpisodeLog] = {}
        self._lost: list[Gap] = []
        self._absences: dict[int, str] = {}  # a sentence on each other gap, for the episode after it
        self._misplaced: dict[int, Verdict] = {}
        self._runs = list(self._by_run())

    def screen(self, progress: Progress) -> None:
        for log, run_id, numbers, positions in self._runs:
            for first in range(0, len(numbers), _SCREENED_AT_ONCE):
                some = slice(first, first + _SCREENED_AT_ONCE)
                cleared = screen(EpisodeIndex(log, run_id, numbers[some]), progress)
                self._lengths[positions[some]], self._reasons[positions[some]] = cleared
        self._cleared = self._stops(self._lengths) > 0
        self._lengths[~self._cleared] = 0
        distinct = self._first_given == np.arange(len(self._cleared))
        self._not_cleared = {at: self._episode(at) for at in np.flatnonzero(distinct & ~self._cleared).tolist()}

    def check_whole_runs(self) -> None:
        for log, run_id, numbers, positions in self._runs:
            with suppress(UnreadableError):  # the episodes that this touches say why
                if not is_whole_run(log, len(numbers)):
                    continue
                episodes = EpisodeIndex(log, run_id, numbers)
                for gap in gaps_in(episodes):
                    if gap.evidence is None:
                        self._absences[positions.item(numbers.searchsorted(gap.numbers.start))] = gap.sentence
                    else:
                        self._lost.append(gap)
                for place, difference in misplaced(episodes):
                    self._misplaced[positions.item(place)] = diverged(0, "start", difference)

    def size(self) -> tuple[int, int]:
        """Return the number of steps, and about how many of the emulator's frames they cost."""
        steps = int(self._lengths.sum())
        frames = steps * _FRAMES_PER_STEP
        for episode in self._not_cleared.values():
            with suppress(UnreadableError):  # verifying it says why
                steps += len(episode)
                frames += episode.totals.raw_frames or len(episode) * _FRAMES_PER_STEP
        return steps, int(frames)

    def check_each(self, workers: Workers, progress: Progress) -> None:
        def jobs() -> Iterator[tuple[int, Callable[[], Verdict]]]:
            for position in self._not_cleared:
                for work in self._work(position, progress, portable=workers.executor is not None):
                    if not isinstance(work, Verdict):
                        yield position, work
                    elif work is not MATCH:
                        self._faults[position] = _earlier(self._faults.get(position), work)

        for position, verdict in workers.map(_run_check, jobs()):
            if verdict.outcome != "match" and self._replayed[position] is MATCH:
                self._replayed[position] = verdict

    def check_groups(self, workers: Workers, progress: Progress) -> None:
        for log, run_id, numbers, positions in self._runs:
            fit = self._lengths[positions] > 0
            if not fit.any():
                continue
            episodes, positions = EpisodeIndex(log, run_id, numbers[fit], self._lengths[positions[fit]]), positions[fit]
            for group, places in groups_in(episodes):
                members = episodes.take(places)
                verdicts = check_group(group, members, self._stops(members.lengths), self._options, workers, progress)
                for position, verdict in zip(positions[places].tolist(), verdicts, strict=True):
                    self._replayed[position] = verdict

    def results(self) -> Verifications:
        checked_at = now()

        alike: dict[tuple[Log, str | None, int, int], Verification] = {}

        def plain_match(position: int) -> Verification:
            """Return a match, made from an earlier one that differs only in its episode if there is one."""
            episode, first = self._episode(position), self._first_given.item(position)
            verdict, length, reason = self._replayed[first], self._lengths.item(first), self._reasons.item(first)
            if (found := alike.get(key := (episode.log, verdict.detail, length, reason))) is not None:
                return replace(found, episode_id=episode.id)
            findings = _Findings(verdict, length, END_REASONS[reason], uses_environment=True)
            found = _verification(episode, findings, self._steps, self._options, checked_at)
            if len(alike) < _MOST_ALIKE and not episode.log.files("branches"):
                alike[key] = found
            return found

        held, remarked = {}, {*self._absences, *self._misplaced}
        for position, first in enumerate(map(int, self._first_given)):
            if not self._cleared[first] or self._replayed[first].outcome != "match" or first in remarked:
                episode = self._not_cleared.get(first) or self._episode(first)
                verdict = _worse(self._replayed[first], self._faults.get(first) or self._misplaced.get(first))
                findings = _findings(episode, verdict.noting(self._absences.get(first)))
                held[position] = redacted(_verification(episode, findings, self._steps, self._options, checked_at))
        for position, gap in enumerate(self._lost, len(self._cleared)):
            held[position] = Verification(
                gap.first_id, checked_at, "damaged", steps_checked=0, finished=False, detail=gap.sentence
            )
        return Verifications(len(self._cleared) + len(self._lost), held, plain_match)

    def _episode(self, position: int) -> EpisodeLog:
        which = bisect_right(self._offsets, position) - 1
        return self._indexes[which][position - self._offsets[which]]

    def _by_run(self) -> Iterator[_ChosenOfRun]:
        given: defaultdict[tuple[Log, str], list[int]] = defaultdict(list)
        for which, index in enumerate(self._indexes):
            given[index.log, index.run_id].append(which)
        for (log, run_id), listed in given.items():
            numbers = np.concatenate([self._indexes[which].numbers for which in listed])
            positions = np.concatenate([np.arange(*self._offsets[which : which + 2]) for which in listed])
            numbers, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
            self._first_given[positions] = positions[firsts][places]
            yield _ChosenOfRun(log, run_id, numbers, positions[firsts])

    def _stops(self, lengths: Integers) -> Integers:
        """Return where the chosen steps stop in episodes of these lengths, or 0 if none is chosen."""
        if self._steps is None:
            return lengths
        chosen = (range(length)[self._steps] for length in lengths.tolist())
        return np.array([steps.stop if steps else 0 for steps in chosen], np.int64)

    def _work(self, position: int, progress: Progress, *, portable: bool) -> Iterator[Work]:
        """Yield an episode's own checks. If none of them raises, it is fit to be played with its group."""
        episode = self._not_cleared[position]
        try:
            episode.log.check(episode.id)
            episode.count_events()
            if episode_id_of(episode.start.run_id, episode.start.index) != episode.id:
                raise episode.damage("its id does not go with its run and number")
            if not (chosen := range(len(episode))[self._steps or slice(None)]):
                raise CannotVerifyError(
                    f"The episode has {len(episode)} steps, and none is among the chosen ones."
                    if self._steps
                    else "The episode has no steps."
                )
            for fault in tie_faults(EpisodeIndex.of([episode])).values():
                yield fault
                if fault.channel == "start":  # the start says how to replay, so no replay could be trusted
                    return
            replayer = replayer_of(episode)
            yield from replayer.checks(chosen, progress, portable=portable)
            if self._steps is None:
                yield check_end(replayer)
            if replayer.group_check is not None:
                self._lengths[position] = len(episode)
        except (InputError, StorageError):
            raise
        except ObenchError as error:
            yield verdict_of(error)


def _has_steps(episode: EpisodeLog, steps: slice) -> bool:
    with suppress(UnreadableError):
        return bool(range(len(episode))[steps])
    return True


def _run_check(job: tuple[int, Callable[[], Verdict]]) -> tuple[int, Verdict]:
    position, work = job
    try:
        return position, work()
    except StorageError:
        raise
    except ObenchError as error:
        return position, verdict_of(error)


def _earlier(first: Verdict | None, later: Verdict) -> Verdict:
    """Return the fault that was found first. A divergence gives way to damage, and to one at an earlier step."""
    if first is None:
        return later
    is_sooner = later.outcome == "diverged" and (later.step or 0) < (first.step or 0)
    return later if first.outcome == "diverged" and (is_sooner or later.outcome == "damaged") else first


def _worse(replayed: Verdict, stored: Verdict | None) -> Verdict:
    """Return the earlier fault, of what the replay found and what the log says against itself."""
    if stored is None or replayed.outcome == "damaged":
        return replayed
    both = replayed.outcome == stored.outcome == "diverged"
    return replayed if both and (replayed.step or 0) <= (stored.step or 0) and stored.channel != "start" else stored


class _Findings(NamedTuple):
    """A verdict, with what a report says beside it. `version_notes` are sentences for the end of its detail."""

    verdict: Verdict
    length: int = 0
    end_reason: EndReason | None = None
    uses_environment: bool = False
    version_notes: Sequence[str] = ()


def _findings(episode: EpisodeLog, verdict: Verdict) -> _Findings:
    try:
        notes = []
        if verdict.outcome in ("match", "diverged"):
            notes = list(replayer_of(episode).version_notes(matched=verdict.outcome == "match"))
        return _Findings(verdict, len(episode), episode.end_reason, not kind_of(episode).is_atari, notes)
    except ObenchError as error:
        return _Findings(verdict_of(error) if verdict.outcome == "match" else verdict)


def _verification(
    episode: EpisodeLog, findings: _Findings, steps: slice | None, options: ReplayOptions, checked_at: datetime
) -> Verification:
    verdict, length, end_reason, uses_environment, version_notes = findings
    complete = end_reason not in (None, "interrupted", "error")
    chosen = range(length) if steps is None else range(length)[steps]
    checked = len(chosen) if verdict.outcome == "match" else max(0, (verdict.step or 0) - chosen.start)
    ignored = options.ignored_info(episode.run) if uses_environment else ()
    sentences = [verdict.detail] if verdict.detail else []
    if length and verdict.outcome in ("match", "diverged"):
        if len(chosen) < length:
            sentences.append(f"Only steps {chosen.start}:{chosen.stop} of {length} were chosen.")
        if not complete:
            sentences.append(f"The episode is unfinished ({end_reason or 'still being recorded'}).")
        if ignored:
            sentences.append(f"Left out of info: {', '.join(ignored)}.")
        sentences += version_notes
    branches = 0
    if verdict.outcome == "match" and checked == length and episode.log.files("branches"):
        branches = sum(map(len, episode.log.rows("branches", episode.id, columns=["step"])))
    field, recorded, replayed = verdict.difference or (None, None, None)
    return Verification(
        episode_id=episode.id,
        checked_at=checked_at,
        outcome=verdict.outcome,
        steps_checked=checked,
        finished=complete,
        step=verdict.step,
        channel=verdict.channel,
        field=field,
        recorded=recorded,
        replayed=replayed,
        detail=" ".join(sentences) or None,
        ignored_info=ignored or None,
        used_make_env=(uses_environment and options.make_env is not None) or None,
        branches_checked=branches or None,
    )
