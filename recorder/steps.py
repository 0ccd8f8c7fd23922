"""The one form in which steps and resets reach the recorder, whatever library or source they come from.

Everything is a batch, with a row for each copy that took part. One environment is a batch of one.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from observerbench.schemas.events.base import Event
from observerbench.schemas.events.batches import COPY, ExtraValue, StepDetail
from observerbench.schemas.events.episodes import AtariStart, AtariStep, Checkpoint

EnvIndex = NDArray[np.signedinteger[Any]]
"""The copy that each row is of: any subset, in any order. A copy that is named twice took two steps.

A row of `NO_COPY` is no step. So an adapter passes a vector's arrays whole, and sealing leaves those rows out.
"""

ONLY_COPY: EnvIndex = np.zeros(1, COPY)

Stepped = tuple[Any, Any, Any, Any, Any]
"""What Gymnasium's `env.step` returns."""


class PerCopy(list[Any]):
    """A separate value for each row, of any type, as single environments give them."""


class Replaced(NamedTuple):
    """A batch in which some rows have other values, as do the last observations of copies that were reset at once.

    None stands for a last observation that the environment did not give. It is stored as missing.
    """

    batch: Any
    rows: Mapping[int, Any]


Values: TypeAlias = Any
"""Observations or actions: an array with an item for each row, dictionaries and tuples of those, `PerCopy`, or
`Replaced`."""


class InfoArray(NamedTuple):
    """One key of `info`: an array with an item for each row, or the arrays of a dictionary. Only `mask` has the key."""

    key: str
    values: "NDArray[Any] | list[InfoArray]"
    mask: NDArray[np.bool_] | None = None


Info = list[InfoArray] | PerCopy
"""Each row's `info`. An empty list means that all are empty."""

ExtraColumn = NDArray[Any] | list[ExtraValue | None]
"""A logged name's value for each row. None stands for no value."""


class AtariRow(NamedTuple):
    """A step of the compact log, which holds its own action and outcome. Its id and position are left to sealing."""

    step: AtariStep
    checkpoint: Checkpoint | None = None


class UnwrappedValues(Struct, frozen=True):
    """The unwrapped environment's side of some resets or steps, where wrappers stand between it and the agent.

    An observation that is not kept has its digest in `digests`. A source gives `observation` for all of its batches or
    for none, and `action` for all of its steps.
    """

    observation: Values = None
    digests: list[int | None] | None = None
    action: Values = None


class ResetBatch(Struct, frozen=True):
    """Copies that have been reset. It is `automatic` if a step did that, and has either observations or `atari`.

    `generator`, `emulator_state`, `state` and `env_calls` are as in `EnvStart`.
    """

    env_index: EnvIndex
    observation: Values = None
    info: Info | None = None
    automatic: bool = False
    generator: list[bytes | None] | None = None
    emulator_state: list[bytes | None] | None = None
    state: list[bytes | None] | None = None
    unwrapped: UnwrappedValues | None = None
    env_calls: list[bytes | None] | None = None
    seed: list[int | None] | None = None
    options: list[Any] | None = None
    atari: list[AtariStart] | None = None


class StepBatch(Struct, frozen=True):
    """Steps that have been taken: either their values or, for the compact log, their `atari` rows.

    `reward` is the environment's own, and `agent_reward` is set if the agent got another. Rewards are arrays or
    tuples of numbers and flags arrays of booleans, or in a batch of one Python's own floats and booleans.

    Where an episode holds several of the agent's, `agent_terminated` marks their ends, and `by_agent` is false for the
    steps between them.

    `facts` are other events to keep with these steps.
    """

    env_index: EnvIndex
    action: Values = None
    next_observation: Values = None
    reward: Any = None
    terminated: Any = None
    truncated: Any = None
    info: Info | None = None
    extras: Mapping[str, ExtraColumn] | None = None
    agent_reward: Any = None
    unwrapped: UnwrappedValues | None = None
    details: list[StepDetail | None] | None = None
    atari: Sequence[AtariRow] | None = None
    facts: Sequence[Event] = ()
    by_agent: NDArray[np.bool_] | None = None
    agent_terminated: NDArray[np.bool_] | None = None
