"""Verifying a stretch of an Atari episode: record it again from the requested actions, and compare."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from msgspec.structs import asdict, replace

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.probe import rgb_digest
from observerbench.recorder.atari.starts import from_checkpoint, from_start, parent_state, usable
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Progress
from observerbench.replay.agent.screen import AgentScreen, agent_rows, agent_view_of
from observerbench.replay.seek import atari_start, splittable
from observerbench.replay.verdict import MATCH, Difference, Verdict, check_split, diverged, first_difference
from observerbench.schemas.environment import AgentView
from observerbench.schemas.events.episodes import AtariStart, AtariStep, Checkpoint, EpisodeEnded
from observerbench.schemas.tables.arrow import to_table

_PIECE_STEPS = 1024
_STRETCH_STEPS = 512
# A column's channel, with causes before their effects: a report names the first that differs.
_CHANNELS = {
    "observation": "observation",
    "executed_actions": "executed_actions",
    "sticky_frames": "executed_actions",
    "raw_frame": "executed_actions",
    "rewards": "rewards",
    "reward": "rewards",
    "events": "events",
    "terminated": "terminated",
    "truncated": "truncated",
    "ram": "ram",
    "ram_digest": "ram",
    "screen_digest": "rgb",
    "reset_digest": "observation",
    "agent_digest": "observation",
}


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive steps, and the checkpoints that follow them, by step."""

    rows: pa.Table
    checkpoints: dict[int, Checkpoint]

    def __reduce__(self) -> tuple[object, ...]:
        # A pickled slice would drag its whole row group along.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as out:
            out.write_table(self.rows)
        return _unpickle_piece, (sink.getvalue().to_pybytes(), self.checkpoints)


def _unpickle_piece(rows: bytes, checkpoints: dict[int, Checkpoint]) -> Piece:
    return Piece(pa.ipc.open_stream(rows).read_all(), checkpoints)


@dataclass(frozen=True, slots=True)
class Stretch:
    """Steps from `begin`, or from the start. The next stretch's `begin` is checked as this one's last checkpoint."""

    start: AtariStart
    begin: Checkpoint | None
    pieces: Iterable[Piece]
    end: EpisodeEnded | None
    view: AgentView | None = None


def stretches(episode: EpisodeLog, steps: range, progress: Progress, *, portable: bool) -> Iterator[Stretch]:
    """One lazy stretch, or `portable` ones to send elsewhere."""
    start, view = atari_start(episode), agent_view_of(episode)
    divisible = splittable(episode) and view is None  # an agent's observation depends on earlier steps
    begin = episode.checkpoint_before(steps.start + 1) if divisible else None
    begin = begin if begin is not None and usable(begin) else None
    if portable and divisible:
        for checkpoint in episode.checkpoints(steps.start + 1, steps.stop):
            first = begin.step if begin else 0
            if usable(checkpoint) and checkpoint.step >= first + _STRETCH_STEPS:
                yield Stretch(start, begin, list(_pieces(episode, range(first, checkpoint.step), progress)), None)
                begin = checkpoint
    pieces = _pieces(episode, range(begin.step if begin else 0, steps.stop), progress)
    yield Stretch(
        start,
        begin,
        list(pieces) if portable else pieces,
        episode.end if steps.stop == len(episode) else None,
        view,
    )


def check_stretch(stretch: Stretch) -> Verdict:
    if stretch.begin is not None:
        console = from_checkpoint(stretch.start, stretch.begin)
    else:
        console = from_start(stretch.start)
        if verdict := _check_start(console, stretch.start):
            return verdict
    screen = None if stretch.view is None else AgentScreen(stretch.view, console)
    for piece in stretch.pieces:
        if verdict := _check_piece(console, piece, screen):
            return verdict
    if stretch.end is not None:
        recorded, replayed = (seen and seen.to_dict() for seen in (stretch.end.final_observation, console.tracker))
        if found := first_difference("final_observation", recorded, replayed):
            return diverged(console.steps, "observation", found)
    return MATCH


def check_origin(episode: EpisodeLog) -> Verdict:
    """The seed, split and game that SQL shows must be those that the replay uses."""
    start = atari_start(episode)
    expected: dict[str, object] = {"game": start.setup.cartridge.game}
    if start.snapshot is None:
        return check_split(episode, seed=start.origin.seed, **expected)
    parent = parent_state(start.snapshot)
    return check_split(
        episode, split=parent.split, parent_episode_id=parent.episode_id, parent_step=parent.step, **expected
    )


def _pieces(episode: EpisodeLog, steps: range, progress: Progress) -> Iterator[Piece]:
    start = steps.start
    for rows in episode.steps(start, steps.stop):
        for offset in range(0, len(rows), _PIECE_STEPS):
            piece = rows.slice(offset, _PIECE_STEPS)
            checkpoints = episode.checkpoints(start + 1, start + len(piece) + 1)
            yield Piece(piece, {checkpoint.step: checkpoint for checkpoint in checkpoints})
            start += len(piece)
            progress(len(piece))


def _check_start(console: Console, start: AtariStart) -> Verdict | None:
    for channel, field, recorded, replayed in (
        ("ram", "start.ram", start.ram, console.ram),
        ("rgb", "start.rgb_digest", start.rgb_digest, rgb_digest(console.rgb)),
        ("executed_actions", "start.draws", asdict(start.draws), asdict(console.sticky.draws)),
    ):
        if found := first_difference(field, recorded, replayed):
            return diverged(0, channel, found)
    return None


def _check_piece(console: Console, piece: Piece, screen: AgentScreen | None) -> Verdict | None:
    rows, played, stopped = piece.rows, [], None
    episode_id = rows["episode_id"][0].as_py()
    inputs = (rows[name].to_pylist() for name in ("requested_action", "hold_frames", "position"))
    agent = iter(()) if screen is None else agent_rows(rows)
    for action, hold, position in zip(*inputs, strict=True):
        if not console.accepts(action, hold):
            found = Difference(
                "requested_action and hold_frames", f"{action} and {hold}", "nothing: they are not valid"
            )
            stopped = diverged(console.steps, "requested_action", found)
            break
        if screen is None:
            step = console.play(action, hold, episode_id, position)
        else:
            step = screen.play(next(agent), episode_id, position).step
        played.append(step)
        if console.steps in piece.checkpoints and (stopped := _check_checkpoint(console, step, piece)):
            break
    return _compare(rows.slice(0, len(played)), to_table(AtariStep, played)) or stopped


def _check_checkpoint(console: Console, step: AtariStep, piece: Piece) -> Verdict | None:
    stored = piece.checkpoints[console.steps]
    if not step.executed_actions:
        return diverged(stored.step, "checkpoint", Difference("checkpoint", "a state", "game over"))
    made = replace(console.probe.checkpoint_after(step, console.tracker), ale_version=stored.ale_version)
    if stored.ale_version != ale_version() or stored.state is None or made.state is None:
        made = replace(made, state=stored.state)  # these bytes are never used here
    found = None if made == stored else first_difference("checkpoint", asdict(stored), asdict(made))
    return found and diverged(stored.step, "checkpoint", found)


def _compare(recorded: pa.Table, replayed: pa.Table) -> Verdict | None:
    if recorded.equals(replayed):
        return None
    for index in range(len(recorded)):
        if not recorded.slice(index, 1).equals(replayed.slice(index, 1)):
            (old,), (new,) = recorded.slice(index, 1).to_pylist(), replayed.slice(index, 1).to_pylist()
            for column in (*_CHANNELS, *old):
                if found := first_difference(column, old[column], new[column]):
                    return diverged(new["step"], _CHANNELS.get(column, column), found)
    return None
