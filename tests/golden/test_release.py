"""Today's code records what the last release recorded, and reads that release's stores as it read them.

Run one case of `seeded/cases.py` with: pytest -m sweep tests/golden/test_release.py -k copies-sync-SameStep
"""

import importlib.util
import json
import pickle
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.golden.seeded.cases import CASES
from tests.support.cli import ROOT
from tests.support.comparing import differences
from tests.support.release import environment_for, unpack_release

pytestmark = pytest.mark.sweep

SEEDED = "tests/golden/seeded"
ID_COLUMNS = ("run_id", "episode_id", "parent_episode_id")
LEFT_OUT = {
    "started_at": "a time",
    "ended_at": "a time",
    "checked_at": "a time",
    "package_version": "our version",
    "git_revision": "our version",
    "detail": "a verification's sentence for people, whose wording is free to change",
}


# CHANGELOG.md has an upgrade step for each of these, and the tests of the recorder hold them against bare loops.
RECORDED_OTHERWISE = {"agent-atari-as-values": "Atari in workers is now a whole game"}


class Checkout:
    """The package in one folder, with a process that records the cases and another that reads them."""

    def __init__(self, root, scratch, stack):
        # Text hashes are fixed so that a set has the same order in every process.
        variables = environment_for(root) | {"TMPDIR": str(scratch), "PYTHONHASHSEED": "0", "OBENCH_CACHE": "cache"}
        variables.pop("OBENCH_STORE", None)
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": variables}
        server = [sys.executable, "-P", "-m", "tests.golden.seeded.server"]
        self._recorder, self._reader = (
            stack.enter_context(subprocess.Popen([*server, job], **options)) for job in ("record", "read")
        )
        for process in (self._recorder, self._reader):
            assert Path(process.stdout.readline().strip()).is_relative_to(root)

    def record(self, name, folder):
        folder.mkdir()
        self._run(self._recorder, name, folder, -signal.SIGKILL if CASES[name].killed else 0)
        if CASES[name].killed:
            assert list(folder.rglob("*.journal"))

    def read(self, name, folder):
        self._run(self._reader, name, folder, 0)
        return comparable(pickle.loads((folder / "reading.pickle").read_bytes()), CASES[name])

    def _run(self, process, name, folder, status):
        print(json.dumps([name, str(folder)]), file=process.stdin, flush=True)
        assert int(process.stdout.readline()) == status, (folder / "output.txt").read_text()


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    root = unpack_release(tmp_path_factory.mktemp("release"))
    shutil.copytree(ROOT / SEEDED, root / SEEDED, dirs_exist_ok=True)
    with ExitStack() as stack:
        yield Checkout(root, tmp_path_factory.mktemp("tmp"), stack)


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    with ExitStack() as stack:
        yield Checkout(ROOT, tmp_path_factory.mktemp("tmp"), stack)


def comparable(reading, case):
    """Replace the ids in a reading's views by stable names, sort their rows, and drop what may differ."""
    names = reading.pop("names")
    ids, stable = pa.array(list(names)), pa.array(list(names.values()))
    left_out = [*LEFT_OUT, "global_step"] if case.racing else LEFT_OUT
    for views in (reading["views"], reading["later views"]):
        for view, table in views.items():
            columns = {name: table[name] for name in table.column_names if name not in left_out}
            for name in columns.keys() & ID_COLUMNS:
                columns[name] = stable.take(pc.index_in(columns[name], ids))
            order = ("run_id", "episode_id", "used_make_env", "step", "name", "object", "raw_frame", "event")
            keys = [(name, "ascending") for name in order if name in columns]
            views[view] = pa.table(columns).sort_by(keys) if keys else pa.table(columns)
    return reading


def as_upgraded(name, old, new):
    """Return both readings without what is meant to differ, such as a `global_step` that counts automatic resets."""
    pair = [reading["views"]["episodes"] for reading in (old, new)]
    if "global_step" in pair[0].column_names and len(pair[0]) == len(pair[1]) and spends_steps_on_resets(name):
        assert pc.all(pc.less_equal(*(episodes["global_step"] for episodes in pair))).as_py() in (True, None)
        for views in (old["views"], old["later views"]):
            views["episodes"] = views["episodes"].drop_columns("global_step")
    if name == "one-autoreset":  # it has two views now, so a step shows the reward of each
        for step in (step for episode in new["episodes"].values() for step in episode["step"].values()):
            assert step.pop("agent_reward", None) == step.get("reward")
    return old, new


def spends_steps_on_resets(name):
    is_vector = name.startswith(("copies", "whole", "ale", "agent-atari-sync", "two-environments"))
    return (is_vector and not name.endswith(("SameStep", "Disabled"))) or name == "one-autoreset"


@pytest.mark.parametrize("name", CASES)
def test_today_records_and_reads_as_the_release_did(name, release, today, tmp_path):
    for module in CASES[name].needs:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed.")
    release.record(name, tmp_path / "old")
    shutil.copytree(tmp_path / "old", tmp_path / "old-read-today")
    today.record(name, tmp_path / "new")
    expected = release.read(name, tmp_path / "old")
    assert len(expected["views"]["steps"]) > 0 and len(expected["later views"]["verifications"]) > 0
    found = list(differences("The release's store", expected, today.read(name, tmp_path / "old-read-today")))[:10]
    if name not in RECORDED_OTHERWISE:
        found += list(differences("Today's store", *as_upgraded(name, expected, today.read(name, tmp_path / "new"))))[
            :10
        ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (1, 1.0),
        ([0.0], [-0.0]),
        ({"a": 1}, {"a": 1, "b": 2}),
        (np.zeros(2, np.float32), np.zeros(2)),
        (np.array([np.nan, 1]), np.array([np.nan, 2])),
        (pa.table({"a": [1]}), pa.table({"a": [1.0]})),
        (pa.table({"a": [[np.nan]]}), pa.table({"a": [[None]]}, pa.schema({"a": pa.list_(pa.float64())}))),
    ],
)
def test_the_comparison_sees_small_differences(old, new):
    assert list(differences("value", old, new)) and not list(differences("value", old, old))
