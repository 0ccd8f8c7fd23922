"""A kill, a signal or a failed write loses no finished step, and the run resumes."""

import errno
import os
import random
import signal
import subprocess
import time

import pytest

from observerbench import InputError, ObenchError, open_store, record, resume
from observerbench.storage import writer
from observerbench.storage.segment import SegmentWriter
from tests.support.cli import COMMAND
from tests.support.policies import Spy
from tests.support.stores import copy_store, steps_of
from tests.sweeps import crashes

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def started(store, *arguments):
    """A recording in another process, once it has some steps in a journal."""
    process = subprocess.Popen([*COMMAND, "record", *map(str, arguments)], stderr=subprocess.PIPE, text=True)
    while not any(path.stat().st_size > 20_000 for path in store.glob("runs/*/*.journal")):
        assert process.poll() is None
        time.sleep(0.01)
    return process


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("workload", crashes.WORKLOADS)
def test_a_kill_at_a_random_moment_loses_nothing_that_was_finished(workload, seed):
    crashes.kill_trial(workload, seed)


@pytest.mark.slow
@pytest.mark.parametrize("third", range(3))
@pytest.mark.parametrize("workload", crashes.WORKLOADS)
@pytest.mark.parametrize("manner", ["fails from then on", "is killed"])
def test_a_failed_disk_operation_loses_nothing_that_was_finished(workload, third, manner):
    share = (third + random.Random(f"{third} {manner}").random()) / 3
    crashes.fault_trial(workload, int(share * crashes.rehearsed(workload)[1]), manner)


@pytest.mark.parametrize("operation", [3, 9])
def test_a_training_run_that_cannot_begin_says_why(operation):
    crashes.fault_trial(crashes.Training, operation, "fails from then on")


def test_a_step_is_in_the_journal_before_the_next_question(store):
    class Reader(Spy):
        def act(self, observation):
            (episode,) = open_store(store).episodes()
            assert (len(episode), episode.end_reason) == (len(self.seen), None)
            return super().act(observation)

    assert len(record("atari_pong", policy=Reader(), max_steps=4).episodes[0]) == 4


def test_files_and_folders_are_synced_before_the_journal_goes(store, monkeypatch):
    synced, at_unlink, fsync, unlink = [], [], os.fsync, os.unlink
    monkeypatch.setattr(os, "fsync", lambda descriptor: (synced.append(os.fstat(descriptor).st_ino), fsync(descriptor)))
    monkeypatch.setattr(os, "unlink", lambda path: (at_unlink.extend(synced), unlink(path)))
    record("atari_pong", max_steps=3)
    (segment,) = store.glob("runs/*/*.segment")
    assert {path.stat().st_ino for path in (*segment.iterdir(), segment, *segment.parents[:3])} <= set(at_unlink)
    assert at_unlink[-1] == segment.parent.stat().st_ino


@pytest.mark.slow
def test_running_and_crashed_are_told_apart_and_a_resume_equals_an_unbroken_run(store, obench):
    settings = ["--task", "atari_pong", "--policy", "random", "--episodes", 2, "--max-steps", 500]
    process = started(store, *settings)
    process.send_signal(signal.SIGSTOP)
    state = "select status, end_reason from runs join episodes using (run_id) order by seed desc limit 1"
    assert obench.rows(state) == [{"status": "running", "end_reason": None}]
    (run,) = obench("ls", "--json").json()
    assert "still being recorded" in obench("record", "--resume", run["run_id"], status=2).err
    assert "Sealed 0 journals" in obench("compact").out
    process.kill()
    process.communicate()
    assert obench.rows(state) == [{"status": "crashed", "end_reason": "interrupted"}]
    assert "unfinished" in obench("replay", "--verify").out
    obench("record", "--resume", run["run_id"][:5])
    obench("record", *settings, "--store", "unbroken")
    assert steps_of(store).equals(steps_of("unbroken"))
    assert obench.rows(state) == [{"status": "finished", "end_reason": "step_limit"}]
    assert "unfinished" not in obench("replay", "--verify").out


@pytest.mark.slow
@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 1), (signal.SIGTERM, 2)])
def test_a_signal_seals_what_there_is(number, workers, store, obench):
    process = started(store, "--task", "atari_pong", "--episodes", 4, "--workers", workers)
    process.send_signal(number)
    message = process.communicate()[1]
    assert process.returncode == 130
    assert "obench record --resume" in message
    assert "Traceback" not in message
    assert not list(store.glob("runs/*/*.journal"))
    assert obench.rows("select distinct status, end_reason from runs join episodes using (run_id)") == [
        {"status": "interrupted", "end_reason": "interrupted"}
    ]
    obench("replay", "--verify", "--where", "steps > 0")


def test_a_policys_exception_ends_the_episode_and_reaches_the_user_who_can_resume(store):
    with pytest.raises(ZeroDivisionError, match="mine"):
        record("atari_pong", policy=(first := Spy([3, 5], 107, ZeroDivisionError("mine"))), episodes=3, max_steps=100)
    found = open_store(store).sql("select run_id, steps, end_reason, error from episodes").to_pylist()
    assert [list(row.values())[1:] for row in found] == [
        [100, "step_limit", None],
        [7, "error", "ZeroDivisionError: mine"],
    ]
    with pytest.raises(InputError, match="your own policy"):
        resume(found[0]["run_id"])
    run = resume(found[0]["run_id"], policy=(second := Spy()))
    assert [seen for seen, _ in second.history] == first.seen[100:]
    assert [decision.hold for _, decision in second.history] == [5, 3, 5, 3, 5, 3, 5]
    assert len(second.seen) == 193
    assert [(episode.end_reason, episode.verify().ok) for episode in run.episodes] == [("step_limit", True)] * 3


def test_when_sealing_fails_on_a_full_disk_the_data_stays_and_the_status_is_not_0(obench, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(SegmentWriter, "finish", full)
        assert "the disk is full" in obench("record", "--task", "atari_pong", "--max-steps", 9, status=1).err
    assert obench.rows("select steps, end_reason from episodes") == [{"steps": 9, "end_reason": "step_limit"}]
    assert obench("compact", "--json").json()["journals_sealed"] == 1


def test_a_run_does_not_resume_under_another_policy(pong_run, store):
    run = record("atari_pong", max_steps=1)
    with pytest.raises(ObenchError, match="policy 'track', not 'spy'"):
        resume(run.run_id, policy=Spy())


def test_a_resume_builds_only_on_sealed_steps_and_leaves_a_finished_run_alone(store, monkeypatch):
    class Looking(Spy):
        def act(self, observation):
            assert [path.name for path in store.glob("runs/*/*.journal")] == ["000002.journal"]
            return super().act(observation)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer, "seal", lambda *arguments: 0)
        record("atari_pong", policy=Spy(fail_at=5, error=KeyboardInterrupt()), max_steps=9)
    run = resume(open_store(store).episodes()[0].run_id, policy=Looking())
    before = run.store.sql("from runs")
    assert resume(run.run_id, policy=Spy()).episodes == run.episodes
    assert run.store.sql("from runs").equals(before)


def test_copies_that_were_resumed_differently_are_not_mixed_in_sql(store, obench):
    with pytest.raises(KeyboardInterrupt):
        record("atari_pong", policy=Spy(fail_at=5, error=KeyboardInterrupt()), max_steps=9)
    (episode,) = copy_store(store, "copy").episodes()
    resume(episode.run_id, policy=Spy())
    resume(episode.run_id, policy=Spy([7]), store="copy")
    assert "different copies" in obench("sql", "from steps", "--store", store, "--store", "copy", status=2).err
