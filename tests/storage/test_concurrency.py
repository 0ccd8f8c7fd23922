"""Writers, readers and compaction share one store."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from observerbench import open_store, record
from observerbench.storage import writer
from tests.support.stores import steps_of

WRITER = """
import os, sys
from observerbench import record
from observerbench.storage import writer

class Policy:
    name, asked = sys.argv[1], 0
    def act(self, observation):
        self.asked += 1
        if self.name == "victim" and self.asked == 151:
            os.kill(os.getpid(), 9)
        return 2

writer.JOURNAL_BYTES = 12_000
record("atari_pong", policy=Policy(), episodes=2, max_steps=100)
"""


@pytest.mark.slow
def test_eight_writers_one_killed_beside_a_reader_and_compaction(store, obench):
    store.mkdir(parents=True)
    names = ["victim", *(f"writer{number}" for number in range(7))]
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name]) for name in names]
    loop = "while True:\n assert not compact_store().damage; time.sleep(0.05)"
    imports = "import time; from observerbench import compact_store"
    compactor = subprocess.Popen([sys.executable, "-c", f"{imports}\n{loop}"])
    try:
        seen = 0
        while any(process.poll() is None for process in writers):
            query = "select count(*) as n, count(distinct (episode_id, step)) as once from steps"
            (row,) = open_store(store).sql(query).to_pylist()
            assert seen <= row["n"] == row["once"]
            seen = row["n"]
            for episode in open_store(store).episodes()[-1:]:
                assert episode.frame(len(episode)).any()
        assert compactor.poll() is None
    finally:
        compactor.kill()
        compactor.wait()
    assert [process.returncode for process in writers] == [-signal.SIGKILL] + [0] * 7
    obench("compact")
    counts = obench.rows("select policy, count(*) as n from steps join episodes using (episode_id) group by 1")
    assert {row["policy"]: row["n"] for row in counts} == {"victim": 150} | dict.fromkeys(names[1:], 200)
    assert len(list(store.glob("runs/*/0*.[sj]*"))) == 8
    obench("replay", "--verify", "--all", "--workers", 1)


def test_an_open_episode_survives_compaction(store, obench, monkeypatch):
    monkeypatch.setattr(writer, "JOURNAL_BYTES", 8_000)
    (episode,) = record("atari_pong", max_steps=100).episodes
    before = steps_of(store)
    assert obench("compact", "--json").json()["segments_merged"] >= 3
    assert len(list(store.glob("runs/*/*.segment"))) == 1
    assert episode.verify().ok
    assert steps_of(store).equals(before)


def test_recording_works_outside_the_main_thread(store):
    threads = [threading.Thread(target=record, args=["atari_pong"], kwargs={"max_steps": 80}) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [episode.verify().ok for episode in open_store(store).episodes()] == [True, True]


@pytest.mark.parametrize(
    "name", ["my store", 'it\'s "ours"', "b[1]", "b*", "b?", "seed=7", "données 数据", "a\\b", "{x}"]
)
def test_any_folder_name_can_be_a_store(name, obench):
    record("atari_pong", max_steps=1, store="b1")  # what the name would match as a glob
    obench("record", "--task", "atari_pong", "--max-steps", 3, "--store", name)
    query = "select seed, count(*) as n from episodes join steps using (episode_id) group by 1"
    assert obench.rows(query, "--store", name) == [{"seed": 0, "n": 3}]
    obench("replay", "--verify", "--store", name)
    assert os.path.isdir(name)
