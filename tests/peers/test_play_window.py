"""Real key presses into `obench play`, on a virtual screen."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import groupby

import pytest

from observerbench import InputError, open_store
from tests.support.cli import COMMAND

pytestmark = pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")


@pytest.fixture(scope="module")
def screen():
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "800x800x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as xvfb:
        yield os.environ | {"DISPLAY": f":{xvfb.stdout.readline().strip()}", "SDL_VIDEODRIVER": "x11"}
        xvfb.terminate()


@contextmanager
def playing(screen, *flags):
    """Gives a function that calls xdotool. The game must have been told to stop by the end."""

    def xdotool(*words):
        subprocess.run(["xdotool", *words], env=screen, check=True, timeout=60, capture_output=True)

    with subprocess.Popen([*COMMAND, "play", *flags], env=screen) as game:
        try:
            # By its process, as xdotool cannot always read the title that SDL sets.
            window = "--all", "--onlyvisible", "--pid", str(game.pid), "--class", "."
            xdotool("search", "--sync", *window, "windowfocus", "--sync")
            yield xdotool
            assert game.wait(60) == 0
        finally:
            game.kill()


def rows(query):
    return [tuple(row.values()) for row in open_store().sql(query).to_pylist()]


def actions():
    return [action for (action,) in rows("select requested_action from steps order by episode_id, step")]


def wait_until(condition):
    for _ in range(300):
        with suppress(InputError):  # there is no store yet
            if condition():
                return
        time.sleep(0.1)
    pytest.fail("The game did not get there.")


def test_keys_become_the_actions_of_a_run_that_verifies_and_trains(obench, screen):
    with playing(screen, "--game", "pong", "--label", "who=me") as xdotool:
        for change, key, action in [
            ("keydown", "Up", 2),  # Pong's RIGHT
            ("keydown", "space", 4),
            ("keyup", "Up", 1),
            ("keyup", "space", 0),
            ("keydown", "s", 3),
            ("keyup", "s", 0),
        ]:
            xdotool(change, key)
            wait_until(lambda action=action: actions()[-1:] == [action])
        xdotool("key", "p")
        wait_until(lambda: (before := len(actions()), time.sleep(0.5), len(actions()) == before)[-1])
        paused_at = len(actions())
        xdotool("key", "--delay", "0", "space")
        wait_until(lambda: actions()[paused_at:][-1:] == [0])
        xdotool("key", "Escape")
    assert [action for action, _ in groupby(actions())] == [2, 4, 1, 0, 3, 0, 1, 0]
    assert actions()[paused_at] == 1
    assert rows("select policy, status, labels ->> 'who' from runs") == [("human", "finished", "me")]
    obench("replay", "--verify")
    assert open_store().episodes()[0].arrays()["actions"].tolist() == actions()


def test_each_game_waits_for_a_key_and_the_run_compares(obench, screen):
    rules = "--game", "breakout", "--max-steps", "5"
    with playing(screen, *rules, "--episodes", "3") as xdotool:
        for games in (1, 2):
            xdotool("key", "space")
            wait_until(lambda games=games: rows("select count(end_reason) from episodes") == [(games,)])
        xdotool("key", "Escape")
    assert rows("select seed, steps, end_reason from episodes") == [(0, 5, "step_limit"), (1, 5, "step_limit")]
    obench("record", "--task", "atari", *rules, "--episodes", 2)
    assert "human" in obench("compare", *(run_id for (run_id,) in rows("select run_id from runs"))).out
