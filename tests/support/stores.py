"""Copying stores, and altering them in ways that keep their checksums valid."""

import hashlib
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import gymnasium
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from observerbench import RecordEpisodes, open_store
from observerbench.schemas.tables.steps import LAYOUT_KEY
from observerbench.storage import compact, writer
from observerbench.storage.manifest import MANIFEST, read_manifest, write_manifest


def copy_store(source, target):
    shutil.copytree(source, target)
    return open_store(target)


def cartpole_run(store=None, episodes=2, limit=None, **options):
    """Records whole episodes of pushing left, and returns the run's id."""
    with RecordEpisodes(gymnasium.make("CartPole-v1", max_episode_steps=limit), store, **options) as env:
        for seed in range(episodes):
            env.reset(seed=seed)
            while not any(env.step(0)[2:4]):
                pass
        return env.run_id


def rewrite(store, table, change):
    """Replace each file of a table by `change(arrow_table)`, under a fresh and valid checksum."""
    for path in Path(store).rglob(f"{table}.parquet"):
        file = pq.ParquetFile(path)
        layout = {key: value for key, value in (file.metadata.metadata or {}).items() if key == LAYOUT_KEY}
        rows = change(file.read())
        pq.write_table(rows.replace_schema_metadata(layout), path)
        data = path.read_bytes()
        fresh = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "rows": len(rows)}
        entries = [replace(entry, **fresh) if entry.table == table else entry for entry in read_manifest(path.parent)]
        (path.parent / MANIFEST).unlink()
        write_manifest(path.parent, entries)


def alter(store, table, edit, **match):
    """Call `edit(row)` on each row, a dictionary, that has the values in `match`."""

    def change(rows):
        found = rows.to_pylist()
        for row in found:
            if match.items() <= row.items():
                edit(row)
        return pa.Table.from_pylist(found, rows.schema)

    rewrite(store, table, change)


def flip_bit(path, offset=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if offset is None else offset] ^= 4
    path.write_bytes(data)


def steps_of(store, run_id=""):
    """Every step by seed, without the ids that differ between runs."""
    query = f"""select seed, steps.* exclude (episode_id) from steps join episodes using (episode_id)
        where starts_with(run_id, '{run_id}') order by seed, step"""
    return open_store(store).sql(query)


@contextmanager
def unsealed():
    """Within it, writers leave their journals as a killed process would."""
    with mock.patch.object(writer, "seal"), mock.patch.object(compact, "seal", return_value=0):
        yield


@contextmanager
def small_segments(events):
    """Within it, a journal is sealed at so many events, and no segments are merged."""
    with (
        mock.patch.multiple(writer, JOURNAL_EVENTS=events, _PATIENCE_SECONDS=None),
        mock.patch.object(compact, "_SMALL_BYTES", 0),
    ):
        yield
