"""Verifying an Atari episode in stretches: each is recorded again from the requested actions, and compared."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from observerbench.recorder.atari.starts import parent_state, usable
from observerbench.recorder.jobs.execution import Progress
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.seek import logged_start
from observerbench.replay.atari.stored_agent import STORED_COLUMNS
from observerbench.replay.comparers.console import ConsoleComparer, StepBlock
from observerbench.replay.loop import ResetCommand, RestoreCommand, StepCommand, replay, replay_all
from observerbench.replay.simulators.console.simulator import (
    ConsoleSimulator,
    InvalidActionError,
    checkpoint_state,
    step_rows,
)
from observerbench.replay.splits import check_split
from observerbench.replay.verdict import MATCH, Verdict
from observerbench.schemas.events.episodes import INTERFERENCES, AtariStart, AtariStep, Checkpoint, EpisodeEnded

_BLOCK_STEPS = 1024
_STRETCH_STEPS = 512
_NOT_REPLAYED = ("interference", "tie", "agent_action", *STORED_COLUMNS)
_REPLAYED = [name for name in AtariStep.__struct_fields__ if name not in _NOT_REPLAYED]


@dataclass(frozen=True, slots=True)
class Stretch:
    """Steps from `begin`, or from the start. The next stretch's `begin` is checked as this one's last checkpoint."""

    make_simulator: Callable[[], ConsoleSimulator]
    start: AtariStart
    begin: Checkpoint | None
    blocks: Iterable[StepBlock]
    end: EpisodeEnded | None = None


def stretches(
    episode: EpisodeLog,
    steps: range,
    make_simulator: Callable[[], ConsoleSimulator],
    progress: Progress,
    *,
    portable: bool,
    from_checkpoints: bool,
) -> Iterator[Stretch]:
    """Yield one stretch that is read as it is played, or `portable` ones that can be sent to workers."""
    start, begin = logged_start(episode), None
    if from_checkpoints:
        if (nearest := episode.checkpoint_before(steps.start + 1)) is not None and usable(nearest):
            begin = nearest
        if portable:
            for checkpoint in episode.checkpoints(steps.start + 1, steps.stop):
                first = begin.step if begin else 0
                if usable(checkpoint) and checkpoint.step >= first + _STRETCH_STEPS:
                    blocks = list(_blocks(episode, range(first, checkpoint.step), progress))
                    yield Stretch(make_simulator, start, begin, blocks)
                    begin = checkpoint
    rest = _blocks(episode, range(begin.step if begin else 0, steps.stop), progress)
    end = episode.end if steps.stop == len(episode) else None
    yield Stretch(make_simulator, start, begin, blocks=list(rest) if portable else rest, end=end)


class Cause(NamedTuple):
    """Why a sound recording may differ from its replay, from `step` on."""

    step: int
    reason: str


def interference_in(episode: EpisodeLog, stop: int) -> Cause | None:
    """Return the first time before `stop` that the recorder found the emulator touched."""
    for rows in episode.steps(0, stop, ["step", "interference"]):
        if len(touched := rows.drop_null()):
            (row,) = touched.slice(0, 1).to_pylist()
            if row["interference"] not in INTERFERENCES:
                raise episode.damage(f"step {row['step']} names no known interference")
            return Cause(row["step"], f"at step {row['step']} {INTERFERENCES[row['interference']]}")
    return None


def check_stretch(stretch: Stretch, causes: Sequence[Cause] = ()) -> Verdict:
    """Replay a stretch. A difference that one of the `causes` may explain proves nothing against the recording."""
    verdict = _replayed(stretch)
    found = [cause for cause in causes if cause.step <= (verdict.step or 0)]
    if verdict.outcome != "diverged" or not found:
        return verdict
    reasons = ", and ".join(cause.reason for cause in found)
    return Verdict("cannot_verify", detail=f"The replay differs at step {verdict.step}, but {reasons}.")


def _replayed(stretch: Stretch) -> Verdict:
    simulator = stretch.make_simulator()
    comparer = ConsoleComparer(simulator)
    if stretch.begin is None:
        replay_all(simulator, [ResetCommand(stretch.start, recorded=stretch.start)], comparer)
    else:
        replay_all(simulator, [RestoreCommand(checkpoint_state(stretch.start, stretch.begin))])
    for block in stretch.blocks:
        if comparer.first is not MATCH:
            return comparer.first
        try:
            for _ in replay(simulator, [StepCommand(row, recorded=block) for row in step_rows(block.rows)], comparer):
                if comparer.first is not MATCH:
                    return comparer.first
        except InvalidActionError:
            comparer.refused(block)
    if stretch.end is not None:
        comparer.end(stretch.end)
    return comparer.first


def check_origin(episode: EpisodeLog) -> Verdict:
    """Check that the seed, split and game that SQL shows are those that the replay uses."""
    start = logged_start(episode)
    game = start.setup.cartridge.game
    if start.snapshot is None:
        return check_split(episode, seed=start.origin.seed, game=game)
    parent = parent_state(start.snapshot)
    return check_split(
        episode, split=parent.split, parent_episode_id=parent.episode_id, parent_step=parent.step, game=game
    )


def _blocks(episode: EpisodeLog, steps: range, progress: Progress) -> Iterator[StepBlock]:
    start = steps.start
    for table in episode.steps(start, steps.stop, _REPLAYED):
        for offset in range(0, len(table), _BLOCK_STEPS):
            rows = table.slice(offset, _BLOCK_STEPS)
            checkpoints = episode.checkpoints(start + 1, start + len(rows) + 1)
            yield StepBlock(rows, {checkpoint.step: checkpoint for checkpoint in checkpoints})
            start += len(rows)
            progress(len(rows))
