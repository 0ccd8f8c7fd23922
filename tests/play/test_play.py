"""`obench play` without a window. tests/peers has it with one."""

import os

import pytest

from observerbench.play.controls import Joystick
from tests.support.pictures import stock_atari


@pytest.fixture(autouse=True)
def no_screen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")


@pytest.mark.parametrize(
    ("game", "held", "meaning"),
    [
        ("Seaquest", "", "NOOP"),
        ("Seaquest", "DOWN LEFT FIRE", "DOWNLEFTFIRE"),
        ("Seaquest", "LEFT RIGHT UP", "UP"),
        ("Breakout", "UP RIGHT", "RIGHT"),
        ("Backgammon", "", None),
    ],
)
def test_the_action_is_the_fullest_that_the_game_has(game, held, meaning):
    with stock_atari(game) as env:
        meanings = env.unwrapped.get_action_meanings()
    assert Joystick(meanings, {}).action(set(held.split())) == (meaning and meanings.index(meaning))


def test_without_a_display_it_says_so_and_records_nothing(obench, tmp_path):
    unseen = {name: value for name, value in os.environ.items() if "DISPLAY" not in name and "SDL" not in name}
    unseen["XDG_RUNTIME_DIR"] = str(tmp_path)  # where Wayland's default socket would be
    assert "no display" in obench.process("play", "--game", "breakout", env=unseen, status=2).err
    assert not list(tmp_path.iterdir())


def test_an_unknown_game_is_named(obench):
    assert "breakout" in obench("play", "--game", "brekout", status=2).err
