"""`Episode.branch` in environments that store their values, and what all branches share."""

import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from observerbench import (
    CannotVerifyError,
    Decision,
    InputError,
    RecordEpisodes,
    compare_runs,
    export_episodes,
    import_dataset,
    open_store,
    remove_runs,
    start_run,
    sync_store,
    verify_episodes,
)
from tests.support.branches import assert_as_bare, exported, repeated, scripted
from tests.support.loops import gymnasium_loop, single_loop
from tests.support.stacks import Randomised, Repeat, cleanrl_continuous
from tests.support.stores import alter, cartpole_run, copy_store


def recorded(env, steps=40, **options):
    with start_run() as run:
        single_loop(run.wrap(env, **options), steps)
    return run.episodes


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=15)


def slippery():
    return gymnasium.make("FrozenLake-v1", desc=["SFFFFFFF"] + ["FFFFFFFF"] * 7, max_episode_steps=30)


def visits(run):
    return [episode.arrays()["observations"].tolist() for episode in run.episodes]


VECTORS = {
    "copies": lambda: gymnasium.vector.SyncVectorEnv([pendulum] * 2),
    "wrapped copies": lambda: gymnasium.vector.SyncVectorEnv([lambda: wrappers.NormalizeObservation(pendulum())] * 2),
    "stochastic": lambda: gymnasium.vector.SyncVectorEnv([slippery]),
    "sticky": lambda: gymnasium.vector.SyncVectorEnv([lambda: wrappers.StickyAction(slippery(), 0.5)]),
    "whole": lambda: gymnasium.make_vec("CartPole-v1", 2),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "observations"),
    [*((name, "agent") for name in VECTORS), ("wrapped copies", "env"), ("stochastic", "env"), ("whole", "env")],
)
def test_the_recorded_actions_give_the_rest_of_the_parent(name, observations):
    with start_run() as run:
        gymnasium_loop(run.wrap(VECTORS[name]()), 70)
    parent = [episode for episode in run.episodes if episode.finished][-1]
    for step in (0, 5):
        child = repeated(parent, step, observations)
        assert child.total_reward == pytest.approx(sum(parent.arrays("env")["rewards"][step:]))
    np.testing.assert_array_equal(child.frame(2), parent.frame(7))
    assert parent in exported([child])


def test_other_actions_give_what_a_bare_environment_does():
    parent, bare = recorded(pendulum())[0], pendulum()
    bare.reset(seed=0)
    for action in parent.arrays()["actions"][:4]:
        bare.step(action)
    actions = list(np.linspace(-2, 2, 20, dtype=np.float32)[:, None])
    policy = scripted(actions)
    (child,) = parent.branch(4, policy).episodes
    assert_as_bare(child, bare, actions)
    assert (len(child), child.end_reason) == (11, "truncated")
    np.testing.assert_array_equal(policy.seen, child.arrays()["observations"][:-1])


class OwnLimit(wrappers.TimeLimit):
    """A limit of a trainer's own, such as rl-zoo3 puts in the place of Gymnasium's."""


def endless():
    return gymnasium.make("Pendulum-v1", max_episode_steps=-1)


@pytest.mark.parametrize(
    ("make", "own_steps"),
    [
        (lambda: OwnLimit(endless(), 12), 12),
        (lambda: Repeat(OwnLimit(endless(), 12)), 12),
        (lambda: wrappers.TimeLimit(wrappers.ClipAction(endless()), 12), 12),
        (lambda: wrappers.TimeLimit(wrappers.ClipAction(pendulum()), 12), 12),
        (lambda: wrappers.TimeLimit(Repeat(endless()), 4), 12),
        (lambda: OwnLimit(wrappers.ClipAction(pendulum()), 100), 15),
    ],
    ids=["a subclass", "under repeats", "outermost", "the tighter of two", "over repeats", "the looser of two"],
)
def test_the_environments_view_keeps_a_time_limit_wherever_that_stood(make, own_steps):
    (parent,) = recorded(make(), steps=3)
    push = np.ones(1, np.float32)
    (child,) = parent.branch(2, lambda observation: push, max_steps=50, observations="env").episodes
    (grandchild,) = child.branch(3, lambda observation: -push, max_steps=50, observations="env").episodes
    assert [(len(one), one.end_reason) for one in (child, grandchild)] == [
        (own_steps - 2, "truncated"),
        (own_steps - 5, "truncated"),
    ]
    assert all(verify_episodes([child, grandchild]))
    with parent.env_at(2, observations="env") as env:
        assert [env.step(push)[3] for _ in range(2, own_steps)] == [False] * (own_steps - 3) + [True]


def test_children_name_their_parent_and_keep_its_split(obench):
    parent = recorded(slippery(), split="development")[0]
    run = parent.branch(3, lambda observation: 1, samples=2, max_steps=4)
    columns = "task, policy, game, split, steps, end_reason, parent_episode_id, parent_step, global_step, labels"
    assert run.store.sql(f"select {columns} from episodes where run_id = '{run.run_id}'").to_pylist() == [
        {
            "task": "branch",
            "policy": "<lambda>",
            "game": "FrozenLake-v1",
            "split": "development",
            "steps": 4,
            "end_reason": "step_limit",
            "parent_episode_id": parent.episode_id,
            "parent_step": 3,
            "global_step": None,
            "labels": f'{{"sample":{sample}}}',
        }
        for sample in range(2)
    ]
    obench("replay", "--all", "--verify", "--workers", "2")


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: wrappers.StickyAction(env, 0.5)], ids=["bare", "sticky"])
def test_later_samples_draw_afresh_and_alike_for_every_policy(wrap):
    parent = recorded(wrap(slippery()))[0]

    def changes_its_mind(observation):
        changes_its_mind.steps += 1
        return 1 if (changes_its_mind.steps - 1) % 12 < 10 else 3

    changes_its_mind.steps = 0
    steady, fickle = (parent.branch(2, policy, 4, 12) for policy in (lambda observation: 1, changes_its_mind))
    assert len({tuple(path) for path in visits(steady)}) == 4
    assert [path[:11] for path in visits(steady)] == [path[:11] for path in visits(fickle)]
    assert visits(steady) != visits(fickle)
    assert all(result.ok for result in verify_episodes(steady.episodes + fickle.episodes))


def test_compare_pairs_every_sample_of_two_policies_at_one_root():
    parent = recorded(pendulum())[0]
    still, pushing = (
        parent.branch(2, policy, samples=3) for policy in (lambda seen: np.zeros(1), lambda seen: seen[:1])
    )
    score = compare_runs(still.run_id, pushing.run_id).scores[1]
    gain = pushing.episodes[0].total_reward - still.episodes[0].total_reward
    assert (score.pairs, score.difference) == (3, pytest.approx(gain))
    elsewhere = parent.branch(3, lambda seen: seen[:1], samples=3)
    assert not compare_runs(still.run_id, elsewhere.run_id).scores[1].pairs


class OwnGenerators(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (3,), np.float64), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.generators = self.new, self.old, self.pythons = (
            np.random.default_rng(seed),
            np.random.RandomState(seed),
            random.Random(seed),
        )
        return np.zeros(3), {}

    def step(self, action):
        return np.array([generator.random() for generator in self.generators]), 0.0, False, False, {}


def test_an_environments_own_generators_draw_afresh_too():
    (parent,) = recorded(OwnGenerators(), 4)
    with pytest.raises(CannotVerifyError, match="make_env"):
        parent.branch(2, lambda observation: 0)
    assert len(open_store().sql("from runs")) == 1
    run = parent.branch(2, lambda observation: 0, samples=3, max_steps=1, make_env=OwnGenerators)
    draws = np.array(visits(run))[:, 1]
    np.testing.assert_array_equal(draws[0], parent.arrays()["observations"][3])
    assert len(np.unique(draws[1:])) == 6 and not np.isin(draws[1:], draws[0]).any()
    assert run.episodes[2].verify().outcome == "cannot_verify"
    exported(run.episodes, make_env=OwnGenerators)


def own_stack():
    return Repeat(Randomised(cleanrl_continuous(gymnasium.make("Pendulum-v1", max_episode_steps=30))))


def test_a_branch_under_the_users_wrappers_verifies_and_draws_without_them():
    parent = recorded(own_stack(), 16)[0]
    with pytest.raises(CannotVerifyError, match='observations="env"'):
        parent.branch(3, lambda observation: np.zeros(1))
    child = repeated(parent, 3, make_env=own_stack)
    assert child.verify().ok
    np.testing.assert_array_equal(child.frame(1), parent.frame(4))
    own = parent.arrays("env")
    beneath = repeated(parent, 7, "env")
    assert open_store().sql(
        f"select parent_step from episodes where episode_id = '{beneath.episode_id}'"
    ).to_pylist() == [{"parent_step": own["steps"][7]}]


def test_a_branch_has_the_rewards_by_default_that_its_parent_has():
    def make():
        return wrappers.NormalizeReward(pendulum())

    with RecordEpisodes(make()) as env:
        single_loop(env, 15)
    parents = open_store().episodes()[0], recorded(make())[0]
    rewards = [parent.arrays()["rewards"][3:].tolist() for parent in parents]
    assert [repeated(parent, 3).arrays()["rewards"].tolist() for parent in parents] == rewards != rewards[::-1]


def test_a_branch_of_a_branch_restores_through_both():
    parent = recorded(wrappers.NormalizeObservation(slippery()))[0]
    child = parent.branch(2, lambda observation: 2, samples=2, max_steps=9).episodes[1]
    grandchild = repeated(child, 4)
    with grandchild.env_at(2) as env:
        np.testing.assert_array_equal(env.current_observation, child.arrays()["observations"][6])
    assert set(exported([grandchild])) == {parent, child, grandchild}


class Remembers(gymnasium.Env):
    """Counts its resets in an object that is not plain, so an episode replays only after those before it."""

    observation_space, action_space = gymnasium.spaces.Discrete(1000), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.resets = set()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets.add(len(self.resets))
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 10 * len(self.resets) + int(action), 0.0, self.steps == 4, False, {}


def test_an_export_takes_the_history_of_a_parent_that_needs_it_and_of_no_other():
    episodes = recorded(Remembers(), 16)
    child = repeated(episodes[2], 1, make_env=Remembers)
    assert set(exported([child], make_env=Remembers)) == {*episodes[:3], child}
    parent = recorded(pendulum())[1]
    child = repeated(parent, 1)
    assert set(exported([child], "alone")) == {parent, child}
    assert export_episodes([child], "flat", format="parquet").episodes == 1


def test_an_altered_branch_diverges_and_one_of_an_altered_parent_cannot_be_verified(store, tmp_path):
    cartpole_run(episodes=1)
    (parent,) = open_store().episodes()
    child = repeated(parent, 3)
    for name, episode, outcome in (("a", child, "diverged"), ("b", parent, "cannot_verify")):
        copy_store(store, tmp_path / name)
        alter(tmp_path / name, "env_steps", lambda row: row.update(reward=0.0), step=1, episode_id=episode.episode_id)
        assert open_store(name).episode(child.episode_id).verify().outcome == outcome


def test_a_parent_is_not_removed_from_under_its_branches(store):
    parent = recorded(pendulum())[0]
    child = repeated(parent, 3)
    with pytest.raises(InputError, match=f"Name them too: {child.run_id}"):
        remove_runs(parent.run_id)
    Path(store, "runs", parent.run_id).rename("away")
    result = open_store().episode(child.episode_id).verify()
    assert result.outcome == "cannot_verify" and f"{parent.episode_id}, which is not here" in result.detail
    Path("away").rename(Path(store, "runs", parent.run_id))
    assert len(remove_runs(parent.run_id, child.run_id)) == 2


def test_a_branch_verifies_in_a_synced_copy_and_after_an_import():
    child = repeated(recorded(slippery())[0], 3)
    sync_store(url := Path("bucket").absolute().as_uri())
    with pytest.warns(match="Nothing was saved"):
        assert open_store(url).episode(child.episode_id).verify().ok
    assert "1 more than the chosen episodes" in export_episodes([child], "branch.zip").notes[0]
    import_dataset("branch.zip", store="elsewhere")
    assert open_store("elsewhere").episode(child.episode_id).verify().ok


def test_a_logged_rollout_has_no_environment_to_branch_in():
    zeros, no = np.zeros((3, 1)), np.zeros((3, 1), bool)
    with start_run() as run:
        arrays = dict.fromkeys(("observations", "actions", "rewards", "next_observations"), zeros)
        run.log_rollout(**arrays, terminations=no, truncations=no, env_id="Nothing")
    with pytest.raises(CannotVerifyError, match="cannot be played again"):
        run.episodes[0].branch(1, np.zeros_like)


class Thinker:
    name, config = "thinker", {"depth": 3}

    def __init__(self):
        self.seeds = []

    def reset(self, seed):
        self.seeds.append(seed)

    def act(self, observation):
        return Decision(np.ones(1), extras={"value": 0.5})


def test_a_policy_is_reset_for_each_sample_and_its_extras_are_kept():
    parent, one, other = recorded(pendulum())[0], Thinker(), Thinker()
    run = parent.branch(1, one, samples=3, max_steps=2)
    parent.branch(1, other, samples=3, max_steps=2)
    assert one.seeds == other.seeds and len(set(one.seeds)) == 3
    assert [episode.extras()["value"].tolist() for episode in run.episodes] == [[0.5, 0.5]] * 3
    assert run.store.sql(
        "select distinct policy, config.depth::int as depth from runs where task = 'branch'"
    ).to_pylist() == [{"policy": "thinker", "depth": 3}]


@pytest.mark.parametrize("steps", [0, 2])
def test_a_policy_that_fails_leaves_its_steps_and_its_error(steps):
    parent = recorded(pendulum())[0]
    with pytest.raises(StopIteration) as caught:
        parent.branch(1, scripted([np.zeros(1)] * steps), samples=2)
    (child,) = open_store().episodes(where="task = 'branch'")
    assert (len(child), child.end_reason) == (steps, "error") and child.run_id in caught.value.__notes__[0]
    assert open_store().sql("select status from runs where task = 'branch'")[0].to_pylist() == ["error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": 16}, "no step 16"),
        ({"step": 15}, "is over at step 15"),
        ({"step": 1.0}, "no step 1.0"),
        ({"step": -1, "observations": "env"}, "no step -1"),
        ({"samples": 0}, "samples must be"),
        ({"max_steps": True}, "max_steps must be"),
        ({"observations": "rgb"}, "Unknown observations"),
        ({"policy": "random"}, "function of the observation"),
        ({"policy": Thinker}, "A policy is an object"),
        ({"make_env": 3}, "make_env must be"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(arguments, message):
    parent = recorded(pendulum(), 15)[0]
    with pytest.raises(InputError, match=message):
        parent.branch(**{"step": 1, "policy": np.zeros_like} | arguments)
    assert len(open_store().sql("from runs")) == 1


@pytest.mark.parametrize(
    ("make", "answer", "message"),
    [
        (pendulum, (np.zeros(1), None), r"shape \(1,\)"),
        (pendulum, np.zeros(2), r"shape \(1,\)"),
        (slippery, 4, "from 0 to 3"),
        (slippery, Decision(1, hold=2), "Leave out the hold"),
    ],
)
def test_a_bad_answer_names_the_policy_and_the_step(make, answer, message):
    with pytest.raises(InputError, match=f"'<lambda>' gave a bad answer at step 0 .* {message}"):
        recorded(make(), 3)[0].branch(1, lambda observation: answer)


def test_an_archive_takes_no_branches():
    export_episodes(recorded(pendulum(), 3), "sealed")
    with pytest.raises(InputError, match="read-only"):
        open_store("sealed").episodes()[0].branch(1, np.zeros_like)


def test_the_command_takes_a_function_a_class_or_a_maker(obench):
    Path("agents_of_mine.py").write_text(
        "def left(observation): return 0\n"
        "def load(): return left\n"
        "class Right:\n    name = 'right'\n    def act(self, observation): return 1\n"
    )
    with RecordEpisodes(gymnasium.make("CartPole-v1")) as env:
        single_loop(env, 5)
    for name, action in (("left", 0), ("load", 0), ("Right", 1)):
        command = "branch", env.run_id, "--step", "2", "--policy", f"agents_of_mine:{name}"
        rows = obench(*command, "--samples", "2", "--max-steps", "3", "--json").json()["episodes"]
        children = open_store().episodes(*(row["episode_id"] for row in rows))
        assert [child.arrays()["actions"].tolist() for child in children] == [[action] * 3] * 2
    for wrong in (command[:4], (*command, "--horizon", "3"), (*command, "--samples", "0"), ("branch", *command[2:])):
        assert "Traceback" not in obench(*wrong, status=2).err


def test_a_minari_export_says_why_a_branch_has_no_env_spec():
    (child,) = recorded(pendulum(), 15)[0].branch(3, lambda observation: np.zeros(1, np.float32)).episodes
    (note,) = export_episodes([child], "minari", format="minari", dataset_id="tests/branch-v0").notes
    assert "no env_spec, because it has branches" in note
