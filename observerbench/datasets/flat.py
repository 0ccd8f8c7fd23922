"""One Parquet file with a row for each transition, for tools that know nothing of this project."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from observerbench.datasets.columns import arrow_column, check_regular
from observerbench.datasets.flat_typed import typed_transitions
from observerbench.datasets.frames import encoded_screens, png
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.pool import SERIAL, Workers
from observerbench.recorder.wrapper.spaces import ARRAY_SPACES, Spaces
from observerbench.replay.simulators.console.objects import object_columns
from observerbench.replay.simulators.console.simulator import PIXELS
from observerbench.replay.simulators.environment.simulator import VALUES
from observerbench.schemas.errors import InputError
from observerbench.schemas.format import MIB
from observerbench.training.reading import observations_of, outcomes_of
from observerbench.training.stacking import in_lists, shared_spaces, stacked, stacked_outcomes

_PIECE_STEPS = 128
_GROUP_BYTES = 16 * MIB
_ATARI_COLUMNS = {"hold_frames": pa.int32(), "executed_actions": pa.list_(pa.int8())}


def write_transitions(
    episodes: Sequence[EpisodeLog], kind: str, path: Path, workers: Workers, progress: Callable[[int], None]
) -> None:
    spaces = shared_spaces(episodes)
    for space in spaces:
        check_regular(space, "parquet")
    schema = _common_schema(episodes, kind, spaces)
    with (
        path.open("xb") as file,
        pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        for group in _groups(_pieces(episodes, kind, spaces, workers), schema):
            writer.write_table(group, row_group_size=len(group))
            progress(len(group))


def _common_schema(episodes: Sequence[EpisodeLog], kind: str, spaces: Spaces) -> pa.Schema:
    """An environment's dtypes need not be its spaces', or constant. All are read first, so that none is narrowed."""
    pieces = _pieces(episodes, kind, spaces, SERIAL)
    try:
        schemas = dict.fromkeys(piece.schema for piece in islice(pieces, None if kind == VALUES else 1))
        return pa.unify_schemas(list(schemas), promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The recorded values fit no one Parquet type ({error}). Use --format archive.") from None


def _groups(pieces: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for piece in pieces:
        waiting.append(piece.cast(schema))
        size += piece.nbytes
        if size >= _GROUP_BYTES:
            yield pa.concat_tables(waiting).combine_chunks()
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting).combine_chunks()


def _pieces(episodes: Sequence[EpisodeLog], kind: str, spaces: Spaces, workers: Workers) -> Iterator[pa.Table]:
    pictures = encoded_screens(episodes, kind, png, workers)
    arrays = kind == VALUES and all(isinstance(space, ARRAY_SPACES) for space in spaces)
    for episode in typed_transitions(episodes) if arrays else episodes:
        if not isinstance(episode, EpisodeLog):
            yield episode
            continue
        columns: Iterable[pa.Array]
        if kind in PIXELS:
            screens = islice(pictures, len(episode) + 1)
            columns = (pa.array(some, pa.binary()) for some in in_lists(screens, _PIECE_STEPS))
        elif kind == "objects":
            columns = object_columns(episode)
        else:
            values = in_lists(observations_of(episode, kind), _PIECE_STEPS)
            columns = (arrow_column(stacked(spaces.observation, some)) for some in values)
        yield from _episode_pieces(episode, spaces, columns)


def _episode_pieces(episode: EpisodeLog, spaces: Spaces, observations: Iterable[pa.Array]) -> Iterator[pa.Table]:
    outcomes, start, step = outcomes_of(episode), episode.start, 0
    extras = {name: episode.column(name) for name in _ATARI_COLUMNS if episode.atari is not None}
    for seen in _overlapping(observations):
        count = len(seen) - 1
        actions, rewards, terminated, truncated = stacked_outcomes(
            spaces.action, list(islice(outcomes, count))
        ).values()
        yield pa.table(
            {
                "episode_id": pa.repeat(episode.id, count),
                "step": pa.array(range(step, step + count), pa.int64()),
                "observation": seen[:-1],
                "action": arrow_column(actions),
                "reward": rewards,
                "next_observation": seen[1:],
                "terminated": terminated,
                "truncated": truncated,
                "game": pa.repeat(start.game, count),
                "seed": pa.repeat(pa.scalar(start.seed, pa.uint64()), count),
                "split": pa.repeat(start.split, count),
            }
            | {name: pa.array(list(islice(values, count)), _ATARI_COLUMNS[name]) for name, values in extras.items()}
        )
        step += count


def _overlapping(columns: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """Each piece begins with the last observation of the one before, and has at least two."""
    last: list[pa.Table] = []
    for column in columns:
        joined = pa.concat_tables([*last, pa.table({"seen": column})], promote_options="permissive")
        last = [joined.slice(len(joined) - 1)]
        if len(joined) > 1:
            yield joined["seen"].combine_chunks()
