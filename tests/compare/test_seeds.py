"""A training run is one sample, and runs that differ only in seed form an arm."""

import numpy as np
import pytest
from gymnasium.wrappers import ClipReward

from observerbench import InputError, compare_runs, start_run
from tests.support.suites import payout, play, train


def arms(**options):
    return [(arm.label, len(arm.run_ids)) for arm in compare_runs(**options).arms]


def values(**options):
    return [score.values for score in compare_runs(metrics="return", **options).scores]


def notes(comparison, *words):
    return [note for note in comparison.notes if all(word in note for word in words)]


def test_two_algorithms_with_three_seeds_are_two_arms_of_three_samples():
    for seed in range(3):
        for algo, gain in (("dqn", 0), ("ppo", 10)):
            train([-99, gain + seed, gain + seed + 2], seed + gain, config={"algo": algo, "seed": seed + gain})
    comparison = compare_runs(metrics="return", last=2)
    dqn, ppo = comparison.scores
    assert comparison.comparable and arms() == [("algo=dqn", 3), ("algo=ppo", 3)]
    assert (dqn.values, ppo.values, ppo.game) == ([1, 2, 3], [11, 12, 13], "A-v0")
    assert (ppo.difference, ppo.pairs) == (10, 0) and 8 < ppo.difference_low < 9.5 < 10.5 < ppo.difference_high < 12
    assert [(one.arm, one.value) for one in comparison.improvements] == [(ppo.arm, pytest.approx(1))]
    assert notes(comparison, "algo=dqn, algo=ppo have only 3 seeds") and not comparison.aggregates


def test_a_score_is_of_the_last_hundred_episodes_and_from_evaluation_where_there_is_any():
    first = train(range(150), policy="a")
    assert values() == [[np.mean(range(50, 150))]] and values(where="global_step <= 20", last=10) == [[14.5]]
    assert compare_runs(f"{first}-3", f"{first}-4").scores[0].values == [3.5]
    train([1, 2], evaluation=[5, 6, 8], policy="b")
    assert values(last=2) == [[148.5], [7]]
    assert "a on train, b on development" in compare_runs().reasons[0]
    assert values(last=2, where="split = 'train'") == [[148.5], [1.5]]


def test_an_extra_is_averaged_over_the_same_episodes_and_what_is_not_finite_is_counted():
    with start_run() as run:
        env = run.wrap(payout())
        for cost, reward in enumerate([1, 2, np.nan, 4]):
            run.log(cost=cost)
            play(env, [reward])
    comparison = compare_runs(metrics=["cost", "return"], last=3)
    assert [score.values for score in comparison.scores] == [[2], [3]]
    assert notes(comparison, "1 of the runs' last episodes have no finite return")


POOLED = {
    "the environment's seed": lambda algo, seed: {"policy": algo, "seed": seed},
    "no seed at all": lambda algo, seed: {"policy": algo},
    "names": lambda algo, seed: {"name": f"{algo}-seed{seed}"},
    "names that end in the seed": lambda algo, seed: {"name": f"{algo}_{seed}", "seed": seed},
    "labels": lambda algo, seed: {"labels": {"algo": algo, "seed": seed}},
    "nested seeds": lambda algo, seed: {
        "config": {"agent": {"kind": algo}, "env": {"seed": seed, "torch_seed": -seed}}
    },
    "a folder": lambda algo, seed: {"config": {"seed": seed, "dir": f"runs/{algo}/{seed}", "model": "data/1/v2"}},
    "unrelated names": lambda algo, seed: {"config": {"algo": algo, "seed": seed}, "name": f"{'xyz'[seed]}{algo}"},
    "timed folders": lambda algo, seed: {"config": {"algo": algo, "seed": seed, "log_dir": f"12:0{seed + 5}"}},
    "only names differ": lambda algo, seed: {"config": {"lr": 1, "seed": seed}, "name": f"{algo}-{seed}"},
    "a setting like a seed": lambda algo, seed: {"config": {"seed_steps": len(algo), "seed": seed}},
    "the environment": lambda algo, seed: {"settings": {"gravity": len(algo), "seed": seed}, "seed": seed},
}


@pytest.mark.parametrize("way", POOLED)
def test_runs_that_differ_only_in_seed_form_one_arm_however_they_say_so(way):
    for seed in range(3):
        for algo in ("ppo2", "dqn"):
            train([len(algo)], **POOLED[way](algo, seed))
    assert values() == [[4, 4, 4], [3, 3, 3]]


def test_an_arm_is_called_by_its_runs_name_without_seed_and_task():
    for game, seed in [("Hopper-v5", 1), ("Hopper-v5", 2), ("Ant-v5", 1)]:
        train(seed=seed, game=game, name=f"ppo_{game[:-3].lower()}_s{seed}_wide", config={"env": {"id": game}})
    assert arms() == [("ppo_wide", 3)]


def test_a_setting_that_names_one_game_in_all_runs_does_not_part_them():
    for game in ("Hopper-v5", "Ant-v5"):
        train(game=game, config={"pretrained_on": "Hopper", "env_id": game})
    assert arms() == [("external", 2)]


def test_the_filter_may_use_any_view():
    train([1, 2, 6])
    assert values(where="episode_id in (select episode_id from steps where reward > 1)") == [[4]]


def test_names_that_differ_in_their_times_get_no_note_and_other_names_do():
    for seed in (1, 2):
        train(seed=seed, name=f"A-v0__ppo__{seed}__17000{seed * 77}", config={"algo": "ppo", "seed": seed})
    assert arms() == [("external", 2)] and not notes(compare_runs(), "it pools")
    train(seed=3, name="ablation", config={"algo": "ppo", "seed": 3})
    assert notes(compare_runs(), "it pools", "in name")


def test_the_agents_return_is_shown_only_where_it_differs(obench):
    train([1, 2])
    assert "agent_return" not in obench("compare").out and "agent_return" in compare_runs().table("csv")
    with start_run() as run:
        play(run.wrap(ClipReward(payout(), 0, 1)), [5])
    assert "agent_return" in obench("compare").out


def test_a_seed_that_was_run_twice_is_not_counted_twice():
    first, other, again = (train(seed=seed, policy="ppo") for seed in (0, 1, 0))
    assert [arm.run_ids for arm in compare_runs().arms] == [[first, other], [again]]
    assert notes(compare_runs(group="policy"), "share a seed", first, again)


def test_group_pools_by_a_key_and_says_what_else_differs(obench):
    for seed, (algo, rate) in enumerate([("ppo", 1), ("dqn", 1), ("ppo", 2)]):
        train(seed=seed, config={"agent": {"algo": algo}, "lr": rate}, labels={"team": "x"} if seed else None)
    assert notes(compare_runs(), "give --group")
    assert arms(group="config.agent.algo") == [("ppo", 2), ("dqn", 1)]
    assert notes(compare_runs(group="config.agent.algo"), "ppo: it pools", "lr")
    assert arms(group=["config.lr", "labels.team"]) == [("lr=1 no team", 1), ("lr=1 x", 1), ("lr=2 x", 1)]
    assert len(arms(group="run")) == 3
    assert [arm["label"] for arm in obench("compare", "--group", "config.lr", "--json").json()["arms"]] == [
        "lr=1",
        "lr=2",
    ]
    assert "Did you mean 'config.agent.algo'" in obench("compare", "--group", "agent.algo", status=2).err


def test_a_group_of_different_environments_is_not_comparable():
    for seed in (1, 2):
        train(seed=seed, settings={"gravity": seed})
    assert "pools runs of different settings: arguments" in compare_runs(group="policy").reasons[0]


def test_short_crashed_and_empty_runs_are_named():
    train([1] * 10, 0, policy="ppo")
    short, crashed = train([2] * 5, 1, policy="ppo"), train([3] * 10, 2, policy="ppo", crash=True)
    replaced, _ = train([9], 3, policy="ppo", crash=True), train([4] * 10, 3, policy="ppo")
    empty = train([], policy="ppo", crash=True)
    comparison = compare_runs(metrics="return", last=6)
    assert comparison.scores[0].values == [1, 2, 3, 4]
    assert (comparison.arms[0].finished, comparison.arms[0].unfinished) == (3, 1)
    assert notes(comparison, "short", f"{short} with 5 of 10 steps") and notes(comparison, "fewer than 6", short)
    assert notes(comparison, "status error", crashed) and notes(comparison, "got further", replaced)
    assert notes(comparison, "no episode", empty) and notes(comparison, "first half of training")


@pytest.mark.parametrize("last", [0, -1, 1.5, None, True])
def test_last_must_be_a_count(last):
    with pytest.raises(InputError, match="last must be"):
        compare_runs(last=last)


def test_an_environment_that_is_set_up_differently_is_left_out_and_named(obench):
    for seed, evaluations in enumerate([2, 4]):
        with start_run(config={"seed": seed}) as run:
            copies = [run.wrap(ClipReward(payout(), -9, 9)) for _ in range(2)]
            play(copies[0], [1, 1, 1], seed)
            play(copies[1], [3, 3, 3])
            play(run.wrap(payout()), [50] * evaluations)
            run.log_metrics({"eval/return": 50})
    comparison = compare_runs()
    assert values() == values(where="global_step > 0") == [[2, 2]] and values(where="env_group = 2") == [[50, 50]]
    assert notes(comparison, "leave out env_group 2", '--where "env_group = 2"') and not notes(comparison, "short")
    assert not notes(compare_runs(where="env_group = 2"), "short")
    assert [(row["mean_reward"], row["groups_left_out"]) for row in obench("ls", "--json").json()] == [(2, [2])] * 2
    assert "env_group = 2" in obench("ls").err and "train, env_group 2" in run._repr_html_()
    with pytest.raises(InputError, match="'eval/return' is a scalar"):
        compare_runs(metrics="eval/return")
