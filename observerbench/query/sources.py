"""Finding and checking the files that some views read.

A view is a file in `views/`. In it, `_name` is the log's table `name`, `_open_name` is that table in
just the runs that have an episode without an end, and `_recording` lists the runs with a live writer.
A last `union all by name` is left out when its table is empty, so the part before it names every column.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

import pyarrow as pa

from observerbench.schemas.errors import UnreadableError
from observerbench.schemas.events import KINDS
from observerbench.schemas.tables import schema_of
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source
from observerbench.storage.table_file import TableFile

_CHECK_TABLES = {"verifications", "doctor_checks"}


@dataclass
class Sources:
    """`overlapping` is set when one run is in several of the stores, so that rows may repeat."""

    tables: dict[str, tuple[pa.Schema, list[TableFile]]]
    recording: list[str] = field(default_factory=list)
    unreadable: list[UnreadableError] = field(default_factory=list)
    overlapping: bool = False


@cache
def view_texts() -> dict[str, str]:
    found = sorted((files("observerbench.query") / "views").iterdir(), key=lambda path: path.name)
    return {path.name.removesuffix(".sql"): path.read_text() for path in found}


def gather(stores: Sequence[Source], names: set[str], runs: Sequence[str] | None) -> Sources:
    tables = {name: name.removeprefix("open_") for name in names - {"recording"}}
    sources = Sources({name: (schema_of(KINDS[table]), []) for name, table in tables.items()})
    seen: set[str] = set()
    for store in {store.location.resolve(): store for store in stores}.values():
        try:
            run_ids = set(store.run_ids())
        except UnreadableError as error:
            sources.unreadable.append(error)
            continue
        sources.overlapping |= bool(seen & run_ids)
        seen |= run_ids
        for open_log in _logs(store, run_ids if runs is None else run_ids & set(runs), names):
            try:
                _add(sources, open_log(), tables)
            except UnreadableError as error:
                sources.unreadable.append(error)
    return sources


def _logs(store: Source, run_ids: set[str], names: set[str]) -> Iterator[Callable[[], Log]]:
    if names & _CHECK_TABLES:
        yield store.checks
    if names - _CHECK_TABLES:
        yield from store.logs(sorted(run_ids))


def _add(sources: Sources, log: Log, tables: dict[str, str]) -> None:
    for file in log.files():
        file.check_size()
    any_open = _rows(log, "episode_starts") + _rows(log, "episode_resumes") > _rows(log, "episode_ends")
    wanted = {name: log.files(table) for name, table in tables.items() if name == table or any_open}
    for group in wanted.values():
        for file in group:
            file.check()
    for name, group in wanted.items():
        sources.tables[name][1].extend(group)
    if log.recording:
        sources.recording.append(log.name)


def _rows(log: Log, table: str) -> int:
    return sum(file.entry.rows for file in log.files(table))
