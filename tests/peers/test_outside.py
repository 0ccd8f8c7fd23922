"""Vector environments whose copies cannot be reached, recorded from the outside and held against the loop."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import supersuit
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from observerbench import InputError, TransitionDataset, start_run, verify_episodes
from observerbench.schemas.errors import ObenchWarning
from tests.support.loops import Kept, assert_same_episodes, sb3_loop, stored_by_agent
from tests.support.multi_agent import make_game
from tests.support.vectors import COPIES, GIVEN, SEEN, Walks


class WalksInOneCall(Walks):
    def step(self, actions):
        self.actions = actions
        return super().step_wait()

    def step_async(self, actions):
        raise NotImplementedError


class TensorWalks(gymnasium.Env):
    """The same as GPU simulators have it: one `Env` steps every copy, in tensors, and gives no last observation."""

    num_envs, single_observation_space, single_action_space = COPIES, spaces.Dict(policy=SEEN), GIVEN
    observation_space = action_space = spaces.Box(-1, 1, (COPIES, 1))

    def __init__(self, mode=AutoresetMode.SAME_STEP):
        self.metadata, self._walks = {"autoreset_mode": mode}, Walks(gives_last=False)

    def reset(self, *, seed=None, options=None):
        return {"policy": torch.from_numpy(self._walks.reset())}, {}

    def step(self, actions):
        places, rewards, dones, infos = self._walks.step(actions.numpy())
        cut = np.array([info["TimeLimit.truncated"] for info in infos])
        shown, *outcomes = map(torch.from_numpy, (places, rewards, dones & ~cut, cut))
        return {"policy": shown}, *outcomes, {"ages": torch.from_numpy(self._walks.ages.copy())}


def of_copy(run, copy):
    return run.store.episodes(run.run_id, where=f"env_index = {copy}")


def assert_holds(run, kept):
    for copy in range(kept.copies):
        assert_same_episodes([part for one in of_copy(run, copy) for part in stored_by_agent(one)], kept.of(copy))
    assert run.store.sql("select distinct reward_source from episodes")[0].to_pylist() == ["wrapped"]
    results = verify_episodes(run.episodes)
    assert all(one.outcome == "cannot_verify" and "from the outside" in one.detail for one in results)


@pytest.mark.parametrize("make", [Walks, WalksInOneCall, lambda: VecNormalize(VecMonitor(Walks()))])
def test_a_users_own_vecenv_is_recorded_as_the_loop_saw_it(make):
    with start_run() as run:
        kept = sb3_loop(run.wrap(make()), 40, run.log)
    np.testing.assert_equal(kept.returned, sb3_loop(make(), 40).returned)
    assert_holds(run, kept)
    assert all(one.total_reward == len(one) for one in run.episodes)
    assert run.episodes[0].infos()["age"].tolist() == list(range(1, len(run.episodes[0]) + 1))


@pytest.mark.parametrize("wrapper", [lambda envs: envs, partial(gymnasium.wrappers.TransformReward, func=torch.neg)])
def test_tensors_are_recorded_and_a_last_observation_that_is_not_given_is_missing(wrapper):
    actions = torch.rand((30, COPIES, 1), generator=torch.Generator().manual_seed(0)) * 2 - 1
    with start_run() as run:
        envs = run.wrap(wrapper(TensorWalks()))
        shown = [envs.reset()[0]["policy"]]
        results = [envs.step(given) for given in actions]
    shown = torch.stack(shown + [result[0]["policy"] for result in results]).numpy()
    rewards, terminated, truncated = (torch.stack([one[part] for one in results]).numpy() for part in (1, 2, 3))
    for copy in range(COPIES):
        arrays = [one.arrays("agent") for one in of_copy(run, copy)]
        for key, expected in (("actions", actions), ("rewards", rewards), ("terminations", terminated)):
            np.testing.assert_array_equal(np.concatenate([one[key] for one in arrays]), expected[:, copy])
        stored = np.concatenate([one["observations"]["policy"] for one in arrays])
        np.testing.assert_array_equal(stored[:30], shown[:30, copy])
    missing = run.store.sql("select count(*) from episodes where final_observation_missing")[0][0].as_py()
    assert missing == (terminated | truncated).sum() and truncated.any()
    with pytest.warns(ObenchWarning, match="its last step is left out"):
        assert len(TransitionDataset(run.episodes)) == 30 * COPIES - truncated.sum()


def rows_of_agents(base_class=None, processes=0):
    rows = supersuit.pettingzoo_env_to_vec_env_v1(make_game("parallel", "mpe/simple_spread", max_cycles=6))
    return rows if base_class is None else supersuit.concat_vec_envs_v1(rows, 2, processes, base_class)


@pytest.mark.parametrize("form", [(None, 0), ("gymnasium", 0), ("gymnasium", 2)], ids=str)
def test_supersuits_forms_have_a_copy_for_each_agent(form):
    with start_run() as run, closing(run.wrap(rows_of_agents(*form))) as envs:
        kept, chance = Kept(envs.num_envs), np.random.default_rng(0)
        for copy, observation in enumerate(envs.reset(seed=0)[0]):
            kept.begin(copy, observation)
        for tick in range(15):
            run.log(value=[tick] * envs.num_envs)
            observations, rewards, *ends, infos = envs.step(actions := chance.integers(5, size=envs.num_envs))
            for copy, info in enumerate(infos):
                last = info.get("terminal_observation", observations[copy])
                kept.add(copy, actions[copy], last, rewards[copy], [flags[copy] for flags in ends], tick)
                if "terminal_observation" in info:
                    kept.begin(copy, observations[copy])
    assert_holds(run, kept)
    assert {one.game for one in run.episodes} == {"simple_spread_v4"}


def test_sb3_trains_on_supersuits_form_and_its_returns_are_recorded():
    with start_run() as run:
        envs = run.wrap(VecMonitor(rows_of_agents("stable_baselines3")))
        model = PPO("MlpPolicy", envs, n_steps=16, batch_size=32, n_epochs=1).learn(96)
    finished = [one for one in run.episodes if one.finished]
    assert {one.end_reason for one in finished} == {"truncated"} and len(finished) == 12
    returns = sorted(info["r"] for info in model.ep_info_buffer)
    assert sorted(one.total_reward for one in finished) == pytest.approx(returns, rel=1e-5)
    buffer = model.rollout_buffer.observations.reshape(6, 16, -1)  # training has put the copies first
    for copy in range(6):
        stored = np.concatenate([one.arrays("agent")["observations"][:-1] for one in of_copy(run, copy)])
        np.testing.assert_array_equal(stored, buffer[copy])


class NoSpaces(gymnasium.vector.VectorEnv):
    num_envs = 2


class Undeclared(NoSpaces):
    single_observation_space, single_action_space, metadata = SEEN, GIVEN, {}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (NoSpaces, "Set its single_observation_space .* run.log_rollout"),
        (partial(TensorWalks, None), "metadata = .'autoreset_mode': MODE.* run.log_rollout"),
        (Undeclared, "metadata = .'autoreset_mode': MODE.* run.log_rollout"),
        (object, "takes a Gymnasium Env .* found object. .* run.log_rollout"),
    ],
)
def test_what_cannot_be_recorded_is_refused_by_wrap_with_what_would_work(make, message):
    with start_run() as run, pytest.raises(InputError, match=message):
        run.wrap(make())


def test_a_result_of_another_form_stops_the_recording_and_not_the_loop():
    class Odd(TensorWalks):
        def step(self, actions):
            return super().step(actions)[:4]

    with start_run() as run:
        envs = run.wrap(Odd())
        envs.reset()
        with pytest.warns(ObenchWarning, match="follows neither"):
            assert len(envs.step(torch.zeros((COPIES, 1)))) == 4
        envs.step(torch.zeros((COPIES, 1)))
    assert run.episodes == []
