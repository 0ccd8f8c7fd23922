"""Reaching any step of an Atari episode and playing on from it, checked against the recorded digests."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.snapshots import console_fields
from observerbench.recorder.atari.starts import parent_state, usable
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.in_order import start_of
from observerbench.replay.comparers.digests import DigestComparer, Digests
from observerbench.replay.episodes.kind import Replays, kind_of
from observerbench.replay.loop import ResetCommand, RestoreCommand, StepCommand, replay, replay_all
from observerbench.replay.simulators.console.simulator import ConsoleSimulator, StepRow, checkpoint_state
from observerbench.replay.steps import check_step
from observerbench.schemas.errors import DamagedError, DivergedError, InputError
from observerbench.schemas.events.episodes import AtariStart, AtariStep, Checkpoint
from observerbench.schemas.snapshot import GameState

_COLUMNS = ("requested_action", "hold_frames", "ram_digest", "screen_digest")
NO_DIGEST = -1
_STEPS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class RecordedInputs:
    """What it takes to play steps `begin` to `stop` again. It is small, and can go to another process.

    `rows` has the action, hold, RAM digest and screen digest of each of those steps. A digest that the log lacks is -1.
    `requests` has the request of each frame, for the steps in which a wrapper changed them. Without a `checkpoint`,
    `begin` is 0.
    """

    episode_id: str
    start: AtariStart
    checkpoint: Checkpoint | None
    rows: NDArray[np.int64]
    requests: dict[int, list[int]] = field(default_factory=dict)

    @property
    def begin(self) -> int:
        return 0 if self.checkpoint is None else self.checkpoint.step

    @property
    def stop(self) -> int:
        return self.begin + len(self.rows)

    def console_at(self, step: int) -> Console:
        """Return a console just before `step`. At the checkpoint itself, its screen and RAM are not right yet."""
        first: ResetCommand | RestoreCommand = ResetCommand(self.start, recorded=self.start)
        if self.checkpoint is not None:
            first = RestoreCommand(checkpoint_state(self.start, self.checkpoint))
        simulator = ConsoleSimulator(self.episode_id)
        replay_all(simulator, chain([first], self._steps(self.begin, step)), DigestComparer(self.episode_id))
        return simulator.console

    def play(
        self, console: Console, stop: int | None = None, on_frame: Callable[[int], None] | None = None
    ) -> Iterator[AtariStep]:
        """Play on from where the console is, and yield each step once its digests have matched."""
        simulator = ConsoleSimulator(self.episode_id, console, on_frame=on_frame)
        steps = self._steps(console.steps, self.stop if stop is None else stop)
        return replay(simulator, steps, DigestComparer(self.episode_id))

    def _steps(self, start: int, stop: int) -> Iterator[StepCommand]:
        # Several are made at once, because each step of the emulator leaves the caches cold.
        for first in range(start, stop, _STEPS_AT_ONCE):
            rows = self.rows[first - self.begin : min(first + _STEPS_AT_ONCE, stop) - self.begin].tolist()
            yield from [
                StepCommand(
                    StepRow(action, hold, self.requests.get(step)), None if ram == NO_DIGEST else Digests(ram, screen)
                )
                for step, (action, hold, ram, screen) in enumerate(rows, first)
            ]


def logged_start(episode: EpisodeLog) -> AtariStart:
    """Return the Atari start that the episode was recorded with. This replays nothing."""
    if episode.atari is None:
        raise not_atari(episode)
    return episode.atari


def atari_start(episode: EpisodeLog) -> AtariStart:
    """Return a start from which the episode replays alone. Finding one may take a replay of earlier episodes."""
    return start_of(episode) if kind_of(episode).replays is Replays.IN_ORDER else logged_start(episode)


def not_atari(episode: EpisodeLog) -> InputError:
    return InputError(f"Episode {episode.id} is of {episode.start.game}, and this needs an Atari recording.")


def splittable(episode: EpisodeLog) -> bool:
    """Return whether stretches of the episode may be played apart, from checkpoints."""
    profile = PROFILES.get(episode.start.game)
    return profile is not None and profile.restores_exactly


def read_inputs(episode: EpisodeLog, stop: int | None = None, checkpoint: Checkpoint | None = None) -> RecordedInputs:
    """Read the inputs from the checkpoint, or else from the start, up to `stop`."""
    begin, start = 0 if checkpoint is None else checkpoint.step, atari_start(episode)
    tables = list(episode.steps(begin, stop, (*_COLUMNS, "frame_requests")))
    if not tables:
        return RecordedInputs(episode.id, start, checkpoint, np.zeros((0, len(_COLUMNS)), np.int64))
    table = pa.concat_tables(tables)
    rows = np.column_stack([table[name].cast(pa.int64()).fill_null(NO_DIGEST).to_numpy() for name in _COLUMNS])
    changed = np.flatnonzero(table["frame_requests"].is_valid().to_numpy())
    requests = zip((changed + begin).tolist(), table["frame_requests"].drop_null().to_pylist(), strict=True)
    return RecordedInputs(episode.id, start, checkpoint, rows, {step: found for step, found in requests if found})


def seek(episode: EpisodeLog, step: int, stop: int | None = None) -> tuple[RecordedInputs, Console]:
    """Return the inputs that play on from `step` to `stop`, and a console that stands just before `step`."""
    logged_start(episode)  # which raises unless the episode is an Atari game
    step = check_step(episode, step)
    stop = step if stop is None else stop
    checkpoint = episode.checkpoint_before(step)
    if checkpoint is not None and usable(checkpoint):
        with suppress(DivergedError, DamagedError):  # a checkpoint is only a cache, and the inputs decide
            inputs = read_inputs(episode, stop, checkpoint)
            return inputs, inputs.console_at(step)
    inputs = read_inputs(episode, stop)
    return inputs, inputs.console_at(step)


def console_at(episode: EpisodeLog, step: int) -> Console:
    return seek(episode, step)[1]


def state_at(episode: EpisodeLog, step: int, console: Console | None = None) -> GameState:
    """Return the self-contained state before `step`. Pass a `console` that is there, or part-way through it."""
    console = console or console_at(episode, step)
    start = atari_start(episode)
    parent = start.snapshot and parent_state(start.snapshot)
    earlier = parent.inputs if parent else np.full(start.reset_frames, console.emulator.noop, np.int8).tobytes()
    return GameState(
        **console_fields(console),
        origin=start.origin,
        inputs=earlier + _executed_actions(episode, min(step + 1, len(episode)))[: console.raw_frames],
        raw_frames=console.raw_frames,
        episode_id=episode.id,
        step=int(step),
        seed=episode.start.seed,
        split=episode.start.split,
    )


def _executed_actions(episode: EpisodeLog, stop: int) -> bytes:
    """Return a byte for each raw frame before step `stop`. If the log lacks them, a replay finds them."""
    tables = episode.steps(0, stop, ["executed_actions"])
    columns = [table["executed_actions"].combine_chunks() for table in tables]
    if not any(column.null_count for column in columns):
        return b"".join(column.flatten().to_numpy().tobytes() for column in columns)
    inputs = read_inputs(episode, stop)
    executed = [action for step in inputs.play(inputs.console_at(0)) for action in step.executed_actions]
    return np.array(executed, np.int8).tobytes()
