"""A wrapped environment as data: how to make it again, and what stood between it and the agent."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from observerbench.schemas import values
from observerbench.schemas.agents import MultiAgent
from observerbench.schemas.atari import Setup
from observerbench.schemas.errors import DamagedError


class AgentRules(Struct, frozen=True):
    """When wrappers end an agent's episode in an Atari game, and what they make of its rewards. A branch follows these.

    `own_limit` counts the game's own steps, from its reset or else `counts_from_first_decision`. `agent_limit` counts
    the decisions of one of the agent's episodes. Rewards are clipped to `reward_bounds`, and are unknown without them.
    """

    ends_with_a_life: bool = False
    own_limit: int | None = None
    counts_from_first_decision: bool = False
    agent_limit: int | None = None
    reward_bounds: tuple[float, float] | None = None


class AgentView(Struct, frozen=True):
    """How an agent's observation is made from the console's `screen`.

    A step holds its action for `skip` steps of the console. `pooling` is whose rule takes the maximum of the last two
    screens; Gymnasium's leaves them stale if a game ends, or with `cut_by` a life is lost or a time limit reached, in
    mid-step. With `fire`, the first observation is that of the wrapper's own step with action 2. `stages` follow in the
    copy, and `vector_stages` after the digest is taken.

    If the observations are `stored`, no replay can make them, and those fields say nothing. The `unknown` wrappers
    may then have changed the game itself. Format 2 has no `rules`.
    """

    screen: Literal["rgb", "grayscale", "ram"]
    skip: int = 1
    pooling: Literal["none", "gymnasium", "sb3"] = "none"
    maximum: bool = True
    cut_by: tuple[Literal["life", "limit"], ...] = ()
    fire: bool = False
    stages: tuple[tuple[str, dict[str, Any]], ...] = ()
    vector_stages: tuple[tuple[str, dict[str, Any]], ...] = ()
    stored: bool = False
    unknown: tuple[str, ...] = ()
    rules: AgentRules | None = None


class Vector(Struct, frozen=True):
    """A vector environment whose copies replay alone, as Gymnasium's or as `sb3`'s, or that replays only as a `whole`.

    A copy of EnvPool's `pool` replays in a pool of one. If it plays Atari's `pool_games`, an episode is a whole game,
    and the log has only the newest frame of each `stack`. What was recorded from the `outside` does not replay.

    Under `wrappers`, the copies' own observations are in `copy_space`.
    """

    kind: Literal["copies", "sb3", "whole", "pool", "pool_games", "outside"]
    autoreset: str
    size: int
    wrappers: tuple[str, ...] = ()
    copy_space: dict[str, Any] | None = None
    stack: int = 1


TimeLimit = tuple[int, bool]
"""A wrapper's limit on an episode's steps, and whether those are the unwrapped environment's own."""


class Unwrapped(Struct, frozen=True):
    """The environment beneath every wrapper. An `obstacle` bars a rebuild of even that.

    `wrappers` names those around a copy that may change what passes, innermost first, and `vector_wrappers` those
    around the vector. The `unknown` ones among the former may also change the environment itself. `state` is an
    `EnvState` with the numbers that it held when the recording began. `time_limits` are those of all wrappers.
    """

    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    obstacle: str | None = None
    wrappers: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    vector_wrappers: tuple[str, ...] = ()
    state: bytes | None = None
    time_limits: tuple[TimeLimit, ...] = ()


class Environment(Struct, frozen=True):
    """An environment as data. `wrappers` are (entry point, arguments), innermost first. An `obstacle` bars a rebuild.

    `attributes` are digests of the unwrapped environment's plain attributes before its first reset and, as
    `Wrapper.name`, of running statistics that a wrapper already had. `libraries` are the versions of those that it is
    made of. With `own_reward`, `reward` is the unwrapped environment's. `clocked_info` are keys that a wrapper which is
    not rebuilt adds to `info`. `atari` is set if the log is compact. Episodes that were `copied` from another format
    have its types, and only the keys of `info` that it kept. `unwrapped` is set if the log has that environment's view,
    and `agents` if it has several.
    A branch `has_wrapped_returns` if it was played in a compiled vector that clips rewards or ends at a lost life.
    `render_fps` is the rate that its metadata gives for its pictures.
    """

    name: str
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    entry_point: str | None = None
    kwargs: dict[str, Any] = {}
    max_episode_steps: int | None = None
    wrappers: list[tuple[str, dict[str, Any]]] = []
    obstacle: str | None = None
    attributes: dict[str, int] | None = None
    libraries: dict[str, str] = {}
    own_reward: bool = False
    clocked_info: tuple[str, ...] = ()
    vector: Vector | None = None
    atari: Setup | None = None
    agent: AgentView | None = None
    copied: bool = False
    unwrapped: Unwrapped | None = None
    agents: MultiAgent | None = None
    has_wrapped_returns: bool = False
    render_fps: float | None = None

    @property
    def changing_wrappers(self) -> tuple[str, ...]:
        """The wrappers for whose sake the log has two views, innermost first."""
        return () if self.unwrapped is None else self.unwrapped.wrappers + self.unwrapped.vector_wrappers

    @property
    def time_limits(self) -> tuple[TimeLimit, ...]:
        """The limit of each wrapper that has one. Format 2 has only those of the wrappers that it could describe."""
        if self.unwrapped is not None and self.unwrapped.time_limits:
            return self.unwrapped.time_limits
        given = [self.max_episode_steps, *(arguments.get("max_episode_steps") for _, arguments in self.wrappers)]
        return tuple((steps, place <= 1) for place, steps in enumerate(given) if type(steps) is int)

    @property
    def wrapper_names(self) -> list[str]:
        """The name of each wrapper that the description knows, whichever format it is of."""
        listed = (entry_point.rpartition(":")[2] for entry_point, _ in self.wrappers)
        around_copies = () if self.vector is None else self.vector.wrappers
        return list(dict.fromkeys([*listed, *self.changing_wrappers, *around_copies]))

    @property
    def multi_agent(self) -> MultiAgent:
        """The field `agents`, for a caller that knows the environment to have several."""
        assert self.agents is not None
        return self.agents

    @property
    def game(self) -> str:
        return self.name if self.atari is None else self.atari.cartridge.game

    @property
    def rom_sha256(self) -> str | None:
        return None if self.atari is None else self.atari.cartridge.rom_sha256

    def encode(self) -> bytes:
        return values.encode(_plain(self), "the environment")

    @classmethod
    def decode(cls, data: bytes | None) -> "Environment":
        return _decoded(data or b"")


class ResetCall(NamedTuple):
    """What it takes to repeat a reset. The fields of bytes are as in `EnvStart`."""

    seed: Any
    options: bytes
    generator: bytes | None = None
    emulator_state: bytes | None = None
    automatic: bool = False
    state: bytes | None = None
    env_calls: bytes | None = None

    def encode(self) -> bytes:
        return values.encode(list(self), "the reset")


def _plain(record: Struct) -> dict[str, Any]:
    fields = msgspec.structs.asdict(record)
    return {name: _plain(value) if isinstance(value, Struct) else value for name, value in fields.items()}


@lru_cache(maxsize=64)
def _decoded(data: bytes) -> Environment:
    try:
        return msgspec.convert(values.decode(data), Environment)
    except msgspec.ValidationError as error:
        raise DamagedError(f"The run's description of its environment is damaged: {error}.") from None
