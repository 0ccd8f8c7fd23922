"""The object observation as a nested Arrow column, built a field at a time.

Converting the dictionaries row by row would cost more than all the rest of recording.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

from observerbench.schemas import observation as contract
from observerbench.schemas.observation import ObjectObservation

_Int32s = NDArray[np.int32]


def list_of(item: pa.DataType) -> pa.DataType:
    """Return a list type whose item has Parquet's name, so that a schema survives the round trip."""
    return pa.list_(pa.field("element", item))


def fields_of(kind: type[Struct], rows: Sequence[Struct]) -> list[tuple[Any, ...]]:
    """Return each field's values, from one pass over the rows."""
    return list(zip(*map(astuple, rows), strict=True)) or [()] * len(kind.__struct_fields__)


def observation_column(rows: Sequence[ObjectObservation | None]) -> pa.Array:
    present = [row for row in rows if row is not None]
    if len(present) == len(rows):
        return _build(present)
    if not present:
        return pa.nulls(len(rows), OBSERVATION_TYPE)
    missing = np.array([row is None for row in rows])
    return _build(present).take(pa.array(np.cumsum(~missing) - 1, mask=missing))


def _build(rows: Sequence[ObjectObservation]) -> pa.Array:
    count = len(rows)
    sources, hold, sticky, last_actions, row_offsets, histories, ages, events = fields_of(ObjectObservation, rows)
    holds = np.array(hold, np.int32)
    lengths = np.fromiter(map(len, row_offsets), np.int32)
    offsets = np.fromiter(chain.from_iterable(row_offsets), np.int32)
    if list(map(len, histories)) != (lengths * contract.ENTRY.size).tolist():
        raise ValueError("an observation's history and offsets differ in length")
    boxes = np.frombuffer(b"".join(histories), "<i2").astype(np.int32).reshape(-1, 3, 4)  # entry, object, box
    seen = boxes[:, :, 2] >= 0
    return _struct(
        schema_version=_cycle((contract.SCHEMA_VERSION,), count),
        extractor_version=_cycle((contract.EXTRACTOR_VERSION,), count),
        game=_cycle((contract.GAME,), count),
        observation_source=pa.array(sources, pa.string()),
        coordinates=_struct(**{key: _cycle((value,), count) for key, value in contract.COORDINATES.items()}),
        control=_struct(
            requested_hold_frames=pa.array(holds),
            sticky_action_probability=pa.array(sticky, pa.float64()),
            last_requested_action_id=pa.array(last_actions, pa.int32()),
            last_executed_action_id=pa.nulls(count, pa.int32()),
        ),
        objects=_objects(ages, lengths, offsets, boxes, seen),
        history=_history(lengths, offsets, boxes, seen),
        events_observed=pa.array(events, list_of(pa.string())),
        candidate_actions=_candidates(holds),
    )


def _objects(
    ages: Sequence[contract.Ages],
    lengths: _Int32s,
    offsets: _Int32s,
    boxes: _Int32s,
    seen: NDArray[np.bool_],
) -> pa.Array:
    now = np.cumsum(lengths) - 1
    before = now - (lengths > 1)
    present = seen[now].ravel()
    moving = (seen[now] & seen[before] & (lengths > 1)[:, None]).ravel()
    frames = np.repeat(-offsets[before], 3)
    moved = (boxes[now] - boxes[before]).reshape(-1, 4)[:, :2]
    names, kinds = zip(*contract.OBJECTS, strict=True)
    objects = _struct(
        id=_cycle(names, len(ages)),
        kind=_cycle(kinds, len(ages)),
        present=pa.array(present),
        bbox=_vectors(boxes[now].reshape(-1, 4), present),
        velocity=_vectors(moved / np.maximum(frames, 1)[:, None], moving),
        velocity_valid=pa.array(moving),
        sample_interval_raw_frames=pa.array(frames, mask=~moving),
        age_since_last_seen_raw_frames=pa.array(list(chain.from_iterable(ages)), pa.int32()),
    )
    return _lists(objects, np.full(len(ages), 3))


def _history(lengths: _Int32s, offsets: _Int32s, boxes: _Int32s, seen: NDArray[np.bool_]) -> pa.Array:
    named = {name: _vectors(boxes[:, i], seen[:, i]) for i, (name, _) in enumerate(contract.OBJECTS)}
    return _lists(_struct(offset_raw_frames=pa.array(offsets), boxes=_struct(**named)), lengths)


def _candidates(holds: _Int32s) -> pa.Array:
    meanings, effects = zip(*contract.ACTIONS, strict=True)
    actions = _struct(
        id=_cycle(range(len(meanings)), len(holds)),
        ale_meaning=_cycle(meanings, len(holds)),
        effect=_cycle(effects, len(holds)),
        hold_raw_frames=pa.array(np.repeat(holds, len(meanings))),
    )
    return _lists(actions, np.full(len(holds), len(meanings)))


def _struct(**fields: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def _cycle(values: Sequence[object], times: int) -> pa.Array:
    """Repeat the values over and over, as a slice of an array that batches share."""
    return _repeated(values, max(2**12, 1 << times.bit_length())).slice(0, times * len(values))


@lru_cache(maxsize=32)
def _repeated(values: Sequence[object], times: int) -> pa.Array:
    kind = pa.string() if isinstance(values[0], str) else pa.int32()
    return pa.array(values, kind).take(np.tile(np.arange(len(values)), times))


def _vectors(values: NDArray[np.generic], valid: NDArray[np.bool_]) -> pa.Array:
    """Return a list for each row of `values`, and null where it is not `valid`."""
    return _lists(pa.array(values.compress(valid, axis=0).ravel()), valid * values.shape[1], pa.array(~valid))


def _lists(items: pa.Array, lengths: NDArray[np.integer], nulls: pa.Array | None = None) -> pa.Array:
    bounds = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=bounds[1:])
    return pa.ListArray.from_arrays(bounds, items, type=list_of(items.type), mask=nulls)


OBSERVATION_TYPE = _build([]).type
