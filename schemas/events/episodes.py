"""The events that make up an episode. Their positions count from 0 without a gap."""

from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from observerbench.schemas.agents import AgentsStep
from observerbench.schemas.atari import Draws, Origin, Setup
from observerbench.schemas.events.base import Event
from observerbench.schemas.observation import ObjectObservation
from observerbench.schemas.types import Int8, Int32, Replayed, UInt32, UInt64
from observerbench.schemas.values import small_json

EndReason = Literal["terminated", "truncated", "step_limit", "abandoned", "interrupted", "error"]
Split = Literal["train", "development", "test"]
Interference = Literal["moved", "beneath", "sticky_draws", "hidden_state"]
INTERFERENCES: dict[str, str] = {
    "moved": "the emulator was moved by something other than the environment's step, such as a restore or ale.act",
    "beneath": "the game was reset beneath its wrappers, or stepped there between a reset and the agent's first step",
    "sticky_draws": "steps were taken and then undone by a restore, which does not undo their sticky draws",
    "hidden_state": "steps were taken and then undone by a restore, and ALE cannot save all of this game's state",
}
"""What each `Interference` means."""
NO_OPTIONS = b"\xc0"
"""The stored form of None, which a reset without options has."""


class Totals(NamedTuple):
    """What an episode's steps add up to. `total_reward` is NaN while only a replay could tell it."""

    steps: int
    raw_frames: int | None
    total_reward: float


def split_of(seed: int) -> Split:
    """Return the split that a seed's last digit gives."""
    digit = seed % 10
    if digit <= 5:
        return "train"
    return "development" if digit <= 7 else "test"


def episode_id_of(run_id: str, index: int) -> str:
    return f"{run_id}-{index:04d}"


def run_id_of(episode_id: str) -> str:
    return episode_id.partition("-")[0]


class AtariStart(Struct, frozen=True):
    """How to reach the first decision, and what the console held there.

    An episode that begins at a snapshot carries that file in `snapshot`, so that it replays alone.
    In ALE's vector environment, `reset_game_frames` are those that ALE counted within the reset itself. Older logs
    lack the field, and have those frames among their no-ops.
    """

    setup: Setup
    origin: Origin
    reset_frames: Int32
    draws: Draws
    ram: bytes
    rgb_digest: UInt64
    snapshot: bytes | None = None
    reset_game_frames: Int32 | None = None


class EnvStart(Struct, frozen=True):
    """A Gymnasium reset. The byte fields are stored values, apart from ALE's own `emulator_state`.

    `generator` and `emulator_state` are from before a reset that had no seed. `state` is an `EnvState`, with the
    attributes that had changed since the recording began. The other `env_` fields and `tie` are as in `EnvStep`.
    """

    options: bytes
    observation: bytes
    info: bytes
    info_json: str | None
    generator: bytes | None = None
    emulator_state: bytes | None = None
    env_digest: UInt32 | None = None
    state: bytes | None = None
    env_calls: bytes | None = None
    env_observation_digest: UInt32 | None = None
    tie: UInt32 | None = None


class EpisodeStarted(Event, frozen=True, tag="episode_starts"):
    """The start of an episode. Exactly one of `atari` and `env` is set. `labels` is a JSON object.

    A wrapped environment's episode is number `ordinal` of the copy `env_index`. It is `automatic` if a step did the
    reset. `tick` counts the vector steps before its first, and the digest `tie` covers all of those and the seed.
    """

    episode_id: str
    position: int
    run_id: str
    index: int
    game: str
    seed: UInt64 | None
    split: Split
    atari: AtariStart | None = None
    env: EnvStart | None = None
    parent_episode_id: str | None = None
    parent_step: int | None = None
    labels: str | None = None
    env_index: int | None = None
    ordinal: int | None = None
    automatic: bool | None = None
    tick: int | None = None
    tie: UInt32 | None = None


class AtariStep(Event, frozen=True, tag="atari_steps"):
    """One decision. `observation` and `raw_frame` are from before it, and the rest is what followed.

    Under an agent's wrappers, a row is `by_agent` or one that they took by themselves. The agent's fields are what came
    out of them: `agent_digest` covers its observation, reward and flags, and `reset_digest` marks the first row of one
    of its own episodes and covers the observation that it began with. `frame_requests` is set if a wrapper changed the
    request within the step, and `carried_screen` if that first observation showed the game before. `interference` is
    set if the emulator was touched, in or just before the step, in a way that a replay does not repeat.

    Where no replay could do the wrappers' work, the agent's observations are stored as `schemas/agent_values.py` says:
    the one after the step, and the first of each of its episodes and of each game. `agent_action` is then a stored
    value if the agent's action was not `requested_action`, and `tie` covers the whole row. Under other wrappers, a row
    has `agent_observation` only if its stack holds frames from before a reset, and `tie` then covers just that.
    """

    episode_id: str
    position: int
    step: int
    raw_frame: int
    observation: ObjectObservation | None
    requested_action: Int8
    hold_frames: Int32
    executed_actions: Replayed[list[Int8]]
    sticky_frames: Replayed[Int32]
    rewards: list[Int32] | None
    reward: Replayed[float]
    events: tuple[str, ...]
    terminated: bool
    truncated: bool
    ram: Replayed[bytes]
    ram_digest: Replayed[UInt32]
    screen_digest: Replayed[UInt32]
    by_agent: bool | None = None
    agent_reward: float | None = None
    agent_terminated: bool | None = None
    agent_truncated: bool | None = None
    agent_digest: UInt32 | None = None
    reset_digest: UInt32 | None = None
    frame_requests: list[Int8] | None = None
    carried_screen: bytes | None = None
    interference: Interference | None = None
    tie: UInt32 | None = None
    agent_observation: bytes | None = None
    agent_first_observation: bytes | None = None
    agent_action: bytes | None = None

    @property
    def frames_after(self) -> int:
        return self.raw_frame + (self.hold_frames if self.executed_actions is None else len(self.executed_actions))


class EnvStep(Event, frozen=True, tag="env_steps"):
    """One step of any other environment. Its table also has the typed columns of `schemas/tables/steps.py`.

    The byte fields are stored values, for what those columns cannot hold, and the JSON fields repeat small ones for
    SQL. An empty info is null.

    `reward` and the `env_` fields are the unwrapped environment's, and the latter are null where the agent's values are
    the same. A large observation has only its digest, which is of the one after the step. `env_change` is an `EnvState`
    with what was changed from outside before the step. `env_calls` has every call of that environment, unless there was
    just one step and it ended as the agent's did. Under wrappers that may change anything, `tie` covers the whole row.

    `by_agent` and `agent_terminated` are set only in EnvPool's Atari games, where they are as in `AtariStep`.
    `agents` is set in an episode of several agents, whose values are as `schemas/agents.py` says.

    In format 2, `env_digest` covers the observation that a copy gave and all that vector wrappers made of it.
    """

    episode_id: str
    position: int
    step: int
    encoded_action: bytes | None
    encoded_next_observation: bytes | None
    info: bytes | None
    reward: float
    terminated: bool
    truncated: bool
    requested_action: int | None
    observation_json: str | None
    action_json: str | None
    info_json: str | None
    encoded_observation: bytes | None = None
    agent_reward: float | None = None
    env_action: bytes | None = None
    env_digest: UInt32 | None = None
    encoded_env_observation: bytes | None = None
    encoded_env_next_observation: bytes | None = None
    env_observation_digest: UInt32 | None = None
    env_action_type: str | None = None
    env_change: bytes | None = None
    env_calls: bytes | None = None
    tie: UInt32 | None = None
    by_agent: bool | None = None
    agent_terminated: bool | None = None
    agents: AgentsStep | None = None


class StepDetails(Struct, array_like=True, gc=False, omit_defaults=True):
    """The fields of one `EnvStep` that have no fixed size."""

    info: bytes | None = None
    info_json: str | None = None
    encoded_observation: bytes | None = None
    observation_json: str | None = None
    encoded_action: bytes | None = None
    action_json: str | None = None
    requested_action: int | None = None
    encoded_next_observation: bytes | None = None
    env_action: bytes | None = None


class EnvStepBatch(Event, frozen=True, tag="env_step_batches"):
    """Steps as a journal of format 2 holds them, with `rows` packed as `layout` says."""

    run_id: str
    layout: str
    rows: bytes
    details: list[StepDetails | None] | None = None


class Checkpoint(Event, frozen=True, tag="checkpoints"):
    """The console before `step`: a cache for seeking.

    `state` is null in a game that ALE cannot restore. `tracker` is the object observation in msgpack.
    """

    episode_id: str
    position: int
    step: int
    raw_frame: int
    ale_version: str
    state: bytes | None
    previous_action: Int8
    tracker: bytes | None
    rgb_digest: UInt64


class EpisodeResumed(Event, frozen=True, tag="episode_resumes"):
    """An episode goes on at `step`, so any end before this no longer stands."""

    episode_id: str
    position: int
    step: int


class EpisodeEnded(Event, frozen=True, tag="episode_ends"):
    """The end of an episode, with totals that cover it from before any resume too.

    `global_step` is the run's agent steps so far.

    A small last observation is repeated for SQL: in `final_vector` if it is a row of floats, and otherwise as JSON.
    `tie` covers what no replay can tell of the end of a wrapped environment's episode. With
    `final_observation_missing`, the environment did not give the last observation, and no column has it.
    """

    episode_id: str
    position: int
    reason: EndReason
    steps: int
    raw_frames: int | None
    total_reward: Replayed[float]
    final_observation: ObjectObservation | None = None
    final_observation_json: str | None = None
    error: str | None = None
    agent_return: float | None = None
    global_step: int | None = None
    ended_at: datetime | None = None
    final_vector: list[float] | None = None
    tie: UInt32 | None = None
    final_observation_missing: bool | None = None

    @property
    def final_json(self) -> str | None:
        """The last observation as SQL shows it."""
        return self.final_observation_json if self.final_vector is None else small_json(self.final_vector)


class EpisodeReplayed(Event, frozen=True, tag="episode_replays"):
    """What the first replay found of an episode of ALE's vector environment. `start` is a cache for reaching it."""

    episode_id: str
    total_reward: float
    start: AtariStart


class StepReplayed(Event, frozen=True, tag="replayed_steps"):
    """What the first replay found of one step in ALE's vector environment."""

    episode_id: str
    step: int
    reward: float
    executed_actions: list[Int8]
    sticky_frames: Int32
