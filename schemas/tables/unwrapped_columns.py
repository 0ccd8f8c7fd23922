"""The columns of `env_steps` that hold the unwrapped environment's view. Each is null where the agent's is the same."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.schemas.events.batches import StepDetail
from observerbench.schemas.events.episodes import EnvStep
from observerbench.schemas.layout import Layout
from observerbench.schemas.tables.arrow import schema_of, to_column
from observerbench.schemas.tables.stream import Indices, Timeline
from observerbench.schemas.tables.value_columns import JoinedValues
from observerbench.schemas.unwrapped import digest_of

Mask = NDArray[np.bool_]

_DETAIL_COLUMNS = {
    "env_action": ("action", pa.binary()),
    "env_action_type": ("action_type", pa.string()),
    "env_change": ("change", pa.binary()),
    "env_calls": ("calls", pa.binary()),
}


class UnwrappedColumns:
    """Builds the unwrapped environment's columns for a timeline's steps, and leaves out those that it does not use."""

    def __init__(self, timeline: Timeline, actions: JoinedValues) -> None:
        steps = timeline.steps
        self._timeline, self._agent_actions = timeline, actions
        self._observations = timeline.env_observations
        self._actions = JoinedValues(given, steps.sizes) if any(given := steps.field("env_action")) else None
        self._digests, self._details = steps.objects("env_digests"), steps.objects("details")

    @property
    def layouts(self) -> tuple[Layout | None, Layout | None]:
        """The layouts of the environment's own observations and actions."""
        observation, action = (None if own is None else own.layout for own in (self._observations, self._actions))
        return observation, action

    def take(self, source: Indices, before: Indices, after: Indices, is_last: Mask) -> dict[str, pa.Array]:
        """Return the columns of the batches' `source` rows, whose observations are at `before` and `after`."""
        seen = self._timeline.observations
        columns: dict[str, pa.Array] = {}
        if self._details is not None:
            columns |= _detail_columns(self._details[source])
        if self._digests is not None:
            columns["env_observation_digest"] = other_digests(self._digests[source], seen.stored(after))
        if (own := self._observations) is not None:
            columns |= _differing("env_observation", own, seen, before, np.ones(len(source), bool))
            columns |= _differing("env_next_observation", own, seen, after, is_last)
        if self._actions is not None:
            found = _differing("env_action_value", self._actions, self._agent_actions, source, np.ones_like(is_last))
            columns["env_action"] = found.pop("encoded_env_action_value")
            columns |= found
        return columns


def other_digests(digests: NDArray[np.object_], seen: pa.Array) -> pa.Array:
    """Return the digests of the environment's observations, with null for those that the agent had `seen` too."""
    pairs = zip(digests.tolist(), seen.to_pylist(), strict=True)
    return pa.array([None if digest == digest_of(stored) else digest for digest, stored in pairs], pa.uint32())


def _differing(name: str, own: JoinedValues, seen: JoinedValues, rows: Indices, wanted: Mask) -> dict[str, pa.Array]:
    wanted = wanted.copy()
    wanted[wanted] = pc.not_equal(own.stored(rows[wanted]), seen.stored(rows[wanted])).to_numpy(zero_copy_only=False)
    columns = {f"encoded_{name}": own.encoded(rows, "data", pa.binary(), wanted)}
    if own.layout is not None:
        columns[name] = own.typed(rows, wanted)
    return columns


def _detail_columns(details: NDArray[Any]) -> dict[str, pa.Array]:
    """Return the columns of the steps' details. Only the files of several agents get the column `agents`."""
    listed: list[StepDetail | None] = details.tolist()
    columns = {
        name: pa.array([detail and getattr(detail, field) for detail in listed], kind)
        for name, (field, kind) in _DETAIL_COLUMNS.items()
    }
    if any(agents := [detail and detail.agents for detail in listed]):
        columns["agents"] = to_column(agents, schema_of(EnvStep).field("agents").type)
    return columns
