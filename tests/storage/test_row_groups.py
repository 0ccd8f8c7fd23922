"""How a table is cut into row groups, and what a process remembers of a file."""

import hashlib
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from observerbench import open_store
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.episodes import episode_id_of
from observerbench.schemas.events.scalars import Scalar
from observerbench.schemas.tables.arrow import to_events, to_table
from observerbench.storage import row_groups, table_file
from observerbench.storage.scan import ChosenEpisodes
from observerbench.storage.table_file import TableFile
from observerbench.storage.table_writer import TableWriter
from tests.support.stores import cartpole_run, flip_bit

NUMBERS = np.arange(9990, 10_015)
ROWS = pa.table({"episode_id": [episode_id_of("run", number) for number in NUMBERS.repeat(300).tolist()]})


def written(size, in_order=False):
    writer = TableWriter("notes", ROWS.schema, None, group_episodes=4)
    for first in range(0, len(ROWS), size):
        writer.write(ROWS.slice(first, size), in_order=in_order)
    return TableFile(writer.finish(), "notes", writer.memory)


@pytest.mark.parametrize("size", [7, 300, 1200, 1201])
@pytest.mark.parametrize("in_order", [False, True])
def test_groups_are_cut_between_episodes_however_the_rows_arrive(size, in_order):
    file = written(size, in_order)
    assert (file.memory, file.entry) == (written(len(ROWS)).memory, written(len(ROWS)).entry)
    assert [bounds.rows for bounds in file.group_bounds()] == [1200] * 6 + [300]
    assert pq.read_table(pa.BufferReader(file.memory))["episode_id"] == ROWS["episode_id"]


def test_a_group_is_found_by_its_episodes_numbers_and_not_by_their_text():
    chosen = ChosenEpisodes("run", np.array([1000, 1001, *NUMBERS, 100_000]))
    found = [chosen.numbers[chosen.within(one.episodes, one.span)].tolist() for one in written(300).group_bounds()]
    assert found == [NUMBERS[first : first + 4].tolist() for first in range(0, len(NUMBERS), 4)]


def test_rows_are_converted_in_bulk_only_while_they_are_read_in_order(monkeypatch):
    scalars = [Scalar("run", 0, step, datetime.now(UTC), "loss", 0.5) for step in range(1000)]
    group, sizes = row_groups.RowGroup(to_table(Scalar, scalars)), []
    monkeypatch.setattr(row_groups, "to_events", lambda kind, rows: sizes.append(len(rows)) or to_events(kind, rows))

    def read(places):
        sizes.clear()
        return [event for place in places for event in group.events(Scalar, range(place, place + 1))]

    assert read(range(50, 1000, 100)) == scalars[50::100] and sizes == [1] * 10
    assert read(range(1000)) == scalars and len(sizes) < 20


def test_a_hash_is_shared_until_the_file_changes(store, monkeypatch):
    episode_id, hashed, digest = f"{cartpole_run()}-0000", [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, name: hashed.append(file.name) or digest(file, name))
    monkeypatch.setattr(table_file, "_REHASH_SECONDS", 10**9)
    steps = next(store.rglob("env_steps.parquet"))
    for settled_ns, expected in ((10**12, 2), (0, 1)):  # a file that is too new to trust its stamp, and an older one
        monkeypatch.setattr(table_file, "_SETTLED_NS", settled_ns)
        hashed.clear()
        for _ in range(2):
            open_store().episode(episode_id).arrays()
        assert hashed.count(str(steps)) == expected
    flip_bit(steps)
    with pytest.raises(DamagedError, match="SHA-256"):
        open_store().episode(episode_id).arrays()
