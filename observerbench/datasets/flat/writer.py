"""Writing the transitions of some episodes as one flat Parquet file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from observerbench.datasets.destination import published
from observerbench.datasets.features import file_features, plain_columns
from observerbench.datasets.flat.context import Context
from observerbench.datasets.flat.transitions import TransitionColumns
from observerbench.datasets.results import Exported
from observerbench.datasets.spaces import regular_spaces
from observerbench.recorder.jobs.pool import Workers
from observerbench.recorder.spaces import Spaces
from observerbench.replay.arrays.assembly import observed_spaces
from observerbench.replay.arrays.atari import game_parts
from observerbench.replay.arrays.spaces import different_spaces, representatives
from observerbench.replay.arrays.views import AGENT
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import MakeEnv
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import InputError
from observerbench.schemas.format import MIB
from observerbench.storage.table_writer import leaf_columns

_GROUP_BYTES = 8 * MIB
_LOOSE_PIECES = 64
_POOL = pa.system_memory_pool()  # Arrow's default one holds on to much of what is freed
_WITH_STATISTICS = ["episode_id", "step", "reward", "terminated", "truncated", "game", "seed", "split"]


class _OtherTypesError(Exception):
    """Some rows do not have the types of the first."""


def write_flat(
    indexes: Sequence[EpisodeIndex],
    kind: str,
    out: Path,
    *,
    images: bool,
    redaction: Redaction,
    overwrite: bool,
    workers: Workers,
    progress: Callable[[int], None],
    make_env: MakeEnv | None = None,
) -> Exported:
    """Write the transitions of episodes that all have steps."""
    indexes, notes = _with_agent_steps(indexes) if kind == AGENT else (indexes, [])
    spaces, context = _shared_spaces(indexes, kind, make_env), Context(indexes, kind, redaction)

    def tables() -> Iterator[pa.Table]:
        columns = TransitionColumns(indexes, kind, spaces, workers, images=images, make_env=make_env)
        return (rows for index in indexes for rows in context.tables(index, columns.tables(index)))

    with published(out, overwrite) as staged, _refusing_irregular():
        try:
            steps = _write(_alike(tables()), staged, context, progress)
        except _OtherTypesError:  # an environment's dtypes need not be its spaces', or constant
            staged.unlink()
            steps = _write(_widened(tables), staged, context, lambda steps: None)
    return Exported(out, sum(map(len, indexes)), steps, notes + context.notes)


@contextmanager
def _refusing_irregular() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"The recorded values fit no one Parquet type ({error}). Use --format archive.") from None


def _with_agent_steps(indexes: Sequence[EpisodeIndex]) -> tuple[list[EpisodeIndex], list[str]]:
    """Return the episodes in which the agent took a step, and a note for each of the others."""
    kept, notes = [], []
    for index in indexes:
        idle = [place for place in np.flatnonzero(index.is_atari) if not game_parts(index[place], AGENT)]
        notes += [f"Episode {index[place].id} stopped before its agent took a step, and is left out." for place in idle]
        if len(idle) < len(index):
            kept.append(index.take(np.delete(np.arange(len(index)), idle)))
    if not kept:
        raise InputError("The agent took no step in the chosen episodes, so there are no transitions to export.")
    return kept, notes


def _shared_spaces(indexes: Sequence[EpisodeIndex], kind: str, make_env: MakeEnv | None) -> Spaces:
    first, *others = {kind_of(episode): episode for episode in representatives(indexes)}.values()
    shared = observed_spaces(first, kind)
    assert shared is not None
    for other in others:
        if observed_spaces(other, kind) != shared or kind_of(other).step_table != kind_of(first).step_table:
            raise different_spaces(first, other, kind)
    return regular_spaces(shared, indexes, kind, "parquet", make_env)


def _alike(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    if (first := next(tables, None)) is None:
        raise InputError("The environment took no step in the chosen episodes, so there are no transitions to export.")
    yield first
    for rows in tables:
        if not rows.schema.equals(first.schema, check_metadata=True):
            raise _OtherTypesError
        yield rows


def _widened(tables: Callable[[], Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Yield the tables in types that hold them all. All are read first, so that none is narrowed."""
    schemas = dict.fromkeys(plain_columns(rows).schema for rows in tables())
    schema = pa.unify_schemas(list(schemas), promote_options="permissive")
    return (rows.cast(schema) for rows in tables())


def _write(tables: Iterator[pa.Table], path: Path, context: Context, progress: Callable[[int], None]) -> int:
    first, steps = next(tables), 0
    metadata = {"observerbench": context.runs_text(), "huggingface": file_features(first.schema)}
    options = {"write_statistics": _WITH_STATISTICS, "write_page_checksum": True, "memory_pool": _POOL}
    options["use_dictionary"] = _repeating_leaves(first.schema)
    with (
        path.open("xb") as file,
        pq.ParquetWriter(file, first.schema.with_metadata(metadata), compression="zstd", **options) as writer,
    ):
        for group in _groups(chain([first], tables)):
            writer.write_table(group, row_group_size=len(group))
            progress(len(group))
            steps += len(group)
    return steps


def _repeating_leaves(schema: pa.Schema) -> list[str]:
    """List the columns that gain from a dictionary. Trying one on floats triples the time of writing."""
    leaves = (leaf for field in schema for leaf in leaf_columns(field.name, field.type))
    return [path for path, kind in leaves if path == "reward" or not pa.types.is_floating(kind)]


def _groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the row groups. Small tables are joined as they come, as each weighs more than its rows."""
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
