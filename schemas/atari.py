"""What fixes an Atari episode, apart from the actions."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from observerbench.schemas.types import Int32, UInt32, UInt64

MAX_HOLD = 60
MAX_FRAMESKIP = 1000
FRAME_LIMIT = 108_000
LIFE_LOST = "life_lost"


class Cartridge(Struct, frozen=True):
    """A loaded game. An emulator serves one of these for life, because ALE's settings leak."""

    game: str
    rom_sha256: str
    mode: Int32 | None = None
    difficulty: Int32 | None = None
    full_action_space: bool = False
    frame_limit: Int32 = FRAME_LIMIT


class Setup(Struct, frozen=True):
    """The rules of play.

    `objects` is the source of the game's object observation; without it the actor sees RAM.
    `wrapped` episodes came through a user's own environment: they have one digest a step and no
    per-frame rewards, and a TimeLimit wrapper truncates them after `time_limit` steps. With `count_lives`, a step in
    which a life is lost has the event `life_lost`. With `count_points`, each reward is an event, as with `objects`.
    """

    cartridge: Cartridge
    hold: Annotated[int, Meta(ge=1, le=MAX_FRAMESKIP)]
    sticky: Annotated[float, Meta(ge=0, le=1)]
    objects: Literal["ram", "vision"] | None = None
    wrapped: bool = False
    time_limit: int | None = None
    count_lives: bool | None = None
    count_points: bool | None = None


class Origin(Struct, frozen=True):
    """Where a reset started: a fresh load under `seed`, or else ALE's state with its generator.

    `gymnasium_generator` is a wrapped environment's `np_random` after the reset, as a stored value.
    With `own_draws`, `before_reset` lacks the generator, and the episode's start says where the draws stand.
    An episode of ALE's vector environment is `in_order`: it starts from wherever its copy's last one stopped, or from a
    fresh load if that environment gave ALE the `seed`.
    """

    ale_version: str
    seed: UInt64 | None = None
    before_reset: bytes | None = None
    gymnasium_generator: bytes | None = None
    own_draws: bool | None = None
    in_order: bool | None = None


class Draws(Struct, frozen=True):
    """A place in a stream of sticky draws: `frames` past the MT19937 that `seed` or `state` gives.

    `state` is the generator's 624 words and its index, as little-endian 32-bit integers.
    """

    seed: UInt32 | None = None
    state: Annotated[bytes, Meta(min_length=2500, max_length=2500)] | None = None
    frames: Annotated[int, Meta(ge=0, le=2**26)] = 0
