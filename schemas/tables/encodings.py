"""What a Parquet writer must know of each table: how its numbers compress, and how much its rows weigh."""

import pyarrow as pa

from observerbench.schemas.events.base import table_of
from observerbench.schemas.events.episodes import AtariStep, EnvStep
from observerbench.schemas.events.notes import Extra
from observerbench.schemas.events.scalars import Scalar
from observerbench.schemas.tables.steps import TYPED_COLUMNS, decode_layout, layout_text

COUNTERS = ("position", "step", "raw_frame", "index", "tick", "global_step", "ended_at", "logged_at", "env_index")
"""The columns that mostly count up."""

_NOISY = ("agent_reward", "number", "numbers", "final_vector", *TYPED_COLUMNS)
_SMALL_ROW_BYTES = 224
_OTHER_ROW_BYTES = 1024  # about what a step with an object observation takes in Arrow


def noisy_columns(table: str) -> tuple[str, ...]:
    """Return the columns whose floats seldom repeat. An Atari step has floats too, but few distinct ones."""
    if table == table_of(Scalar):
        return ("value",)
    return () if table == table_of(AtariStep) else _NOISY


def fixed_row_bytes(table: str, schema: pa.Schema) -> int:
    """Return about how much memory a row takes, apart from its text, its bytes and its lists of floats."""
    if table == table_of(EnvStep):
        return _SMALL_ROW_BYTES + value_bytes(schema)
    return _SMALL_ROW_BYTES if table in (table_of(Extra), table_of(Scalar)) else _OTHER_ROW_BYTES


def value_bytes(schema: pa.Schema) -> int:
    """Return the bytes of one step in a table's typed columns, or 0 if it has none."""
    typed = decode_layout(layout_text(schema)).typed()
    return sum(typed[name].numpy_dtype().itemsize for name in typed if "next_" not in name)
