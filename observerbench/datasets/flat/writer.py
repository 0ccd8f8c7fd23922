"""Writing the file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from observerbench.datasets.batches import Batch, outlines_of, without
from observerbench.datasets.destination import published
from observerbench.datasets.features import file_features, plain_columns
from observerbench.datasets.flat.context import Context
from observerbench.datasets.flat.transitions import transition_pieces
from observerbench.datasets.results import Exported
from observerbench.datasets.spaces import regular_spaces
from observerbench.recorder.workers.pool import Workers
from observerbench.recorder.wrapper.spaces import Spaces
from observerbench.replay.arrays.parts import parts_of
from observerbench.replay.arrays.reading import AGENT
from observerbench.replay.arrays.stacking import mixed
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import InputError
from observerbench.schemas.format import MIB

_GROUP_BYTES = 8 * MIB
_LOOSE_PIECES = 64
_POOL = pa.system_memory_pool()  # Arrow's default one holds on to much of what is freed
_WITH_STATISTICS = ["episode_id", "step", "reward", "terminated", "truncated", "game", "seed", "split"]


class _OtherTypesError(Exception):
    """Some rows do not have the types of the first."""


def write_flat(
    batches: Sequence[Batch],
    kind: str,
    out: Path,
    *,
    images: bool,
    redaction: Redaction,
    overwrite: bool,
    workers: Workers,
    progress: Callable[[int], None],
) -> Exported:
    """Of episodes that all have steps."""
    batches, notes = _with_agent_steps(batches) if kind == AGENT else (batches, [])
    spaces, context = _shared_spaces(batches, kind), Context(batches, kind, redaction)

    def tables() -> Iterator[pa.Table]:
        pieces = transition_pieces(batches, kind, spaces, workers, images=images)
        return (rows for piece in pieces for rows in context.tables(piece))

    with published(out, overwrite) as staged, _refusing_irregular():
        try:
            steps = _write(_alike(tables()), staged, context, progress)
        except _OtherTypesError:  # an environment's dtypes need not be its spaces', or constant
            staged.unlink()
            steps = _write(_widened(tables), staged, context, lambda steps: None)
    return Exported(out, sum(len(batch.outlines) for batch in batches), steps, notes + context.notes)


@contextmanager
def _refusing_irregular() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"The recorded values fit no one Parquet type ({error}). Use --format archive.") from None


def _with_agent_steps(batches: Sequence[Batch]) -> tuple[list[Batch], list[str]]:
    games = (outline for batch in batches if batch.log.files("atari_steps") for outline in batch.outlines)
    idle = [outline.episode.id for outline in games if not parts_of(outline.episode, AGENT)]
    kept = without(batches, set(idle))
    if not kept:
        raise InputError("The agent took no step in the chosen episodes, so there are no transitions to export.")
    return kept, [f"Episode {name} stopped before its agent took a step, and is left out." for name in idle]


def _shared_spaces(batches: Sequence[Batch], kind: str) -> Spaces:
    copies = {(outline.episode.log.name, outline.copy): outline.episode for outline in outlines_of(batches)}
    first, *others = (parts_of(episode, kind)[0] for episode in copies.values())
    for other in others:
        if other.spaces != first.spaces or other.episode.step_table != first.episode.step_table:
            raise mixed(first.episode, other.episode)
    return regular_spaces(first.spaces, [outline.episode for outline in outlines_of(batches)], kind, "parquet")


def _alike(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    first = next(tables)
    yield first
    for rows in tables:
        if not rows.schema.equals(first.schema, check_metadata=True):
            raise _OtherTypesError
        yield rows


def _widened(tables: Callable[[], Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """All are read first, so that none is narrowed."""
    schemas = dict.fromkeys(plain_columns(rows).schema for rows in tables())
    schema = pa.unify_schemas(list(schemas), promote_options="permissive")
    return (rows.cast(schema) for rows in tables())


def _write(tables: Iterator[pa.Table], path: Path, context: Context, progress: Callable[[int], None]) -> int:
    first, steps = next(tables), 0
    metadata = {"observerbench": context.runs_text(), "huggingface": file_features(first.schema)}
    options = {"write_statistics": _WITH_STATISTICS, "write_page_checksum": True, "memory_pool": _POOL}
    with (
        path.open("xb") as file,
        pq.ParquetWriter(file, first.schema.with_metadata(metadata), compression="zstd", **options) as writer,
    ):
        for group in _groups(chain([first], tables)):
            writer.write_table(group, row_group_size=len(group))
            progress(len(group))
            steps += len(group)
    return steps


def _groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small pieces are joined as they come, as each weighs more than its rows."""
    joined: list[pa.Table] = []
    loose, size = [], 0
    for rows in tables:
        loose.append(rows)
        size += rows.nbytes
        if size >= _GROUP_BYTES:
            yield _joined(joined + loose)
            joined, loose, size = [], [], 0
        elif len(loose) == _LOOSE_PIECES:
            joined, loose = [*joined, _joined(loose)], []
    if joined or loose:
        yield _joined(joined + loose)


def _joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).combine_chunks(_POOL)
