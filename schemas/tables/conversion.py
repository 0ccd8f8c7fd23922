"""From a journal's events to the tables that they go in."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

import pyarrow as pa

from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.events.episodes import AtariStep, Checkpoint, EnvStepBatch
from observerbench.schemas.events.notes import Extra
from observerbench.schemas.tables.arrow import schema_of, to_table
from observerbench.schemas.tables.steps import batch_tables
from observerbench.schemas.tables.tallies import TALLY_COLUMNS

_BY_EPISODE = (AtariStep, Checkpoint, Extra)


def tables_of(kind: type[Event], events: list[Any]) -> Iterator[pa.Table]:
    """Copies of an environment take turns in a journal. Their rows are put together, to compress and to read better."""
    if kind is EnvStepBatch:
        yield from batch_tables(events)
    else:
        yield to_table(kind, _together(events) if kind in _BY_EPISODE else events)


def tally_tables(kind: type[Event], events: list[Any]) -> Iterator[pa.Table]:
    """Of steps, only the columns that a tally needs. Of other events, nothing."""
    if kind is EnvStepBatch:
        yield from batch_tables(events, brief=True)
    elif table_of(kind) in STEP_TABLES:
        steps, fields = _together(events), [field for field in schema_of(kind) if field.name in TALLY_COLUMNS]
        yield pa.table({field.name: pa.array(map(attrgetter(field.name), steps), field.type) for field in fields})


def _together(events: list[Any]) -> list[Any]:
    episodes: defaultdict[str, list[Any]] = defaultdict(list)
    for event in events:
        episodes[event.episode_id].append(event)
    return list(chain.from_iterable(episodes.values()))
