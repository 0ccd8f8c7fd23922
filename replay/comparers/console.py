"""Comparing a console exactly with every column that an Atari log has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict, astuple, replace

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.probe import rgb_digest
from observerbench.replay.episodes.kind import Kind
from observerbench.replay.simulators.console.simulator import ConsoleSimulator, StepRow
from observerbench.replay.verdict import MATCH, Difference, ExactComparer, diverged, first_difference
from observerbench.schemas.events.episodes import AtariStart, AtariStep, Checkpoint, EpisodeEnded, StepReplayed
from observerbench.schemas.tables.arrow import to_table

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
class StepBlock:
    """Consecutive steps, and the checkpoints that follow them, by step."""

    rows: pa.Table
    checkpoints: dict[int, Checkpoint]

    def __reduce__(self) -> tuple[object, ...]:
        # A pickled slice would drag its whole row group along.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as out:
            out.write_table(self.rows)
        return _unpickle_block, (sink.getvalue().to_pybytes(), self.checkpoints)


def _unpickle_block(rows: bytes, checkpoints: dict[int, Checkpoint]) -> StepBlock:
    return StepBlock(pa.ipc.open_stream(rows).read_all(), checkpoints)


class ConsoleComparer(ExactComparer):
    """Records the steps again and compares them with the log as Arrow tables, a block at a time.

    What is recorded of a step is the block that it is in.
    """

    def __init__(self, simulator: ConsoleSimulator) -> None:
        super().__init__()
        self._simulator = simulator
        self._played: list[AtariStep] = []

    def reset(self, start: AtariStart, console: Console) -> None:
        self.note(0, "ram", first_difference("start.ram", start.ram, console.ram))
        self.note(0, "rgb", first_difference("start.rgb_digest", start.rgb_digest, rgb_digest(console.rgb)))
        draws = first_difference("start.draws", asdict(start.draws), asdict(console.sticky.draws))
        self.note(0, "executed_actions", draws)

    def step(self, block: StepBlock, step: AtariStep) -> None:
        self._played.append(step)
        checkpoint = block.checkpoints.get(step.step + 1)
        difference = None if checkpoint is None else self._checkpoint_difference(checkpoint, block)
        if difference is not None or len(self._played) == len(block.rows):
            self._compare_played(block)
            self.note(step.step + 1, "checkpoint", difference)

    def refused(self, block: StepBlock) -> None:
        """Note that the console refused the block's next row, unless an earlier step differs."""
        (row,) = block.rows.slice(len(self._played), 1).to_pylist()
        self._compare_played(block)
        recorded = f"{row['requested_action']} and {row['hold_frames']}"
        difference = Difference("requested_action and hold_frames", recorded, "nothing: they are not valid")
        self.note(self._simulator.console.steps, "requested_action", difference)

    def end(self, end: EpisodeEnded) -> None:
        console = self._simulator.console
        recorded, replayed = (seen and seen.to_dict() for seen in (end.final_observation, console.tracker))
        self.note(console.steps, "observation", first_difference("final_observation", recorded, replayed))

    def _checkpoint_difference(self, stored: Checkpoint, block: StepBlock) -> Difference | None:
        console, step = self._simulator.console, self._played[-1]
        if not step.executed_actions:
            return Difference("checkpoint", "a state", "game over")
        step = replace(step, position=block.rows["position"][len(self._played) - 1].as_py())
        made = replace(console.probe.checkpoint_after(step, console.tracker), ale_version=stored.ale_version)
        if stored.ale_version != ale_version() or stored.state is None or made.state is None:
            made = replace(made, state=stored.state)  # these bytes are never used here
        return None if made == stored else first_difference("checkpoint", asdict(stored), asdict(made))

    def _compare_played(self, block: StepBlock) -> None:
        # A simulator knows nothing of positions in the log, which are checked by themselves.
        recorded = block.rows.slice(0, len(self._played)).drop_columns("position")
        replayed = to_table(AtariStep, self._played).select(recorded.column_names)
        self._played = []
        if self.first is not MATCH or recorded.equals(replayed):
            return
        for index in range(len(recorded)):
            if not recorded.slice(index, 1).equals(replayed.slice(index, 1)):
                (old,), (new,) = recorded.slice(index, 1).to_pylist(), replayed.slice(index, 1).to_pylist()
                for column in (*_CHANNELS, *old):
                    if found := first_difference(column, old[column], new[column]):
                        self.first = diverged(new["step"], _CHANNELS.get(column, column), found)
                        return


class AleVectorRow(NamedTuple):
    """What ALE's vector environment showed of a step."""

    row: StepRow
    executed_actions: list[int] | None
    terminated: bool
    truncated: bool


class AleVectorComparer(ExactComparer):
    """Compares the columns that ALE's vector environment shows, and keeps the others in `steps`.

    `logged` are the steps as an earlier replay found them, by number.
    """

    def __init__(self, kind: Kind, logged: Mapping[int, StepReplayed]) -> None:
        super().__init__()
        self.steps: list[StepReplayed] = []
        self._logged = logged
        self._clips_rewards = kind.arguments["reward_clipping"]
        self._has_own_rewards = not kind.vector_wrappers

    def reset(self, recorded: object, console: Console) -> None:
        """Compare nothing. The first row has the digest of the observation that the agent began with."""

    def step(self, recorded: AleVectorRow, step: AtariStep) -> None:
        row, executed, terminated, truncated = recorded
        found = StepReplayed(step.episode_id, step.step, step.reward, step.executed_actions, step.sticky_frames)
        self.steps.append(found)
        reward = row.agent_reward
        if row.by_agent and self._has_own_rewards:
            reward = float(np.clip(step.reward, -1, 1)) if self._clips_rewards else step.reward
        for channel, name, stored, replayed in (
            ("executed_actions", "executed_actions", executed or step.executed_actions, step.executed_actions),
            ("rewards", "agent_reward", row.agent_reward, reward),
            ("observation", "reset_digest", row.reset_digest, step.reset_digest),
            ("observation", "agent_digest", row.agent_digest, step.agent_digest),
            ("terminated", "ends", [terminated, truncated], [bool(row.agent_terminated), bool(row.agent_truncated)]),
            ("terminated", "terminated", terminated or step.terminated, terminated),
            ("rewards", "replayed", astuple(self._logged.get(step.step, found)), astuple(found)),
        ):
            if stored != replayed:
                self.note(step.step, channel, first_difference(name, stored, replayed))
