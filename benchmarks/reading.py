"""Seeking, SQL over a million steps, and opening one episode among many."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Bare
from observerbench import open_store, record
from observerbench.recorder.runs.provenance import new_run_id
from observerbench.storage.log import Log
from observerbench.storage.segment import SegmentWriter
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source

_QUERY = "select requested_action, count(*), avg(reward), avg(observation.objects[3].bbox[2]) from {} group by 1"


def _seconds(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    call()
    return clock() - start


def _copy_run(source: Log, store: Source) -> None:
    """Store the same rows as a new run, since recording a million steps would take minutes."""
    run_id = new_run_id()
    folder = store.run_folder(run_id)
    with folder.staging() as staged, SegmentWriter(staged) as segment:
        for table in source.tables():
            for rows in source.rows(table):
                for name in {"run_id", "episode_id"} & set(rows.column_names):
                    renamed = pa.array([value.replace(source.name, run_id) for value in rows[name].to_pylist()])
                    rows = rows.set_column(rows.column_names.index(name), name, renamed)
                segment.write_rows(table, rows)
        segment.finish()
        folder.add_segment(staged)


def _seek(path: Path, episode_id: str) -> float:
    bare, episode, ratios = Bare(), open_store(path).episode(episode_id), []
    for step in np.random.default_rng(0).integers(len(episode), size=200).tolist():
        ratios.append(_seconds(lambda step=step: episode.frame(step), time.process_time) / (bare.play(160) / 40))
    return statistics.median(ratios)


def _open(path: Path, episode_id: str) -> float:
    return statistics.median(_seconds(lambda: len(open_store(path).episode(episode_id))) for _ in range(50))


def _group_by(path: Path) -> tuple[float, float]:
    store, plain = open_store(path), path.parent / "plain.parquet"
    files = sorted(path.rglob("atari_steps.parquet"))
    with pq.ParquetWriter(plain, pq.read_schema(files[0]), compression="zstd") as writer:
        for start in range(0, len(files), 10):
            writer.write_table(pa.concat_tables(pq.read_table(file) for file in files[start : start + 10]))
    rounds = [
        (
            _seconds(lambda: store.sql(_QUERY.format("steps"))),
            _seconds(lambda: duckdb.connect().sql(_QUERY.format(f"'{plain}'")).fetchall()),
        )
        for _ in range(7)
    ]
    return statistics.median(ours - theirs for ours, theirs in rounds), statistics.median(row[1] for row in rounds)


def measure() -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "store")
        run = record("atari_pong", episodes=3, store=path)
        episode_id, store, opening = run.episodes[0].episode_id, open_source(path), []
        seek = _seek(path, episode_id)
        for copies in (9, 81):
            for _ in range(copies):
                _copy_run(store.run(run.run_id), store)
            opening.append(_open(path, episode_id))
        steps = open_store(path).sql("select count(*) from steps")[0][0].as_py()
        more, plain = _group_by(path)
    return [
        ("Exact frame at a random step of a full game, median", f"{seek:.0f} bare decisions"),
        (
            f"`GROUP BY` over {steps:,} steps in 91 runs, beyond DuckDB's {plain:.2f} s on one plain file",
            f"{more:.2f} s",
        ),
        (
            "Opening one episode beside 9 other runs, and beside 90",
            " and ".join(f"{each * 1e3:.1f} ms" for each in opening),
        ),
    ]
