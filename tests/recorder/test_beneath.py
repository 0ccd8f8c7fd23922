"""A recording has the environment's own view beneath any wrappers, and each of its episodes stands alone."""

import copy
import tempfile
from contextlib import nullcontext
from functools import partial

import duckdb
import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from observerbench import CannotVerifyError, RecordEpisodes, export_episodes, open_store, start_run, verify_episodes
from tests.support.comparing import differences
from tests.support.environments import Counter
from tests.support.loops import gymnasium_loop, single_loop, without_clock
from tests.support.stacks import (
    Hasty,
    Idle,
    InPlace,
    Ledger,
    Randomised,
    Repeat,
    Windy,
    check_beneath,
    cleanrl_continuous,
    ledgers_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*WARN")

pendulum = partial(gymnasium.make, "Pendulum-v1", max_episode_steps=12)
WAYS = {
    "one": (lambda make: make(), single_loop),
    "sync": (lambda make: SyncVectorEnv([make] * 2), gymnasium_loop),
    "same step": (lambda make: SyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.SAME_STEP), gymnasium_loop),
    "async": (lambda make: AsyncVectorEnv([make] * 2), gymnasium_loop),
}


def outcomes(run, **options):
    """Return the outcomes of each episode by itself, which must be those of all together."""
    alone = [episode.verify(**options).outcome for episode in run.episodes]
    assert alone == [result.outcome for result in verify_episodes(run.episodes, **options)]
    return set(alone)


@pytest.mark.slow
@pytest.mark.parametrize("stack", [cleanrl_continuous, Repeat, Idle, Randomised, Windy, InPlace, Hasty])
@pytest.mark.parametrize("way", WAYS)
def test_each_stack_in_each_way(way, stack):
    together, loop = WAYS[way]
    check_beneath(together, pendulum, stack, loop, 40)


@pytest.mark.slow
def test_spawned_workers_are_heard_too():
    check_beneath(lambda make: AsyncVectorEnv([make], context="spawn"), pendulum, Repeat, gymnasium_loop, 20)


def test_sql_has_both_views_and_stores_only_what_differs(store, obench):
    def make():
        return wrappers.TransformObservation(Ledger(pendulum()), lambda seen: 2 * seen, None)

    with start_run() as run:
        single_loop(env := run.wrap(make()), 12)
    ((kept,),) = ledgers_of(env)
    rows = obench.rows("select * from steps order by step")
    assert [row["env_observation_vector"] for row in rows] == np.array(kept["observations"][:-1]).tolist()
    assert [row["observation_vector"] for row in rows] == (2 * np.array(kept["observations"][:-1])).tolist()
    assert [row["env_action_vector"] for row in rows] == [row["action_vector"] for row in rows]
    counted = f"select count(env_action_value), count(env_action) from '{store}/runs/*/*/env_steps.parquet'"
    assert duckdb.sql(counted).fetchall() == [(0, 0)]


class Screen(Counter):
    observation_space = gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8)

    def reset(self, **arguments):
        super().reset(**arguments)
        return self._screen(), {}

    def step(self, action):
        _, *rest = super().step(action)
        return self._screen(), *rest

    def _screen(self):
        return self.np_random.integers(256, size=(64, 64, 3), dtype=np.uint8)


class Reusing(Counter):
    """Returns the same array every time."""

    observation_space = gymnasium.spaces.Box(0, 99, (1,))

    def __init__(self):
        super().__init__()
        self.shown = np.zeros(1, np.float32)

    def reset(self, **arguments):
        self.shown[0], info = super().reset(**arguments)
        return self.shown, info

    def step(self, action):
        self.shown[0], *rest = super().step(action)
        return self.shown, *rest


class Staged(Counter):
    """Has a curriculum, part of which is in an object, and counts its episodes."""

    def __init__(self):
        super().__init__()
        self.level, self.goal, self.api_key, self.episodes = 1, type("Goal", (), {"bonus": 0})(), None, 0

    def set_level(self, level):
        self.level = level

    def set_bonus(self, bonus):
        self.goal.bonus = bonus

    def reset(self, **arguments):
        self.episodes += 1
        return super().reset(**arguments)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation * self.level + self.episodes, reward + self.goal.bonus, *rest


for kind in (Screen, Reusing, Staged):
    gymnasium.register(f"tests/{kind.__name__}-v0", kind, disable_env_checker=True)


def test_a_large_observation_is_kept_as_a_digest_and_read_by_replay(store):
    def shrink(env):
        return wrappers.TransformObservation(env, lambda seen: seen[0, 0], gymnasium.spaces.Box(0, 255, (3,), np.uint8))

    check_beneath(WAYS["async"][0], partial(gymnasium.make, "tests/Screen-v0"), shrink, gymnasium_loop, 25)
    assert sum(path.stat().st_size for path in store.rglob("*.parquet")) < 8 * 64 * 64 * 3


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_reused_array_keeps_its_last_observation_under_same_step_autoreset(kind):
    with start_run() as run:
        make = partial(gymnasium.make, "tests/Reusing-v0")
        gymnasium_loop(run.wrap(kind([make], autoreset_mode=AutoresetMode.SAME_STEP)), 12)
    assert run.episodes[0].arrays()["observations"].ravel().tolist() == list(range(11))
    assert outcomes(run) == {"match"}


def curriculum(kind, env_id, change):
    with start_run() as run:
        envs = run.wrap(kind([partial(gymnasium.make, env_id, max_episode_steps=6)] * 2))
        envs.reset(seed=0)
        for step in range(25):
            if step in (3, 6, 16):
                change(envs, step)
            envs.step(np.ones(envs.action_space.shape, envs.action_space.dtype))
        envs.close()
    return run


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize(
    ("env_id", "change"),
    [
        ("Pendulum-v1", lambda envs, step: envs.set_attr("g", [float(step), 10.0])),
        ("Pendulum-v1", lambda envs, step: envs.set_attr("g", 5.0 if step == 3 else 10.0)),
        ("tests/Staged-v0", lambda envs, step: envs.call("set_level", step)),
    ],
    ids=["set", "set back", "called"],
)
def test_a_curriculum_replays_from_its_step_and_each_episode_alone(env_id, change, kind):
    run = curriculum(kind, env_id, change)
    assert outcomes(run) == {"match"}
    assert "in order" not in (run.episodes[-1].verify().detail or "")
    for episode in run.episodes[:4]:
        arrays = episode.arrays()
        observation = episode.env_at(3).step(arrays["actions"][3])[0]
        np.testing.assert_array_equal(observation, arrays["observations"][4])


@pytest.mark.parametrize(
    ("env_id", "change"),
    [
        ("Pendulum-v1", lambda envs, step: setattr(envs.envs[1].unwrapped, "l", step / 2)),
        ("Pendulum-v1", lambda envs, step: setattr(envs.envs[0].unwrapped, "state", np.array([1.0, step / 9]))),
        ("FrozenLake-v1", lambda envs, step: envs.envs[0].np_random.random(step)),
    ],
    ids=["setting", "state", "generator"],
)
def test_what_a_trainer_does_to_a_copy_directly_replays(env_id, change):
    assert outcomes(curriculum(SyncVectorEnv, env_id, change)) == {"match"}


def plan_ahead(env):
    saved = env.unwrapped.state
    env.unwrapped.step(np.ones(1, np.float32))
    env.unwrapped.state = saved / 2


@pytest.mark.parametrize(
    ("change", "steps"),
    [
        (lambda env: setattr(env.unwrapped, "l", env.unwrapped.l / 2), (0, 5, 6, 17)),
        (lambda env: env.set_wrapper_attr("g", 2.0), (7,)),
        (lambda env: env.get_wrapper_attr("state").fill(0.5), (3, 20)),
        (lambda env: env.unwrapped.state.fill(0.5), (0, 12)),
        (plan_ahead, (4, 16)),
    ],
    ids=["assigned", "set", "written after it was asked for", "written just after a reset", "stepped by a planner"],
)
def test_a_change_amid_the_quiet_steps_of_a_lone_environment_replays(change, steps):
    with start_run() as run:
        env = run.wrap(pendulum())
        for step in range(36):
            if step % 12 == 0:
                env.reset(seed=step)
            if step in steps:
                change(env)
            env.step(np.ones(1, np.float32))
    assert outcomes(run) == {"match"}
    changes = duckdb.sql(f"select count(env_change) from '{run.store.path}/runs/*/*/env_steps.parquet'").fetchall()
    assert changes == [(len(steps),)]


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_call_whose_effect_is_not_plain_is_named(kind):
    run = curriculum(kind, "tests/Staged-v0", lambda envs, step: envs.call("set_bonus", step))
    assert outcomes(run) == {"cannot_verify"}
    assert all("set_bonus" in result.detail for result in verify_episodes(run.episodes))


def test_an_unknown_wrapper_that_may_be_the_cause_is_named_and_its_function_gives_a_match():
    class Generous(gymnasium.Wrapper):
        def step(self, action):
            self.unwrapped.goal.bonus += 1
            return self.env.step(action)

    def make():
        return Generous(gymnasium.make("tests/Staged-v0"))

    with start_run() as run:
        single_loop(run.wrap(make()), 25)
    assert outcomes(run) == {"cannot_verify"} and "Generous" in run.episodes[1].verify().detail
    assert outcomes(run, make_env=make) == {"match"}


def test_attributes_bring_no_credential_or_home_folder_into_the_store(store):
    def change(envs, step):
        envs.set_attr("api_key", "made-up-key-1234")
        envs.set_attr("fault", "/home/somebody/maps")

    env = gymnasium.make("tests/Staged-v0")
    env.unwrapped.anything = "made-up-text-5678"
    with RecordEpisodes(env) as recorded:
        single_loop(recorded, 3)
    run = curriculum(SyncVectorEnv, "tests/Staged-v0", change)
    assert outcomes(run) == {"match"}
    tables = [pq.read_table(path) for path in store.rglob("*.parquet")]
    stored = repr([table.to_pylist() for table in tables])
    assert "<home>/maps" in stored
    assert not [text for text in ("made-up-key", "made-up-text", "somebody") if text in stored]


def test_a_reset_by_call_begins_another_episode():
    with start_run() as run:
        envs = run.wrap(SyncVectorEnv([pendulum] * 2))
        envs.reset(seed=0)
        for step in range(7):
            if step == 3:
                answers = envs.call("reset")
            envs.step(np.ones((2, 1), np.float32))
    assert [(len(one), one.end_reason) for one in run.episodes] == [(3, "abandoned")] * 2 + [(4, "interrupted")] * 2
    np.testing.assert_array_equal(run.episodes[3].arrays()["observations"][0], answers[1][0])
    assert outcomes(run) == {"match"}


@pytest.mark.slow
def test_a_vector_that_is_stepped_on_after_an_error_is_recorded_from_each_copys_next_reset():
    class Failing(gymnasium.Wrapper):
        fails = False

        def step(self, action):
            if self.fails:
                self.fails = False
                raise RuntimeError("the motor stalled")
            return self.env.step(action)

    makers = [lambda: Failing(pendulum()), lambda: Failing(pendulum(max_episode_steps=3))]
    with start_run() as run:
        envs, actions = run.wrap(SyncVectorEnv(makers)), np.ones((2, 1), np.float32)
        envs.reset(seed=0)
        for step in range(20):
            envs.envs[0].fails = step == 3  # the other copy is just due for its reset
            with pytest.raises(RuntimeError) if step == 3 else nullcontext():
                envs.step(actions)
    assert outcomes(run) == {"match"}
    assert [episode.end_reason for episode in run.store.episodes(where="env_index = 0")] == ["error", "interrupted"]


@pytest.mark.parametrize(("stack", "steps"), [(Repeat, 4), (lambda env: env, 12)], ids=["two views", "one view"])
def test_a_reset_that_the_vector_makes_out_of_turn_is_no_step(stack, steps):
    """Without shared memory, `AsyncVectorEnv` resets a copy that had ended even after the user has."""
    with start_run() as run:
        envs = run.wrap(AsyncVectorEnv([lambda: stack(pendulum())], shared_memory=False))
        for _ in range(2):
            envs.reset(seed=0)
            rewards = [envs.step(np.ones((1, 1), np.float32))[1][0] for _ in range(steps)]
        envs.close()
    assert run.episodes[-1].total_reward == sum(rewards) and outcomes(run) == {"match"}


def test_a_life_that_goes_on_from_the_one_before_needs_only_those_since_the_last_reset():
    class Lives(gymnasium.Wrapper):
        is_over = True

        def reset(self, **arguments):
            return self.env.reset(**arguments) if self.is_over else (self.shown, {})

        def step(self, action):
            self.shown, reward, _, self.is_over, info = self.env.step(action)
            return self.shown, reward, self.env.get_wrapper_attr("_elapsed_steps") % 4 == 0, self.is_over, info

    with start_run() as run:
        single_loop(run.wrap(Lives(pendulum())), 36)
    assert outcomes(run) == {"match"}
    export_episodes(run.episodes[6:], "last-game")
    assert [episode.verify().outcome for episode in open_store("last-game").episodes()] == ["match"] * 3


def test_a_planners_steps_are_not_the_agents():
    with start_run() as run:
        env, total = run.wrap(wrappers.ClipAction(pendulum())), 0.0
        env.reset(seed=0)
        for _ in range(10):
            saved = env.unwrapped.state.copy()
            env.unwrapped.step(np.ones(1, np.float32))
            env.unwrapped.state = saved
            total += env.step(-np.ones(1, np.float32))[1]
    (episode,) = run.episodes
    assert (len(episode.arrays("env")["actions"]), episode.total_reward) == (10, total)
    assert episode.verify().ok


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "MountainCarContinuous-v0"])
@pytest.mark.parametrize("way", WAYS)
def test_a_list_as_the_action_matches(way, env_id):
    with start_run() as run:
        envs = run.wrap(WAYS[way][0](partial(gymnasium.make, env_id)))
        envs.reset(seed=0)
        for action in np.random.default_rng(0).random((30, *envs.action_space.shape)).tolist():
            envs.step(action)
        envs.close()
    assert outcomes(run) == {"match"}


def test_env_at_is_the_agents_view_or_names_the_environments():
    def make():
        return Repeat(Randomised(wrappers.NormalizeObservation(pendulum())))

    with start_run() as run:
        single_loop(run.wrap(make()), 14)
    episode = run.episodes[2]
    seen, own = episode.arrays("agent"), episode.arrays("env")
    with pytest.raises(CannotVerifyError, match='observations="env"'):
        episode.env_at(2)
    for env, arrays, step in ((episode.env_at(2, make), seen, 2), (episode.env_at(7, observations="env"), own, 7)):
        np.testing.assert_array_equal(env.current_observation, arrays["observations"][step])
        env.step(arrays["actions"][step])
        np.testing.assert_array_equal(env.current_observation, arrays["observations"][step + 1])
    assert episode.frame(2).shape == (500, 500, 3)


def test_a_function_for_one_run_of_a_mixed_store_is_given_the_id_and_spoils_no_other():
    for env in (Counter(), pendulum(), gymnasium.make("CartPole-v1")):
        with RecordEpisodes(env) as recorded:
            single_loop(recorded, 3)
    asked = []
    episodes = open_store().episodes()
    assert all(verify_episodes(episodes, make_env=Counter))
    assert all(verify_episodes(episodes, make_env=lambda env_id: asked.append(env_id) or Counter()))
    assert set(asked) == {"Counter", "Pendulum-v1", "CartPole-v1"}


def test_workers_send_nothing_more_once_the_run_has_ended():
    envs = AsyncVectorEnv([lambda: Repeat(pendulum())])
    for _ in range(2):
        with start_run() as run:
            run.wrap(envs).reset(seed=0)
            assert envs.step(np.ones((1, 1), np.float32))[4] == {}
        assert outcomes(run) == {"match"}
    assert envs.step(np.ones((1, 1), np.float32))[4] == {} and type(envs) is AsyncVectorEnv
    envs.close()


def test_a_copy_of_a_recorded_environment_is_not_heard():
    with start_run() as run:
        env = run.wrap(Repeat(pendulum()))
        env.reset(seed=0)
        copy.deepcopy(env.env).step(np.ones(1, np.float32))
        env.step(np.ones(1, np.float32))
    assert len(run.episodes[0].arrays("env")["actions"]) == 3 and outcomes(run) == {"match"}


LAYERS = [
    *(Repeat, Idle, Randomised, Windy, InPlace, Hasty),
    *(wrappers.ClipAction, wrappers.NormalizeObservation, wrappers.NormalizeReward, wrappers.FlattenObservation),
    partial(wrappers.FrameStackObservation, stack_size=2),
    partial(wrappers.TimeLimit, max_episode_steps=5),
    partial(wrappers.StickyAction, repeat_action_probability=0.5),
    partial(wrappers.DelayObservation, delay=1),
    lambda env: wrappers.TransformReward(env, lambda reward: reward / 10),
]
VECTOR_LAYERS = [wrappers.vector.NormalizeReward, partial(wrappers.vector.TransformAction, func=lambda action: -action)]
EVENTS = st.lists(st.sampled_from(["step"] * 8 + ["reset", "seeded reset", "g", "max_speed"]), min_size=15, max_size=40)


def play(envs, events):
    """Play the events, and return all that came back."""
    is_one, draws = isinstance(envs, gymnasium.Env), np.random.default_rng(0)
    returned = [envs.reset(seed=0)]
    for event in events:
        if event == "step":
            returned.append(result := envs.step(draws.uniform(-2, 2, envs.action_space.shape).astype(np.float32)))
            if is_one and (result[2] or result[3]):
                returned.append(envs.reset())
        elif event.endswith("reset"):
            returned.append(envs.reset(seed=int(draws.integers(99)) if event == "seeded reset" else None))
        else:
            (envs.set_wrapper_attr if is_one else envs.unwrapped.set_attr)(event, draws.uniform(2, 12))
        returned[-1] = without_clock(returned[-1])
    return returned


ANY_SET_UP = given(
    st.sampled_from(list(WAYS)),
    st.lists(st.sampled_from(LAYERS), max_size=4),
    st.lists(st.sampled_from(VECTOR_LAYERS), max_size=1),
    EVENTS,
)


@pytest.mark.slow
@pytest.mark.parametrize("examples", [20, pytest.param(200, marks=pytest.mark.sweep)])
def test_any_stack_with_any_changes_and_resets_has_true_returns_and_matches(examples):
    settings(max_examples=examples)(ANY_SET_UP(check_set_up))()


def check_set_up(way, layers, vector_layers, events):
    def made(core):
        def make():
            env = core()
            for layer in layers:
                env = layer(env)
            return env

        envs = WAYS[way][0](make)
        return vector_layers[0](envs) if vector_layers and way != "one" else envs

    core = partial(gymnasium.make, "Pendulum-v1", max_episode_steps=200 if Idle in layers else 12)
    expected = play(bare := made(lambda: Ledger(core())), events)
    ledgers = ledgers_of(bare)
    with tempfile.TemporaryDirectory() as folder:
        with start_run(store=folder) as run:
            envs = run.wrap(made(core))
            assert not list(differences("returned", expected, play(envs, events)))
        bare.close(), envs.close()
        for index, ledger in enumerate(ledgers):
            returns = [sum(episode["rewards"]) for episode in ledger]
            recorded = [one.total_reward for one in run.store.episodes(run.run_id, where=f"env_index = {index}")]
            assert all(np.isclose(returns, total, rtol=1e-13).any() for total in recorded)
            assert Idle in layers or len(recorded) == len(returns)  # its own steps make no episode
        assert outcomes(run) <= {"match"}
