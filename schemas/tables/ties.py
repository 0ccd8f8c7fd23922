"""*Ties*: digests that join the values in a row that no replay can make again to those that a replay can.

Sealing and verifying compute them from a table's own columns, by the same code.
"""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from observerbench.schemas import trees
from observerbench.schemas.events.episodes import EndReason
from observerbench.schemas.layout import Layout
from observerbench.schemas.tables.steps import decode_layout, layout_text
from observerbench.schemas.tables.value_columns import beside, binary_rows, spread

# A column's place in these is part of the format.
TIED_STEP_COLUMNS = (
    *("step", "reward", "agent_reward", "terminated", "truncated", "info"),
    *("observation", "encoded_observation", "next_observation", "encoded_next_observation", "action", "encoded_action"),
    *("env_observation", "encoded_env_observation", "env_next_observation", "encoded_env_next_observation"),
    *("env_observation_digest", "env_action_value", "env_action", "env_action_type", "env_change", "env_calls"),
)
TIED_START_FIELDS = (
    "info",
    "generator",
    "state",
    "env_calls",
    "env_observation_digest",
    "emulator_state",
    "env_digest",
)
TIED_START_COLUMNS = ("index", "env_index", "ordinal", "tick", "automatic", "seed", "parent_step", "parent_episode_id")
_GAME_START_FIELDS = (
    *(f"setup.cartridge.{name}" for name in ("game", "rom_sha256", "mode", "difficulty", "full_action_space")),
    *(f"setup.{name}" for name in ("cartridge.frame_limit", "hold", "sticky", "objects", "wrapped", "time_limit")),
    *("setup.count_lives", "setup.count_points", "reset_frames", "snapshot", "reset_game_frames"),
    *("draws.seed", "draws.state", "draws.frames"),
    *(f"origin.{name}" for name in ("ale_version", "before_reset", "gymnasium_generator", "own_draws", "in_order")),
)
TIED_END_COLUMNS = ("reason", "steps", "global_step", "ended_at", "final_observation_missing")

_ODD = np.uint64(0x9E3779B97F4A7C15)
_END_REASONS = pa.array(get_args(EndReason))


def row_ties(rows: pa.Table, names: Sequence[str]) -> NDArray[np.uint32]:
    """Return a digest of each row's values in these columns. A column that the table lacks counts as null."""
    layouts, parts = decode_layout(layout_text(rows.schema)).typed(), [pa.repeat(b"", len(rows))]
    for place, name in enumerate(names):
        if name in rows.column_names and (column := rows[name]).null_count < len(rows):
            values = _as_bytes(column.combine_chunks(), layouts.get(name))
            parts.append(pc.binary_join_element_wise(bytes([place]), values, b""))
    joined = pc.binary_join_element_wise(*parts, b"", null_handling="replace")
    return np.fromiter(map(xxh3_64_intdigest, joined.to_pylist()), np.uint64, len(rows)).astype(np.uint32)


def start_ties(starts: pa.Table) -> NDArray[np.uint32]:
    """Return a digest of each start's `TIED_START_COLUMNS`, and of how a game was set up.

    Of a parent's id it covers only the length.
    """
    numbers = [starts[name] for name in TIED_START_COLUMNS[:-1]]
    return _mixed([*numbers, pc.binary_length(starts["parent_episode_id"]), pa.array(_game_digests(starts))])


def _game_digests(starts: pa.Table) -> NDArray[np.uint32]:
    """Return a digest of the `_GAME_START_FIELDS` of each start that has them, and 0 for any other."""
    digests = np.zeros(len(starts), np.uint32)
    if (games := starts["atari"]).null_count < len(starts):
        fields = {path: pc.struct_field(games.drop_null(), path.split(".")) for path in _GAME_START_FIELDS}
        digests[games.is_valid().to_numpy()] = row_ties(pa.table(fields), _GAME_START_FIELDS)
    return digests


def end_ties(ends: pa.Table, numbers: NDArray[np.int64]) -> NDArray[np.uint32]:
    """Return a digest of each end's `TIED_END_COLUMNS` and its episode's number."""
    reasons = pc.index_in(ends["reason"], _END_REASONS)
    return _mixed([pa.array(numbers), reasons, *(ends[name] for name in TIED_END_COLUMNS[1:])])


def _mixed(columns: Sequence[pa.Array | pa.ChunkedArray]) -> NDArray[np.uint32]:
    """Return a digest of each row of some columns of integers. A wide run has too many episodes for XXH3."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed = (mixed ^ mixed >> np.uint64(29)) * _ODD
        mixed += column.cast(pa.int64(), safe=False).fill_null(-1).to_numpy().view("<u8")
    digests: NDArray[np.uint32] = ((mixed ^ mixed >> np.uint64(29)) * _ODD >> np.uint64(32)).astype(np.uint32)
    return digests


def _as_bytes(column: pa.Array, layout: Layout | None) -> pa.Array:
    if pa.types.is_binary(column.type) or pa.types.is_string(column.type):
        return column.cast(pa.binary())
    values: Any = column.drop_null().to_numpy(zero_copy_only=False) if layout is None else layout.stacked(column)
    present = column.is_valid().to_numpy(zero_copy_only=False)
    return spread(binary_rows(beside(int(present.sum()), *trees.leaves(values))), present)
