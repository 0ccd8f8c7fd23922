"""What people and file systems do to a store's folder."""

import errno
import fcntl
import os
import shutil
import stat
import subprocess
import sys
import threading

import gymnasium
import pytest

from observerbench import (
    InputError,
    ObenchError,
    RecordEpisodes,
    compact_store,
    label_episodes,
    open_store,
    remove_runs,
    verify_episodes,
)
from observerbench.storage import folder_log, journal, locks
from tests.support.stores import cartpole_run, small_segments, unsealed


def test_a_store_can_be_exported_into_its_own_folder(obench):
    cartpole_run("exp1")
    obench("export", "--all", "--store", "exp1", "--out", "exp1/episodes.zip")
    assert len(open_store("exp1/episodes.zip").episodes()) == len(open_store("exp1").episodes()) == 2


@pytest.mark.parametrize("lock", [locks.shared, locks.exclusive])
def test_a_long_wait_for_a_lock_is_said(lock, tmp_path, monkeypatch):
    said, waiting = [], threading.Event()
    monkeypatch.setattr(locks, "SILENT_SECONDS", 0.01)
    monkeypatch.setattr(locks, "warn", lambda message: (said.append(message), waiting.set()))

    def take():
        with lock(tmp_path / "a.lock"):
            said.append("taken")

    with locks.exclusive(tmp_path / "a.lock"):
        (thread := threading.Thread(target=take)).start()
        assert waiting.wait(60)
    thread.join()
    assert said == [f"Waiting for another process to let go of {tmp_path / 'a.lock'}.", "taken"]


def test_a_store_copied_over_another_keeps_every_run_and_check():
    cartpole_run("a", 3)
    verify_episodes(open_store("a").episodes())
    shutil.copytree("a", "b")
    cartpole_run("b", 2)
    for name in "ab":
        verify_episodes(open_store(name).episodes())
    shutil.copytree("b", "a", dirs_exist_ok=True)
    assert not compact_store("a").damage
    assert (len(open_store("a").episodes()), len(open_store("a").sql("from verifications"))) == (5, 3 + 3 + 5)


@pytest.mark.parametrize(("name", "status"), [("baseline", 0), ("baseline01", 1)])
def test_a_renamed_run_is_named(name, status, store, obench):
    renamed, other = cartpole_run(), cartpole_run()
    (store / "runs" / renamed).rename(store / "runs" / name)
    listed = obench("ls", status=status)
    assert other in listed.out
    assert f"runs/{name} " in listed.err


@pytest.mark.parametrize("noticed_by", ["step", "close"])
def test_a_store_deleted_under_a_recorder_is_an_error_and_does_not_come_back(noticed_by, store, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(journal, "monotonic", lambda: clock[0])
    env = RecordEpisodes(gymnasium.make("CartPole-v1"))
    env.reset(seed=0)
    env.step(0)
    shutil.rmtree(store)
    if noticed_by == "step":
        clock[0] = journal.SYNC_SECONDS
        with pytest.raises(ObenchError, match="If it was deleted, what it held is lost"):
            env.step(0)
    with pytest.raises(ObenchError, match="If it was deleted, what it held is lost"):
        env.close()
    assert not store.exists()


def test_salvage_gives_the_whole_episodes_before_a_lost_last_part(store, obench):
    with small_segments(17):
        cartpole_run(episodes=6, limit=5)
    steps = open_store().sql("from steps order by episode_id, step")
    shutil.rmtree(lost := max(store.glob("runs/*/*.segment")))
    assert "is missing" in obench("export", "--all", "--out", "kept", status=1).err
    said = obench("export", "--all", "--salvage", "--out", "kept").err
    kept = open_store("kept").sql("from steps order by episode_id, step")
    assert f"segment {lost.name[:6]} is missing" in said
    assert len(kept) in (20, 25)
    assert kept.equals(steps.slice(0, len(kept)))
    assert all(open_store("kept").sql("select finished from episodes")[0].to_pylist())


@pytest.fixture
def nfs(monkeypatch):
    """Locks as Linux's NFS client gives them. One on a folder would not reach other machines, so it is a fault."""

    def flock(descriptor, mode, real=fcntl.flock):
        assert not stat.S_ISDIR(os.fstat(descriptor).st_mode)
        if mode & fcntl.LOCK_EX and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        real(descriptor, mode)

    monkeypatch.setattr(fcntl, "flock", flock)


def test_every_job_works_with_the_locks_of_nfs(nfs, obench):
    with unsealed():
        crashed = cartpole_run()
    cartpole_run()
    label_episodes(episodes := open_store().episodes(), seen=True)
    assert all(verify_episodes(episodes))
    assert compact_store().journals_sealed == 1
    obench("export", "--all", "--out", "archive")
    remove_runs(crashed)
    obench("import", "archive")
    assert [episode.labels for episode in open_store().episodes()] == [{"seen": True}] * 4


def test_a_store_on_nfs_that_we_may_only_read_shows_which_runs_are_live(nfs, obench, monkeypatch):
    def read_only(path, flags, *rest, real=os.open, **options):
        if "data/store" in os.fspath(path) and flags & (os.O_ACCMODE | os.O_CREAT):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return real(path, flags, *rest, **options)

    cartpole_run()
    with RecordEpisodes(gymnasium.make("CartPole-v1")) as env, monkeypatch.context() as patch:
        env.reset(seed=0)
        env.step(0)
        patch.setattr(os, "open", read_only)  # permissions would not stop root
        assert [run["status"] for run in obench("ls", "--json").json()] == ["finished", "running"]
        assert "3 match" in obench("replay", "--verify", "--all").err


def test_a_journal_that_another_machine_seals_in_mid_read_is_read_from_its_segment(monkeypatch):
    def stale(*arguments):
        monkeypatch.setattr(folder_log.FolderLog, "_convert", convert)
        assert compact_store().journals_sealed == 1
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    with unsealed():
        cartpole_run(limit=5)
    convert = folder_log.FolderLog._convert
    monkeypatch.setattr(folder_log.FolderLog, "_convert", stale)
    assert len(open_store().sql("from steps")) == 10


@pytest.mark.parametrize("url", ["s3://bucket/x", "gs://bucket/x"])
def test_a_url_is_not_recorded_into(url, tmp_path):
    with pytest.raises(InputError, match="obench sync"):
        cartpole_run(url)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [["ls"], ["record", "--task", "atari_pong"]])
def test_without_fcntl_the_message_names_wsl(command):
    code = "import sys; sys.modules['fcntl'] = None; from observerbench.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *command], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert "WSL" in done.stderr
