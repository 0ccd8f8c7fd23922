"""Some consecutive transitions, and the way from them to other rows of their steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.datasets.batches import Batch
from observerbench.datasets.bulk import rows_by_episode
from observerbench.schemas.format import MIB

PIECE_BYTES = 4 * MIB


class Piece(NamedTuple):
    """`owners` has the place in the batch of each row's episode, and `part` numbers the agent's episodes in a game."""

    batch: Batch
    owners: NDArray[np.int64]
    steps: NDArray[np.int64]
    transitions: pa.Table
    part: int = 0

    def cut(self, first: int, count: int) -> "Piece":
        owners, steps = self.owners[first : first + count], self.steps[first : first + count]
        batch = Batch(self.batch.log, self.batch.outlines[owners[0] : owners[-1] + 1])
        return Piece(batch, owners - owners[0], steps, self.transitions.slice(first, count), self.part)

    def rows(self, table: str, columns: Sequence[str]) -> pa.Table | None:
        """Those of its steps, and perhaps more, from a table with an `episode_id` and a `step`."""
        log, ids, columns = self.batch.log, self.batch.ids, ["episode_id", "step", *columns]
        if len(ids) == 1:
            found = list(log.rows(table, ids[0], range(self.steps[0], self.steps[-1] + 1), columns))
        else:
            found = list(rows_by_episode(log, table, ids, columns))
        return pa.concat_tables(found) if found else None

    def places_in(self, rows: pa.Table) -> pa.Array:
        """For each transition the last of these rows that is of its step, or null."""
        owners = pc.index_in(rows["episode_id"], pa.array(self.batch.ids)).to_numpy().astype(np.int64)
        backwards = pa.array((owners << 40 | rows["step"].to_numpy())[::-1])
        return pc.subtract(len(rows) - 1, pc.index_in(pa.array(self.owners << 40 | self.steps), backwards))
