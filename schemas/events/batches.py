"""What a recorder journals: batches of arrays, as the environment gave them.

They are in no table. Each recorder's batches make up a stream, from which sealing derives the rows of steps, starts,
ends and extras. A batch has one row for each copy in its `copies`, which are 32-bit numbers within the stream. Its
other fields of bytes hold one item of fixed size for each row, and its lists one item for each row.
"""

from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from observerbench.schemas.agents import AgentsStep
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import AtariStart, AtariStep, Checkpoint, EndReason, Split
from observerbench.schemas.observation import ObjectObservation
from observerbench.schemas.types import UInt32, UInt64
from observerbench.schemas.unwrapped import ActionType

COPY = np.dtype("<i4")
NO_COPY = -1
"""Stands for the copy of a row that is no step, as when a vector environment spends its step on a reset."""

COUNTERS = np.dtype(
    [
        *((name, "<i8") for name in ("episode", "position", "steps", "raw_frames")),
        *((name, "<f8") for name in ("total_reward", "agent_return")),
        ("ended", "?"),
    ]
)
"""Where an episode stands. `episode` is its number in the run, and `position` that of its next event."""

Selectable = TypeVar("Selectable", bound="Batch | Column | InfoColumn | Infos")


class Encoded(Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    """A stored value, with the JSON and the integer that SQL shows for it."""

    data: bytes
    json: str | None
    integer: int | None = None


class Column(Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    """Observations or actions, packed as the JSON `layout` says. A row of another layout is blank, and `encoded`.

    `missing` has a flag for each row, which is set where an episode's last observation was not given.
    """

    ROW_FIELDS: ClassVar = ("data", "encoded", "missing")

    layout: str | None
    data: bytes
    encoded: list[Encoded | None] | None = None
    missing: bytes | None = None


class InfoColumn(Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    """One key of `info` in the rows that `mask` names, or in all. It holds numbers, or else a dictionary of `items`."""

    ROW_FIELDS: ClassVar = ("mask", "data", "items")

    key: str
    mask: bytes | None
    layout: str | None
    data: bytes
    items: tuple["InfoColumn", ...] = ()


class Infos(Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    """The `info` of each row, which is `encoded` unless it is empty or one of these holds it.

    `columns` have the infos that came as an array for each key. `whole` has dictionaries of plain numbers, in a column
    with no key whose layout is that of the dictionary.
    """

    ROW_FIELDS: ClassVar = ("columns", "encoded", "whole")

    columns: tuple[InfoColumn, ...] = ()
    encoded: list[Encoded | None] | None = None
    whole: InfoColumn | None = None


class StepDetail(Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    """What only some steps have: the `agents` of an `EnvStep`, and its fields with `env_` before the other names."""

    change: bytes | None = None
    action_type: ActionType | None = None
    action: bytes | None = None
    calls: bytes | None = None
    agents: AgentsStep | None = None


class ExtraValue(NamedTuple):
    """The value fields of an `Extra`."""

    number: float | None = None
    numbers: list[float] | None = None
    text: str | None = None
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


class StreamOpened(Event, frozen=True, tag="streams"):
    """What the batches of one recorder share. It comes before them in every journal, so that each reads alone.

    Copy 0 of the stream is the run's copy `first_copy`, and `games` has an item for each copy. With `ends_on_flags`, a
    step that terminates or truncates ends its episode. Without `sees_agent`, the agent's return is unknown. With
    `sees_env`, the batches have all in which the unwrapped environment's view differs. With `is_tied`, each row gets
    the digest that `schemas/tables/ties.py` defines.
    If its episodes are branches, `parent` has the id of the episode and the step that they go on from.
    """

    stream: int
    run_id: str
    first_copy: int = 0
    games: tuple[str, ...] = ()
    ends_on_flags: bool = False
    sees_agent: bool = False
    sees_env: bool = False
    is_tied: bool = False
    parent: tuple[str, int] | None = None


class Batch(Event, frozen=True):
    """Some rows of a stream. `ROW_FIELDS` names the fields that have an item for each row."""

    ROW_FIELDS: ClassVar[tuple[str, ...]]

    stream: int
    copies: bytes

    @property
    def size(self) -> int:
        return len(self.copies) // COPY.itemsize


class OpenEpisodes(Batch, frozen=True, tag="open_episodes"):
    """Episodes that began before this point in the journal, with their `COUNTERS` and their latest observations."""

    ROW_FIELDS: ClassVar = ("copies", "counters", "observation", "env_observation")

    counters: bytes
    observation: Column | None = None
    env_observation: Column | None = None


class EpisodeStarts(Batch, frozen=True, tag="start_batches"):
    """Resets that begin episodes. The fields are those of `EpisodeStarted` and `EnvStart`.

    `episodes` and `ordinals` are 64-bit integers. A list is None if all of its items would be.
    """

    ROW_FIELDS: ClassVar = (
        *("copies", "episodes", "ordinals", "observation", "info", "generators", "emulator_states", "states"),
        *("seeds", "options", "atari", "env_observation", "env_digests", "env_calls"),
    )

    episodes: bytes
    ordinals: bytes
    split: Split
    labels: str | None
    tick: int | None
    automatic: bool
    observation: Column | None = None
    info: Infos | None = None
    generators: list[bytes | None] | None = None
    emulator_states: list[bytes | None] | None = None
    states: list[bytes | None] | None = None
    seeds: list[UInt64 | None] | None = None
    options: list[bytes | None] | None = None
    atari: list[AtariStart] | None = None
    env_observation: Column | None = None
    env_digests: list[UInt32 | None] | None = None
    env_calls: list[bytes | None] | None = None


class StampedBatch(Batch, frozen=True):
    """A batch that can end episodes, which then take its `global_step` and its `time` in microseconds."""

    global_step: int | None
    time: int | None


class EnvSteps(StampedBatch, frozen=True, tag="step_batches"):
    """Steps that store their values. The fields are those of `EnvStep`, and the rewards are doubles.

    Either all batches of a stream have `env_action`, or none has, and so it is with `env_observation`.
    """

    ROW_FIELDS: ClassVar = (
        *("copies", "action", "next_observation", "reward", "terminated", "truncated"),
        *("info", "agent_reward", "details", "env_action", "env_observation", "env_digests"),
        *("by_agent", "agent_terminated"),
    )

    action: Column
    next_observation: Column
    reward: bytes
    terminated: bytes
    truncated: bytes
    info: Infos | None = None
    agent_reward: bytes | None = None
    details: list[StepDetail | None] | None = None
    env_action: Column | None = None
    env_observation: Column | None = None
    env_digests: list[UInt32 | None] | None = None
    by_agent: bytes | None = None
    agent_terminated: bytes | None = None


class AtariSteps(StampedBatch, frozen=True, tag="atari_step_batches"):
    """Steps of the compact log, with the checkpoints that follow them. Sealing gives both their ids and positions."""

    ROW_FIELDS: ClassVar = ("copies", "steps", "checkpoints")

    steps: list[AtariStep]
    checkpoints: list[Checkpoint | None] | None = None


class StepExtras(Batch, frozen=True, tag="extra_batches"):
    """One logged name for each copy's latest step: an array of numbers in `data`, or else the rows' own `values`."""

    ROW_FIELDS: ClassVar = ("copies", "data", "values")

    name: str
    dtype: str | None
    shape: tuple[int, ...]
    data: bytes
    values: list[ExtraValue | None] | None = None


class EpisodeEnds(StampedBatch, frozen=True, tag="end_batches"):
    """Ends the latest episode of each copy, unless that has ended already."""

    ROW_FIELDS: ClassVar = ("copies",)

    reason: EndReason
    error: str | None = None
    final_observation: ObjectObservation | None = None


BATCH_KINDS = (StreamOpened, OpenEpisodes, EpisodeStarts, EnvSteps, AtariSteps, StepExtras, EpisodeEnds)


def select_rows(record: Selectable, rows: NDArray[np.intp], size: int) -> Selectable:
    """Return a batch, or a part of one, with only these of its `size` rows."""
    changes: dict[str, Any] = {}
    for name in record.ROW_FIELDS:
        value = getattr(record, name)
        if not value:
            continue
        if isinstance(value, bytes):
            changes[name] = np.frombuffer(value, np.uint8).reshape(size, -1)[rows].tobytes()
        elif isinstance(value, list):
            changes[name] = [value[row] for row in rows.tolist()]
        elif isinstance(value, tuple):
            changes[name] = tuple(select_rows(item, rows, size) for item in value)
        else:
            changes[name] = select_rows(value, rows, size)
    return replace(record, **changes)
