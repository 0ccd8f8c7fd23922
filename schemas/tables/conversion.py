"""From a journal's events to the tables that they go in."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import pyarrow as pa

from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.events.batches import Batch, StreamOpened
from observerbench.schemas.events.episodes import AtariStep, Checkpoint, EnvStep, EnvStepBatch
from observerbench.schemas.events.notes import Extra
from observerbench.schemas.tables.arrow import schema_of, to_table
from observerbench.schemas.tables.format2_batches import batch_tables
from observerbench.schemas.tables.stream import Stream
from observerbench.schemas.tables.stream_tables import TableRows, stream_tables
from observerbench.schemas.tables.tallies import TALLY_COLUMNS, tally_table

_BY_EPISODE = (AtariStep, Checkpoint, Extra)


class Converter:
    """Converts the events of one journal or import, some at a time. An episode may go on from one call to the next."""

    def __init__(self) -> None:
        self._streams: dict[int, Stream] = {}

    def convert(self, events: Sequence[Event]) -> Iterator[TableRows]:
        """Yield what the events add to each table."""
        kinds: defaultdict[type[Event], list[Any]] = defaultdict(list)
        grown: dict[int, Stream] = {}
        for event in events:
            if isinstance(event, Batch):
                if (stream := self._streams.get(event.stream)) is None:
                    raise DamagedError("Some steps are damaged: they belong to no recorder.")
                stream.batches.append(event)
                grown[event.stream] = stream
            elif isinstance(event, StreamOpened):
                self._streams[event.stream] = Stream(event)
            else:
                kinds[type(event)].append(event)
        for kind, group in kinds.items():
            yield _event_rows(kind, group)
        for stream in grown.values():
            with _checked(stream):
                found = stream_tables(stream.take_timeline())
            for rows in found:
                yield rows._replace(
                    pieces=partial(_each, stream, rows.pieces), tallies=partial(_each, stream, rows.tallies)
                )


def _event_rows(kind: type[Event], events: list[Any]) -> TableRows:
    """Return the rows of events that are one row each, or of the batches in a journal of format 2."""
    if kind is EnvStepBatch:
        pieces = partial(batch_tables, events)
        return TableRows(
            table_of(EnvStep), len(events), pieces, lambda: map(tally_table, filter(len, pieces(brief=True)))
        )
    if kind in _BY_EPISODE:
        events = _by_episode(events)
    rows = TableRows(table_of(kind), len(events), lambda: [to_table(kind, events)])
    return rows._replace(tallies=lambda: [tally_table(_brief(kind, events))]) if rows.table in STEP_TABLES else rows


def _brief(kind: type[Event], steps: list[Any]) -> pa.Table:
    fields = [field for field in schema_of(kind) if field.name in TALLY_COLUMNS]
    return pa.table({field.name: pa.array(map(attrgetter(field.name), steps), field.type) for field in fields})


def _by_episode(events: list[Any]) -> list[Any]:
    """Put each episode's events together, as they then compress and read better."""
    episodes: defaultdict[str, list[Any]] = defaultdict(list)
    for event in events:
        episodes[event.episode_id].append(event)
    return list(chain.from_iterable(episodes.values()))


def _each(stream: Stream, pieces: Callable[[], Iterable[pa.Table]]) -> Iterator[pa.Table]:
    with _checked(stream):
        yield from pieces()


@contextmanager
def _checked(stream: Stream) -> Iterator[None]:
    """Report batches that do not fit together as damage."""
    try:
        yield
    except (ValueError, TypeError, IndexError, OverflowError, AttributeError, pa.ArrowException) as error:
        raise DamagedError(f"Some steps of run {stream.header.run_id} are damaged: {error}.") from error
