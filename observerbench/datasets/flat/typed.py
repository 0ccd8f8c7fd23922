"""The transitions of many short episodes at once, straight from their typed columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.datasets.batches import Batch
from observerbench.datasets.bulk import gathered
from observerbench.datasets.columns import arrow_table
from observerbench.datasets.flat.piece import Piece
from observerbench.schemas.layout import Layout
from observerbench.schemas.tables.steps import TYPED_COLUMNS, decode_layout, layout_text

_COLUMNS = ("episode_id", "step", "reward", "agent_reward", "terminated", "truncated", *TYPED_COLUMNS)


def typed_piece(batch: Batch, *, as_agent_got: bool) -> Piece | None:
    """None unless the batch is small, and all of its values are arrays of one layout."""
    ids = batch.ids
    if not all(_suits(file.schema) for file in batch.log.files("env_steps") if file.holds_any(ids)):
        return None
    rows = gathered(batch.log, "env_steps", ids, _COLUMNS)
    if rows is None or len(rows) != batch.steps or rows["observation"].null_count or rows["action"].null_count:
        return None
    lengths = np.array([outline.steps for outline in batch.outlines])
    owners, ends = np.repeat(np.arange(len(lengths)), lengths), np.cumsum(lengths)
    steps, last = np.arange(len(rows)) - (ends - lengths)[owners], ends - 1
    own_next = rows["next_observation"].is_valid().to_numpy()
    if not (own_next[last].all() and np.array_equal(steps, rows["step"].to_numpy())):
        return None
    layouts = decode_layout(layout_text(rows.schema)).typed()
    seen, actions, given = (layouts[name].stacked(rows[name].combine_chunks().drop_null()) for name in TYPED_COLUMNS)
    following = np.roll(seen, -1, axis=0)
    following[own_next] = given
    terminated, truncated = rows["terminated"].to_numpy(), rows["truncated"].to_numpy().copy()
    truncated[last] |= ~terminated[last]
    transitions = {
        "observation": seen,
        "action": actions,
        "reward": pc.coalesce(rows["agent_reward"], rows["reward"]) if as_agent_got else rows["reward"],
        "next_observation": following,
        "terminated": terminated,
        "truncated": truncated,
    }
    return Piece(batch, owners, steps, arrow_table(transitions))


def _suits(schema: pa.Schema) -> bool:
    layout = decode_layout(layout_text(schema))
    return _is_plain(layout.observation) and _is_plain(layout.action)


def _is_plain(layout: Layout | None) -> bool:
    return layout is not None and not layout.items and not layout.is_picture
