"""What the commands print, and where they write."""

import csv
import os
import shutil

import gymnasium
import pytest

from observerbench.cli.main import program
from observerbench.recorder.atari.emulator import rom_path
from tests.support.stores import cartpole_run


def cells(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))[1:]


def test_a_number_in_text_is_no_formula(obench):
    cartpole_run()
    obench("sql", "select observation_json ->> '$[1]', observation_vector[2], '-1+2' from steps", "--out", "o.csv")
    rows = cells("o.csv")
    assert any(text.startswith("-") for text, _, _ in rows)
    assert all(float(text) == float(number) and formula == "'-1+2" for text, number, formula in rows)


@pytest.mark.parametrize("code", [10, 13])
def test_a_line_break_stays_inside_its_cell(code, store, obench):
    store.mkdir(parents=True)
    obench("sql", f"select 'a' || chr({code}) || '=1+1'", "--out", "o.csv")
    assert cells("o.csv") == [[f"a{chr(code)}=1+1"]]


@pytest.mark.parametrize("value", ["'infinity'::timestamp", "'-infinity'::date", "'20000-01-01'::timestamptz"])
def test_a_time_that_python_lacks_gets_a_message(value, store, obench):
    store.mkdir(parents=True)
    assert "::varchar" in obench("sql", f"select {value}", status=2).err


@pytest.mark.parametrize(
    "command",
    [
        ["ls", "--store"],
        ["sql", "select 1", "--out"],
        ["export", "--out"],
        ["import"],
        ["view", "{run}-0", "--out"],
        ["record", "--config"],
        ["record", "--from-snapshot"],
        ["run", "ctl1_analytic", "--outdir"],
    ],
)
def test_an_unknown_home_folder_gets_a_message(command, obench):
    run = cartpole_run(limit=1)
    said = obench(*(word.format(run=run) for word in command), "~nouser/x.csv", status=2).err
    assert "Cannot find the home folder that ~nouser/x.csv" in said
    assert os.listdir() == ["data"]


def test_a_tilde_is_the_home_folder(obench, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    run = cartpole_run("~/store", limit=1)
    obench("view", f"{run}-0", "--out", "~/x.html", "--store", "~/store")
    obench("sql", "from runs", "--out", "~/x.csv", "--store", "~/store")
    obench("export", "--out", "~/x.zip", "--store", "~/store")
    assert os.listdir() == ["home"]
    assert {"store", "x.csv", "x.html", "x.zip"} <= set(os.listdir("home"))


@pytest.mark.slow
def test_what_ale_prints_here_and_in_workers_stays_out_of_json(obench, tmp_path):
    shutil.copy(rom_path("pong"), tmp_path)
    flags = ["--task", "atari_pong", "--max-steps", 1, "--episodes", 2, "--workers", 2, "--json"]
    done = obench.process("record", *flags, env=os.environ | {"ALE_ROMS_DIR": str(tmp_path)})
    assert len(done.json()["episodes"]) == 2
    assert done.err.count("Loading roms") > 1


def test_what_an_environment_prints_stays_out_of_json(obench, monkeypatch):
    cartpole_run(limit=1)
    core = type(gymnasium.make("CartPole-v1").unwrapped)
    monkeypatch.setattr(core, "close", lambda self: print("Closing"))
    done = obench("replay", "--json")
    assert [result["outcome"] for result in done.json()] == ["match"] * 2
    assert "Closing" in done.err


def test_the_help_has_every_command_in_one_of_two_parts_with_its_whole_summary(obench):
    _, own, tasks = (" ".join(part.split()) for part in obench("--help").out.split("\nCommands for "))
    assert " exec " in own and " list-tasks " in tasks
    for name, command in program.commands.items():
        summary = f"{name} {command.help.splitlines()[0].split('. ')[0]}"
        assert (summary in own) != (summary in tasks), summary
