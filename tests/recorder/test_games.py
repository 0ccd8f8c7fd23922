"""Every Atari game is found by its names, and plays as in stock Gymnasium."""

import gymnasium
import numpy as np
import pytest

from observerbench import record
from observerbench.recorder.atari.cartridges import all_games, find_cartridge
from observerbench.replay.doctor.atari import check_game
from tests.support.stores import steps_of


@pytest.mark.parametrize("name", ["ms_pacman", "MsPacman", "ALE/MsPacman-v5", "MsPacmanNoFrameskip-v4", "Ms. Pac-Man"])
def test_a_game_has_many_spellings(name):
    assert find_cartridge(name).game == "ms_pacman"


def test_there_are_104_games():
    assert len(all_games()) == 104


@pytest.mark.parametrize("game", ["combat", "joust", "maze_craze", "warlords"])
def test_a_rom_that_would_exit_the_process_gets_an_error(game, obench):
    assert f"cannot load {game}" in obench("record", "--task", "atari", "--game", game, status=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "options"),
    [
        ("Breakout", {"mode": 4, "difficulty": 1}),
        ("Berzerk", {}),
        ("DoubleDunk", {}),
        ("Adventure", {"mode": 1}),
        ("VideoCheckers", {}),
        ("Tennis", {}),
    ],
)
def test_each_episode_equals_stock_gymnasium_even_in_games_with_odd_resets(game, options, store):
    run = record("atari", game=game, episodes=2, seed=11, max_steps=60, **options)
    rows = steps_of(store).to_pylist()
    env = gymnasium.make(f"ALE/{game}-v5", **options)
    for episode in run.episodes:
        rgb, _ = env.reset(seed=episode.seed)
        assert np.array_equal(episode.frame(0), rgb)
        for row in (row for row in rows if row["seed"] == episode.seed):
            rgb, reward, *_ = env.step(row["requested_action"])
            assert (row["ram"], row["reward"]) == (env.unwrapped.ale.getRAM().tobytes(), reward)
        assert np.array_equal(episode.frame(len(episode)), rgb)
        assert episode.verify().ok


def test_a_noop_that_the_action_set_lacks_is_minus_one(store):
    (episode,) = record("atari", game="backgammon", sticky=1, noop_max=5, max_steps=2).episodes
    assert steps_of(store)["executed_actions"].to_pylist() == [[-1] * 4] * 2
    assert episode.snapshot(2).restore().step(0).reward == 0


def test_the_policy_sees_ram(store):
    class Watcher:
        name = "watcher"
        seen = []  # noqa: RUF012

        def act(self, ram):
            self.seen.append(ram.tobytes())
            ram[:] = 0
            return 1

    record("atari", game="breakout", policy=Watcher(), max_steps=10)
    assert Watcher.seen[1:] == steps_of(store)["ram"].to_pylist()[:-1]


@pytest.mark.sweep
@pytest.mark.parametrize("game", all_games())
def test_the_doctor_passes_every_game(game):
    assert [check for check in check_game(game) if check.outcome != "pass"] == []
