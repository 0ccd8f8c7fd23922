"""`compare` and `diff` on PettingZoo's games, where each agent has a return of its own."""

from pathlib import Path

import pytest
from pettingzoo.utils import BaseParallelWrapper

from observerbench import compare_runs, diff_runs, start_run
from tests.support.multi_agent import make_game, play

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")
ROCK, PAPER = 0, 1


def rounds(first, second, **options):
    """Record a game of rock, paper and scissors in which each player keeps to one move."""
    with start_run(**options) as run:
        env = run.wrap(make_game("parallel", "classic/rps", max_cycles=3))
        env.reset(seed=options.get("config", {}).get("seed"))
        while env.agents:
            env.step({"player_0": first, "player_1": second})
    return run


def test_each_agent_has_its_own_return_and_their_sum_passes_for_nobodys(obench):
    for seed in (1, 2):
        rounds(ROCK, PAPER, policy="rock", config={"seed": seed})
        rounds(PAPER, ROCK, policy="paper", config={"seed": seed})
    comparison = compare_runs()
    assert {(score.metric, score.arm): score.values for score in comparison.scores} == {
        ("return.player_0", "rock"): [-3, -3],
        ("return.player_0", "paper"): [3, 3],
        ("return.player_1", "rock"): [3, 3],
        ("return.player_1", "paper"): [-3, -3],
        ("summed_return", "rock"): [0, 0],
        ("summed_return", "paper"): [0, 0],
    }
    assert {one.metric: one.value for one in comparison.improvements} == {"return.player_0": 1, "return.player_1": 0}
    normalised = compare_runs(normalize={comparison.scores[0].game: (-3, 3)}, metrics="return.player_0")
    assert [one.value for one in normalised.aggregates if one.statistic == "iqm"] == [0, 1]
    obench("compare", "--all", "--html", "page.html")
    assert Path("page.html").read_text().count("(train)</figcaption>") == 2
    assert "return.player_0, return.player_1" in obench("compare", "--all", "--metric", "return", status=2).err


@pytest.mark.parametrize(("interface", "name"), [("parallel", "mpe/simple_tag"), ("aec", "classic/tictactoe")])
def test_a_score_is_the_mean_of_what_the_loop_saw_in_the_last_games(interface, name):
    with start_run() as run:
        env = run.wrap(make_game(interface, name))
        games = [play(env, seed, chance=seed) for seed in range(5)]
    found = {score.metric: score.mean for score in compare_runs(last=3).scores}
    seen = {f"return.{agent}": sum(game.agents[agent].total for game in games[2:]) / 3 for agent in games[0].agents}
    assert found == pytest.approx(seen | {"summed_return": sum(seen.values())})


class Rigged(BaseParallelWrapper):
    def __init__(self, env, winner):
        super().__init__(env)
        self.winner = winner

    def step(self, actions):
        observations, rewards, *others = super().step(actions)
        return observations, {agent: float(agent == self.winner) for agent in rewards}, *others


def test_a_diff_of_runs_sees_rewards_whose_sum_is_the_same():
    def paid(winner):
        with start_run() as run:
            play(run.wrap(Rigged(make_game("parallel", "classic/rps", max_cycles=3), winner)), seed=0)
        return run

    assert diff_runs(paid("player_0"), paid("player_0")) is None
    found = diff_runs(paid("player_0"), paid("player_1"))
    assert (found.global_step, found.channel, found.moved_first) == (1, "reward", "environment")
    assert diff_runs(rounds(ROCK, ROCK), rounds(ROCK, PAPER)).field == "action.player_1"
