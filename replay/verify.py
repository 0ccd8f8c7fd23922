"""Verifying whole episodes, here or on workers. Nothing empty or skipped is a match."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from observerbench.recorder.runs.reader import EpisodeLog, Totals
from observerbench.recorder.workers.execution import HERE, Execution, Progress
from observerbench.replay.groups import check_group
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.base import Group, Work
from observerbench.replay.simulators.choice import simulator_of
from observerbench.replay.simulators.environment.player import ignored_info
from observerbench.replay.verdict import MATCH, Verdict, diverged, first_difference, verdict_of
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError, StorageError, UnreadableError
from observerbench.schemas.events.base import now
from observerbench.schemas.events.checks import Verification
from observerbench.schemas.redaction import redacted

_FRAMES_PER_STEP = 0.3  # what a step of a small environment costs, in the emulator's frames
_NO_OPTIONS = ReplayOptions()


def verify_logs(
    episodes: Sequence[EpisodeLog],
    execution: Execution = HERE,
    *,
    steps: slice | None = None,
    options: ReplayOptions = _NO_OPTIONS,
) -> list[Verification]:
    """One result for each episode, in order. They depend neither on the workers nor on what else is chosen."""
    total, frames = _size(episodes)
    if steps is not None and episodes and not any(_has_steps(episode, steps) for episode in episodes):
        step_range(episodes[0], steps)
    verdicts: dict[int, Verdict] = {}
    groups: defaultdict[Group, list[int]] = defaultdict(list)
    with execution.pool(frames) as workers, execution.progress("Verifying", total) as progress:

        def jobs() -> Iterator[tuple[int, Callable[[], Verdict]]]:
            for place, episode in enumerate(episodes):
                for work in _work(episode, steps, progress, portable=workers.executor is not None):
                    if isinstance(work, Group):
                        groups[work].append(place)
                    elif not isinstance(work, Verdict):
                        yield place, work
                    elif work is not MATCH:
                        late.setdefault(place, work)

        late: dict[int, Verdict] = {}
        for place, verdict in workers.map(_settle, jobs()):
            if verdict is not MATCH and verdict.outcome != "match":
                verdicts.setdefault(place, verdict)
        for group, places in groups.items():
            chosen = {
                episodes[place].id: (episodes[place], step_range(episodes[place], steps).stop) for place in places
            }
            found = check_group(group, list(chosen.values()), options, workers, progress)
            verdicts |= {place: found[episodes[place].id] for place in places}
    return [
        redacted(_conclude(episode, _worse(verdicts.get(place, MATCH), late.get(place)), steps, options))
        for place, episode in enumerate(episodes)
    ]


def step_range(episode: EpisodeLog, steps: slice | None) -> range:
    """The chosen steps that the episode has."""
    chosen = range(len(episode))[steps or slice(None)]
    if steps is not None and not chosen:
        raise InputError(f"Episode {episode.id} has {len(episode)} steps, and none of them is among the chosen ones.")
    return chosen


def _has_steps(episode: EpisodeLog, steps: slice) -> bool:
    with suppress(UnreadableError):
        return bool(range(len(episode))[steps])
    return True


def _size(episodes: Sequence[EpisodeLog]) -> tuple[int, int]:
    steps = frames = 0.0
    for episode in episodes:
        with suppress(UnreadableError):  # verifying it says why
            steps += len(episode)
            frames += episode.totals.raw_frames or len(episode) * _FRAMES_PER_STEP
    return int(steps), int(frames)


def _work(episode: EpisodeLog, steps: slice | None, progress: Progress, *, portable: bool) -> Iterator[Work | Group]:
    try:
        episode.log.check(episode.id)
        episode.count_events()
        if not (chosen := range(len(episode))[steps or slice(None)]):
            raise CannotVerifyError(
                f"The episode has {len(episode)} steps, and none is among the chosen ones."
                if steps
                else "The episode has no steps."
            )
        simulator = simulator_of(episode)
        yield from simulator.checks(chosen, progress, portable=portable)
        if steps is None:
            yield _check_end(episode)
        if group := simulator.group():
            yield group
    except (InputError, StorageError):
        raise
    except ObenchError as error:
        yield verdict_of(error)


def _settle(job: tuple[int, Callable[[], Verdict]]) -> tuple[int, Verdict]:
    place, work = job
    try:
        return place, work()
    except StorageError:
        raise
    except ObenchError as error:
        return place, verdict_of(error)


def _worse(replayed: Verdict, stored: Verdict | None) -> Verdict:
    """Of what the replay found and what the log says against itself, the earlier fault."""
    if stored is None or replayed.outcome == "damaged":
        return replayed
    both = replayed.outcome == stored.outcome == "diverged"
    return replayed if both and (replayed.step or 0) <= (stored.step or 0) and stored.channel != "start" else stored


def _check_end(episode: EpisodeLog) -> Verdict:
    """The end event must agree with the steps, or a shortened episode could pass for a whole one."""
    if (end := episode.end) is None:
        return MATCH
    stated = Totals(end.steps, end.raw_frames, math.nan if end.total_reward is None else end.total_reward)
    found = (
        None
        if stated == (counted := episode.count_totals())
        else first_difference("end", stated._asdict(), counted._asdict())
    )
    if found is None and end.reason in ("terminated", "truncated"):
        # A game is also truncated by a wrapper that starts another when the agent's own episode ends.
        cuts = ["agent_terminated", "agent_truncated"] if end.reason == "truncated" and episode.atari else []
        flags = (episode.log.numbers(episode.step_table, episode.id, name)[-1][-1] for name in [end.reason, *cuts])
        found = first_difference(f"end.{end.reason}", True, any(flags))
    return diverged(end.steps, "end", found) if found else MATCH


def _conclude(episode: EpisodeLog, verdict: Verdict, steps: slice | None, options: ReplayOptions) -> Verification:
    checked, finished, wrapped, branches = 0, False, False, 0
    ignored: tuple[str, ...] = ()
    try:
        chosen, finished = range(len(episode))[steps or slice(None)], episode.complete
        checked = len(chosen) if verdict.outcome == "match" else max(0, (verdict.step or 0) - chosen.start)
        wrapped = episode.start.env is not None
        if verdict.outcome == "match" and checked == len(episode) and episode.log.files("branches"):
            branches = sum(map(len, episode.log.rows("branches", episode.id, columns=["step"])))
        ignored = ignored_info(episode, options) if wrapped else ()
        for sentence in _notes(episode, verdict, chosen, ignored):
            verdict = verdict.noting(sentence)
    except ObenchError as error:
        verdict = verdict_of(error) if verdict.outcome == "match" else verdict
    field, recorded, replayed = verdict.difference or (None, None, None)
    return Verification(
        episode.id,
        now(),
        verdict.outcome,
        checked,
        finished,
        step=verdict.step,
        channel=verdict.channel,
        field=field,
        recorded=recorded,
        replayed=replayed,
        detail=verdict.detail,
        ignored_info=ignored or None,
        used_make_env=(wrapped and options.make_env is not None) or None,
        branches_checked=branches or None,
    )


def _notes(episode: EpisodeLog, verdict: Verdict, chosen: range, ignored: Sequence[str]) -> Iterator[str]:
    if verdict.outcome not in ("match", "diverged"):
        return
    if len(chosen) < len(episode):
        yield f"Only steps {chosen.start}:{chosen.stop} of {len(episode)} were chosen."
    if not episode.complete:
        yield f"The episode is unfinished ({episode.end_reason or 'still being recorded'})."
    if ignored:
        yield f"Left out of info: {', '.join(ignored)}."
    yield from simulator_of(episode).version_notes(matched=verdict.outcome == "match")
