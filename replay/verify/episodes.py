"""Verifying whole episodes, here or on workers. Nothing empty or skipped is a match."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.starts import parent_state
from observerbench.recorder.log.episode import EpisodeLog
from observerbench.recorder.workers import SERIAL, Workers
from observerbench.replay.environments import MakeEnv
from observerbench.replay.verify.atari import Piece, Stretch, check_stretch, stretches
from observerbench.replay.verify.branches import branch_checks
from observerbench.replay.verify.environment import check_environment
from observerbench.replay.verify.verdict import MATCH, Verdict, diverged, first_difference, verdict_of
from observerbench.schemas.errors import CannotVerifyError, InputError, ObenchError, StorageError
from observerbench.schemas.events.base import now
from observerbench.schemas.events.checks import Verification
from observerbench.schemas.events.episodes import EpisodeStarted, split_of

Work = Stretch | Callable[[], Verdict] | Verdict
Job = tuple[int, Work]
"""An episode's place in the selection, with work on it or with what is already known."""


def verify_logs(
    episodes: Iterable[EpisodeLog],
    workers: Workers = SERIAL,
    steps: slice | None = None,
    make_env: MakeEnv | None = None,
    progress: Callable[[int], None] = lambda steps: None,
) -> Iterator[Verification]:
    """One result for each episode, in order. They do not depend on the workers."""
    opened: dict[int, EpisodeLog] = {}

    def jobs() -> Iterator[Job]:
        for place, episode in enumerate(episodes):
            opened[place] = episode
            for work in _work(episode, steps, make_env, portable=workers.executor is not None):
                yield place, _reporting(work, progress)

    for place, results in groupby(workers.map(_settle, jobs()), itemgetter(0)):
        verdict = next((verdict for _, verdict in results if verdict.outcome != "match"), MATCH)
        yield _conclude(opened.pop(place), verdict, steps)


def step_range(episode: EpisodeLog, steps: slice | None) -> range:
    """The chosen steps that the episode has."""
    chosen = range(len(episode))[steps or slice(None)]
    if steps is not None and not chosen:
        raise InputError(f"Episode {episode.id} has {len(episode)} steps, and none of them is among the chosen ones.")
    return chosen


def _work(episode: EpisodeLog, steps: slice | None, make_env: MakeEnv | None, *, portable: bool) -> Iterator[Work]:
    try:
        episode.log.check(episode.id)
        episode.count_events()
        if not (chosen := step_range(episode, steps)):
            raise CannotVerifyError("The episode has no steps.")
        yield _check_labels(episode.start)
        if episode.start.env is not None:
            yield check_environment(episode, episode.start.env, chosen.stop, make_env)
        else:
            yield from stretches(episode, chosen, portable=portable)
            yield from branch_checks(episode, chosen)
        if steps is None:
            yield _check_end(episode)
    except (InputError, StorageError):
        raise
    except ObenchError as error:
        yield verdict_of(error)


def _reporting(work: Work, progress: Callable[[int], None]) -> Work:
    def told(pieces: Iterable[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            yield piece
            progress(len(piece.rows))

    if not isinstance(work, Stretch):
        return work
    return replace(work, pieces=list(told(work.pieces)) if isinstance(work.pieces, list) else told(work.pieces))


def _settle(job: Job) -> tuple[int, Verdict]:
    place, work = job
    try:
        if isinstance(work, Stretch):
            return place, check_stretch(work)
        return place, work if isinstance(work, Verdict) else work()
    except StorageError:
        raise
    except ObenchError as error:
        return place, verdict_of(error)


def _check_labels(start: EpisodeStarted) -> Verdict:
    """The seed, split and game that SQL shows must be those that the replay uses."""
    expected: dict[str, object] = {}
    if start.atari is not None and start.atari.snapshot is not None:
        parent = parent_state(start.atari.snapshot)
        expected = {"split": parent.split, "parent_episode_id": parent.episode_id, "parent_step": parent.step}
    elif start.seed is not None:
        expected = {"split": split_of(start.seed)}
    if start.atari is not None:
        expected["game"] = start.atari.setup.cartridge.game
        expected |= {"seed": start.atari.origin.seed} if start.atari.snapshot is None else {}
    found = first_difference("start", {name: getattr(start, name) for name in expected}, expected)
    return diverged(0, "start", found) if found else MATCH


def _check_end(episode: EpisodeLog) -> Verdict:
    """The end event must agree with the steps, or a shortened episode could pass for a whole one."""
    if (end := episode.end) is None:
        return MATCH
    found = first_difference("end", episode.totals._asdict(), episode.count_totals()._asdict())
    if found is None and end.reason in ("terminated", "truncated"):
        (last,) = episode.steps(end.steps - 1, end.steps, [end.reason])
        found = first_difference(f"end.{end.reason}", True, last[end.reason][0].as_py())
    return diverged(end.steps, "end", found) if found else MATCH


def _conclude(episode: EpisodeLog, verdict: Verdict, steps: slice | None) -> Verification:
    checked, finished = 0, False
    try:
        chosen, finished = step_range(episode, steps), episode.finished
        checked = len(chosen) if verdict.outcome == "match" else max(0, (verdict.step or 0) - chosen.start)
        notes = [verdict.detail, *_notes(episode, verdict, chosen)]
        verdict = replace(verdict, detail=" ".join(filter(None, notes)) or None)
    except ObenchError as error:
        verdict = verdict_of(error) if verdict.outcome == "match" else verdict
    field, recorded, replayed = verdict.difference or (None, None, None)
    where = verdict.step, verdict.channel, field, recorded, replayed
    return Verification(episode.id, now(), verdict.outcome, checked, finished, *where, verdict.detail)


def _notes(episode: EpisodeLog, verdict: Verdict, chosen: range) -> Iterator[str]:
    if verdict.outcome not in ("match", "diverged"):
        return
    if len(chosen) < len(episode):
        yield f"Only steps {chosen.start}:{chosen.stop} of {len(episode)} were chosen."
    if not episode.finished:
        yield f"The episode is unfinished ({episode.end_reason or 'still being recorded'})."
    if episode.atari is not None and (recorded := episode.run.software.ale_py_version) != ale_version():
        yield f"The ale-py version differs: {recorded} recorded it, and this is {ale_version()}."
