"""Copying stores, and altering them in ways that keep their checksums valid."""

import hashlib
import shutil
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from observerbench import open_store
from observerbench.schemas.tables.steps import LAYOUT_KEY
from observerbench.storage import writer
from observerbench.storage.manifest import MANIFEST, read_manifest, write_manifest


def copy_store(source, target):
    shutil.copytree(source, target)
    return open_store(target)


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


def unsealed():
    """Within it, writers leave their journals as a killed process would."""
    return mock.patch.object(writer, "seal")
