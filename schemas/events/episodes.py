"""The events that make up an episode. Their positions count from 0 without a gap."""

from typing import ClassVar, Literal

from msgspec import Struct

from observerbench.schemas.atari import Draws, Origin, Setup
from observerbench.schemas.events.base import Event
from observerbench.schemas.observation import ObjectObservation
from observerbench.schemas.types import Int8, Int32, UInt32, UInt64

EndReason = Literal["terminated", "truncated", "step_limit", "abandoned", "interrupted", "error"]
Split = Literal["train", "development", "test"]


def split_of(seed: int) -> Split:
    digit = seed % 10
    return "train" if digit <= 5 else "development" if digit <= 7 else "test"


def episode_id_of(run_id: str, index: int) -> str:
    return f"{run_id}-{index:04d}"


def run_id_of(episode_id: str) -> str:
    return episode_id.partition("-")[0]


class AtariStart(Struct, frozen=True):
    """How to reach the first decision, and what the console held there.

    An episode that begins at a snapshot carries that file in `snapshot`, so that it replays alone.
    """

    setup: Setup
    origin: Origin
    reset_frames: Int32
    draws: Draws
    ram: bytes
    rgb_digest: UInt64
    snapshot: bytes | None = None


class EnvStart(Struct, frozen=True):
    """A Gymnasium reset. The byte fields are stored values, apart from ALE's own `emulator_state`.

    `generator` and `emulator_state` are from before a reset that had no seed.
    """

    options: bytes
    observation: bytes
    info: bytes
    info_json: str | None
    generator: bytes | None = None
    emulator_state: bytes | None = None


class EpisodeStarted(Event, frozen=True, tag="episode_starts"):
    """Exactly one of `atari` and `env` is set."""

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


class AtariStep(Event, frozen=True, tag="atari_steps"):
    """One decision. `observation` and `raw_frame` are from before it, and the rest is what followed."""

    episode_id: str
    position: int
    step: int
    raw_frame: int
    observation: ObjectObservation | None
    requested_action: Int8
    hold_frames: Int32
    executed_actions: list[Int8]
    sticky_frames: Int32
    rewards: list[Int32] | None
    reward: float
    events: tuple[str, ...]
    terminated: bool
    truncated: bool
    ram: bytes
    ram_digest: UInt32
    screen_digest: UInt32

    @property
    def frames_after(self) -> int:
        return self.raw_frame + len(self.executed_actions)


class EnvStep(Event, frozen=True, tag="env_steps"):
    """One step of any other environment.

    The byte fields are stored values. The JSON fields repeat small ones for SQL, where
    `observation_json` is the observation from before the action.
    """

    episode_id: str
    position: int
    step: int
    action: bytes
    next_observation: bytes
    info: bytes
    reward: float
    terminated: bool
    truncated: bool
    requested_action: int | None
    observation_json: str | None
    action_json: str | None
    info_json: str | None

    frames_after: ClassVar[None] = None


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
    episode_id: str
    position: int
    step: int


class EpisodeEnded(Event, frozen=True, tag="episode_ends"):
    """The totals cover the whole episode, from before any resume too."""

    episode_id: str
    position: int
    reason: EndReason
    steps: int
    raw_frames: int | None
    total_reward: float
    final_observation: ObjectObservation | None = None
    final_observation_json: str | None = None
    error: str | None = None
