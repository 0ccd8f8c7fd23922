"""Finding and checking the files of some tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from observerbench.schemas.errors import UnreadableError
from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.tables.tallies import Tally
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source
from observerbench.storage.table_file import TableFile

_CHECK_TABLES = {"verifications", "doctor_checks"}


@dataclass
class Sources:
    """The files that a query reads.

    `unreadable` has each error once, and `left_out` has it for each run that it concerns. `overlapping` is set if a run
    is in several stores, so that rows may repeat.
    """

    tables: dict[str, list[TableFile]]
    tallies: dict[str, list[Tally]] = field(default_factory=dict)
    recording: list[str] = field(default_factory=list)
    unreadable: list[UnreadableError] = field(default_factory=list)
    left_out: dict[str, UnreadableError] = field(default_factory=dict)
    overlapping: bool = False
    shapes: set[tuple[str | None, str]] = field(default_factory=set)

    def add_logs(self, run_ids: Sequence[str], logs: Sequence[Callable[[], Log]], *, tallies: bool) -> None:
        """Open each log and add its files, or else say what is wrong with it. There is one for each run, or for all."""
        for place, open_log in enumerate(logs):
            try:
                _add(self, open_log(), tallies)
            except UnreadableError as error:
                self.leave_out(run_ids if len(logs) == 1 else [run_ids[place]], error)

    def leave_out(self, run_ids: Sequence[str], error: UnreadableError) -> None:
        self.unreadable.append(error)
        self.left_out |= dict.fromkeys(run_ids, error)

    def check(self, file: TableFile) -> None:
        """Check a file's hash, and its footer once for each set of columns, as that is most of a small file's cost."""
        table, columns = file.entry.table, file.entry.columns
        if (table, columns) in self.shapes:
            file.check_hash()
        else:
            file.check()
        if columns is not None:
            self.shapes.add((table, columns))


def gather(stores: Sequence[Source], tables: set[str], runs: Sequence[str] | None, *, tallies: bool) -> Sources:
    sources = Sources({table: [] for table in tables})
    seen: set[str] = set()
    for store in {store.location.resolve(): store for store in stores}.values():
        try:
            run_ids = set(store.run_ids())
        except UnreadableError as error:
            sources.leave_out(runs or (), error)
            continue
        sources.overlapping |= bool(seen & run_ids)
        seen |= run_ids
        if tables & _CHECK_TABLES:
            sources.add_logs((), [store.checks], tallies=tallies)
        if tables - _CHECK_TABLES:
            wanted = sorted(run_ids if runs is None else run_ids & set(runs))
            sources.add_logs(wanted, list(store.logs(wanted, tables)), tallies=tallies)
    return sources


def _add(sources: Sources, log: Log, tallies: bool) -> None:
    for file in log.files():
        file.check_size()
    wanted = {table: log.files(table) for table in sources.tables}
    for file in chain.from_iterable(wanted.values()):
        sources.check(file)
    found = _open_tallies(log) if tallies else {}
    for table, group in wanted.items():
        sources.tables[table] += group
    for episode_id, parts in found.items():  # of two copies of a run, the longer stands
        sources.tallies[episode_id] = max(
            sources.tallies.get(episode_id, []), parts, key=lambda some: sum(one.steps for one in some)
        )
    if log.recording:
        sources.recording.append(log.name)


def _open_tallies(log: Log) -> dict[str, list[Tally]]:
    starts, resumes, ends = (
        sum(file.entry.rows for file in log.files(f"episode_{kind}")) for kind in ("starts", "resumes", "ends")
    )
    found: dict[str, list[Tally]] = {}
    if starts + resumes <= ends:
        return found
    for file in chain.from_iterable(map(log.files, STEP_TABLES)):
        for tally in file.tallies():
            found.setdefault(tally.episode_id, []).append(tally)
    return found
