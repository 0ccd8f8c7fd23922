"""Reaching any step of an Atari episode and playing on from it, checked against the recorded digests."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.probe import rgb_digest
from observerbench.recorder.atari.snapshots import console_fields
from observerbench.recorder.atari.starts import from_checkpoint, from_start, parent_state, usable
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.agent.in_order import start_of
from observerbench.replay.verdict import diverged_at
from observerbench.schemas.errors import DamagedError, DivergedError, InputError
from observerbench.schemas.events.episodes import AtariStart, AtariStep, Checkpoint
from observerbench.schemas.events.runs import TRAINING_TASK
from observerbench.schemas.snapshot import GameState

_COLUMNS = ("requested_action", "hold_frames", "ram_digest", "screen_digest")


@dataclass(frozen=True, slots=True)
class Script:
    """What it takes to play steps `begin` to `stop` again. It is small, and can go to another process.

    `inputs` has a row for each of those steps: action, hold, RAM digest and screen digest.
    A digest that the log lacks is -1. `requests` has those of each frame, for the steps in which a wrapper changed
    them. Without a `checkpoint`, `begin` is 0.
    """

    episode_id: str
    start: AtariStart
    checkpoint: Checkpoint | None
    inputs: NDArray[np.int64]
    requests: dict[int, list[int]] = field(default_factory=dict)

    @property
    def begin(self) -> int:
        return 0 if self.checkpoint is None else self.checkpoint.step

    @property
    def stop(self) -> int:
        return self.begin + len(self.inputs)

    def console_at(self, step: int) -> Console:
        """A console just before `step`, which must lie after the checkpoint."""
        if self.checkpoint is not None:
            console = from_checkpoint(self.start, self.checkpoint)
        else:
            console = from_start(self.start)
            if console.ram != self.start.ram or rgb_digest(console.rgb) != self.start.rgb_digest:
                raise diverged_at(self.episode_id, "its start")
        for _ in self.play(console, step):
            pass
        return console

    def play(
        self, console: Console, stop: int | None = None, on_frame: Callable[[int], None] | None = None
    ) -> Iterator[AtariStep]:
        """Play from where the console is, yielding each step once its digests have matched."""
        stop = self.stop if stop is None else stop
        for row in self.inputs[console.steps - self.begin : stop - self.begin]:
            action, hold, ram_digest, screen_digest = row.tolist()
            if not console.accepts(action, hold):
                raise DamagedError(f"Episode {self.episode_id} is damaged: step {console.steps} has no valid action.")
            step = console.play(
                action, hold, self.episode_id, on_frame=on_frame, requests=self.requests.get(console.steps)
            )
            if (step.ram_digest != ram_digest or step.screen_digest != screen_digest) and ram_digest != -1:
                raise diverged_at(self.episode_id, f"step {step.step}")
            yield step


def atari_start(episode: EpisodeLog) -> AtariStart:
    if episode.atari is None:
        raise not_atari(episode)
    return start_of(episode) if episode.atari.origin.in_order else episode.atari


def not_atari(episode: EpisodeLog) -> InputError:
    return InputError(f"Episode {episode.id} is of {episode.start.game}, and this needs an Atari recording.")


def splittable(episode: EpisodeLog) -> bool:
    """Whether its stretches may play apart, from checkpoints."""
    profile = PROFILES.get(episode.start.game)
    return profile is not None and profile.restores_exactly


def check_step(episode: EpisodeLog, step: object) -> int:
    """A step's index, or the episode's length for the state after its last step."""
    if isinstance(step, bool) or not isinstance(step, int | np.integer) or not 0 <= step <= len(episode):
        raise InputError(f"Episode {episode.id} has no step {step!r}: choose from 0 to {len(episode)}.")
    return int(step)


def read_script(episode: EpisodeLog, stop: int | None = None, checkpoint: Checkpoint | None = None) -> Script:
    begin, start = 0 if checkpoint is None else checkpoint.step, atari_start(episode)
    pieces = list(episode.steps(begin, stop, _COLUMNS))
    columns = (
        [column.cast(pa.int64()).fill_null(-1).to_numpy() for column in pa.concat_tables(pieces).columns]
        if pieces
        else []
    )
    changed = (
        enumerate(episode.column("frame_requests", begin, stop), begin) if episode.run.task == TRAINING_TASK else ()
    )
    inputs = np.column_stack(columns) if columns else np.zeros((0, 4), np.int64)
    return Script(episode.id, start, checkpoint, inputs, {step: requests for step, requests in changed if requests})


def seek(episode: EpisodeLog, step: int, stop: int | None = None) -> tuple[Script, Console]:
    """A console just before `step`, and the script that plays it on to `stop`."""
    atari_start(episode)
    step = check_step(episode, step)
    stop = step if stop is None else stop
    checkpoint = episode.checkpoint_before(step)
    if checkpoint is not None and usable(checkpoint):
        with suppress(DivergedError, DamagedError):  # a checkpoint is only a cache, and the inputs decide
            script = read_script(episode, stop, checkpoint)
            return script, script.console_at(step)
    script = read_script(episode, stop)
    return script, script.console_at(step)


def console_at(episode: EpisodeLog, step: int) -> Console:
    return seek(episode, step)[1]


def state_at(episode: EpisodeLog, step: int, console: Console | None = None) -> GameState:
    """The self-contained state before `step`. Pass a `console` that is already there to save the seek."""
    console = console or console_at(episode, step)
    start = atari_start(episode)
    parent = start.snapshot and parent_state(start.snapshot)
    inputs = parent.inputs if parent else np.full(start.reset_frames, console.emulator.noop, np.int8).tobytes()
    if atari_start(episode) is not episode.atari:  # only a replay can tell what was executed
        script = read_script(episode, step)
        inputs += np.array(
            [one for done in script.play(script.console_at(0)) for one in done.executed_actions], np.int8
        ).tobytes()
    for rows in episode.steps(0, step, ["executed_actions"]) if start is episode.atari else ():
        inputs += rows["executed_actions"].combine_chunks().flatten().to_numpy().tobytes()
    return GameState(
        **console_fields(console),
        origin=start.origin,
        inputs=inputs,
        raw_frames=console.raw_frames,
        episode_id=episode.id,
        step=int(step),
        seed=episode.start.seed,
        split=episode.start.split,
    )
