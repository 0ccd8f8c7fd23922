"""What made a run, and its name."""

import json
import os
import subprocess
import sys
from importlib.metadata import version

import gymnasium
import pytest

from observerbench import InputError, open_store, start_run, sync_store

SCRIPT = """
import observerbench

with observerbench.start_run() as run:
    import yaml
"""


def git(*arguments):
    command = ["git", "-C", "project", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_a_run_has_its_command_commit_and_libraries_and_nothing_private(tmp_path, store):
    (script := tmp_path / "project" / "train.py").parent.mkdir()
    script.write_text(SCRIPT)
    git("init"), git("add", "."), git("commit", "-m", "Train")
    private = ["--api-key", "k3y with space", "--db=pg://me:hunter22@db/x", "-k", "from-the-environment", "/home/ada/x"]
    variables = os.environ | {"WANDB_API_KEY": "from-the-environment"}
    subprocess.run([sys.executable, "project/train.py", "--lr", "3e-4", *private], check=True, env=variables)
    script.write_text(SCRIPT + "\n")
    subprocess.run([sys.executable, "project/train.py"], check=True)
    clean, dirty = open_store().sql("select command, code_revision, packages from runs").to_pylist()
    assert clean["command"] == (
        "python project/train.py --lr 3e-4 --api-key '<secret>' '--db=pg://me:<secret>@db/x' -k '<secret>' '<home>/x'"
    )
    assert (clean["code_revision"], dirty["code_revision"]) == (commit := git("rev-parse", "HEAD"), f"{commit}-dirty")
    packages = json.loads(clean["packages"])
    assert (packages["numpy"], packages["PyYAML"]) == (version("numpy"), version("PyYAML")) and "pytest" not in packages


def test_code_outside_a_repository_has_no_commit():
    with start_run() as run:
        pass
    assert run.store.sql("select code_revision from runs").to_pylist() == [{"code_revision": None}]


def named(name):
    with start_run(name=name) as run:
        env = run.wrap(gymnasium.make("CartPole-v1"))
        for seed in range(2):
            env.reset(seed=seed)
            env.step(0)
    return run.run_id


def ids(*names, store=None):
    return [episode.episode_id for episode in open_store(store).episodes(*names)]


def test_a_name_works_wherever_an_id_does(obench, tmp_path):
    run, longer = named("PPO lr 3e-4"), named("PPO lr 3e-4-0")
    assert ids("PPO lr 3e-4") == [f"{run}-0000", f"{run}-0001"]
    assert ids("PPO lr 3e-4-1", "PPO lr 3e-4-0") == [f"{run}-0001", f"{longer}-0000", f"{longer}-0001"]
    obench("label", "PPO lr 3e-4", "best=true")
    assert obench.rows("select run_id from runs where labels ->> 'best' = 'true'") == [{"run_id": run}]
    assert "2 match" in obench("replay", "--verify", "PPO lr 3e-4").err
    obench("export", "PPO lr 3e-4", "--out", "shared.zip")
    sync_store(url := f"file://{tmp_path}/bucket")
    assert ids("PPO lr 3e-4", store="shared.zip") == ids("PPO lr 3e-4", store=url) == ids(run)
    obench("rm", "PPO lr 3e-4", "--yes")
    assert obench.rows("select run_name from runs") == [{"run_name": "PPO lr 3e-4-0"}]


def test_a_name_stands_over_the_prefix_of_an_id_and_not_over_a_whole_one():
    first = named("first")
    second = named(first[:3])
    named(first)
    assert ids(first[:3]) == ids(second) and ids(first) == ids("first")


def test_a_name_of_two_runs_is_refused_with_their_ids(obench):
    runs = named("twice"), named("twice")
    error = obench("show", "twice", status=2).err
    assert "The name 'twice' could mean 2 runs" in error and all(run in error for run in runs)


@pytest.mark.parametrize("name", ["", " padded", "two\nlines", "x" * 201, 7])
def test_a_name_that_could_not_be_typed_is_refused(name, store):
    with pytest.raises(InputError, match="name"):
        start_run(name=name)
    assert not store.exists()
