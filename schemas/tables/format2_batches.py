"""Converting the packed rows in which the journals of format 2 hold the steps of `env_steps`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.episodes import EnvStep, EnvStepBatch, StepDetails, episode_id_of
from observerbench.schemas.observation_column import fields_of
from observerbench.schemas.tables.arrow import schema_of
from observerbench.schemas.tables.steps import LAYOUT_KEY, decode_layout

_HAS_AGENT_REWARD, _HAS_DIGEST = 1, 2
_HEAD = [
    *((name, "<i8") for name in ("episode", "position", "step")),
    *((name, "<f8") for name in ("reward", "agent_reward")),
    *(("terminated", "?"), ("truncated", "?"), ("has", "u1"), ("env_digest", "<u4")),
]


def batch_tables(batches: Sequence[EnvStepBatch], *, brief: bool = False) -> Iterator[pa.Table]:
    """Convert batches to a table for each layout. A `brief` one has just the columns of a tally."""
    groups: defaultdict[tuple[str, str], list[EnvStepBatch]] = defaultdict(list)
    for batch in batches:
        groups[batch.run_id, batch.layout].append(batch)
    for (run_id, text), group in groups.items():
        try:
            yield _table(run_id, text, group, brief)
        except (ValueError, OverflowError, pa.ArrowException) as error:
            raise DamagedError(f"Some steps of run {run_id} are damaged: {error}.") from None


def _table(run_id: str, text: str, batches: list[EnvStepBatch], brief: bool) -> pa.Table:
    layout = decode_layout(text)
    row = np.dtype([*_HEAD, *((name, typed.numpy_dtype()) for name, typed in layout.typed().items())])
    rows = np.frombuffer(b"".join([batch.rows for batch in batches]), row)
    order = np.argsort(rows["episode"], kind="stable")
    rows = rows.take(order)
    numbers, places = np.unique(rows["episode"], return_inverse=True)
    columns = {
        "episode_id": pa.array([episode_id_of(run_id, number) for number in numbers.tolist()], pa.string()).take(
            places
        ),
        "reward": _plain(rows["reward"]),
        "agent_reward": _plain(rows["agent_reward"], rows["has"] & _HAS_AGENT_REWARD),
    }
    if brief:
        return pa.table(columns)
    columns |= {name: _plain(rows[name]) for name in ("position", "step", "terminated", "truncated")}
    columns["env_digest"] = _plain(rows["env_digest"], rows["has"] & _HAS_DIGEST)
    columns |= _details(batches, rows.itemsize, order)
    last = np.append(places[1:] != places[:-1], True)[: len(rows)]
    if "encoded_next_observation" in columns:
        encoded = columns["encoded_next_observation"]
        columns["encoded_next_observation"] = pc.if_else(last, encoded, pa.scalar(None, encoded.type))
    whole = {field.name: columns.get(field.name, pa.nulls(len(rows), field.type)) for field in schema_of(EnvStep)}
    for name, typed in layout.typed().items():
        present = whole[f"encoded_{name}"].is_null().to_numpy(zero_copy_only=False)
        if name == "next_observation":
            present = present & last
        whole[name] = typed.column(rows[name][present], present)
    return pa.table(whole, metadata={LAYOUT_KEY: text})


def _plain(values: NDArray[Any], present: NDArray[Any] | None = None) -> pa.Array:
    return pa.array(np.ascontiguousarray(values), mask=None if present is None else present == 0)


def _details(batches: list[EnvStepBatch], row_bytes: int, order: NDArray[np.intp]) -> dict[str, pa.Array]:
    if not any(batch.details for batch in batches):
        return {}
    empty, types = StepDetails(), schema_of(EnvStep)
    found = [row or empty for batch in batches for row in batch.details or [None] * (len(batch.rows) // row_bytes)]
    if len(found) != len(order):
        raise ValueError("they and their details differ in number")
    fields = zip(StepDetails.__struct_fields__, fields_of(StepDetails, found), strict=True)
    return {name: pa.array(values, types.field(name).type).take(order) for name, values in fields}
