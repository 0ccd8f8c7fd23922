"""Atari under wrappers that no replay can follow, and under planners that reach beneath the wrappers."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from observerbench import CannotVerifyError, DivergedError, RecordEpisodes, open_store, start_run, verify_episodes
from observerbench.inspection.episode import log_of
from observerbench.pictures.agent_pictures import NOTHING, agent_pictures, has_agent_pictures
from observerbench.schemas.agent_values import TIED_ATARI_COLUMNS
from observerbench.schemas.values import encode
from tests.datasets.helpers import checked_agent_episodes
from tests.support.atari_wrappers import Scores, Skip, check_games, own_wrappers, short_game
from tests.support.loops import check_recording, gymnasium_loop, single_loop
from tests.support.stores import alter
from tests.training.helpers import check_arrays, check_batches, check_dataset, record_loop

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def under_own_wrappers(scores, copy):
    return wrappers.FrameStackObservation(own_wrappers(Scores(short_game(), scores, copy)), 4)


def total(name, where="true"):
    return open_store().sql(f"select {name} from steps where {where}")[0][0].as_py()


def test_one_environment_under_a_projects_own_wrappers(obench, tmp_path):
    check_recording(lambda wrap: under_own_wrappers(tmp_path, 0), single_loop, 330, seed=1)
    check_games(obench, tmp_path, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("vector", "mode"),
    [
        (SyncVectorEnv, AutoresetMode.NEXT_STEP),
        (SyncVectorEnv, AutoresetMode.DISABLED),
        (partial(AsyncVectorEnv, context="fork"), AutoresetMode.SAME_STEP),
        (partial(AsyncVectorEnv, context="spawn"), AutoresetMode.NEXT_STEP),
    ],
    ids=["sync", "sync, reset by hand", "forked", "spawned"],
)
def test_a_vector_under_a_projects_own_wrappers(vector, mode, obench, tmp_path):
    makers = [partial(under_own_wrappers, tmp_path, copy) for copy in range(2)]
    check_recording(lambda wrap: vector(makers, autoreset_mode=mode), gymnasium_loop, 330)
    check_games(obench, tmp_path, 2)


class Twice(VectorWrapper):
    """Steps its copies twice for each step, but not at all for every fifth."""

    _count = 0

    def step(self, actions):
        self._count += 1
        if self._count % 5:
            self.env.step(actions)
            self._result = self.env.step(actions)
        return self._result


@pytest.mark.slow
@pytest.mark.parametrize("top", [wrappers.vector.NormalizeObservation, Twice])
def test_vector_wrappers_that_change_frames_or_steps(top):
    makers = [lambda: wrappers.AtariPreprocessing(short_game())] * 2
    run = check_recording(lambda wrap: top(SyncVectorEnv(makers)), gymnasium_loop, 20)
    assert top.__name__ in run.episodes[0].verify().detail
    assert total("count(*)", "by_agent") == 40


class Swapped(gymnasium.ActionWrapper):
    def action(self, action):
        return 5 - action


class Stick(gymnasium.ActionWrapper):
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def action(self, action):
        return 2 + int(action[0] > 0)


class Hesitant(gymnasium.Wrapper):
    """Answers the action 0 by itself."""

    def reset(self, **arguments):
        self._shown, info = self.env.reset(**arguments)
        return self._shown, info

    def step(self, action):
        if action == 0:
            return self._shown, 0.5, False, False, {}
        self._shown, *rest = self.env.step(action)
        return self._shown, *rest


class Slow(gymnasium.Wrapper):
    """Holds an action for longer than a row can be, and past game over."""

    def step(self, action):
        results = [self.env.step(action) for _ in range(1050)]
        return results[-1][0], sum(result[1] for result in results), *results[-1][2:]


class Peeking(gymnasium.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        state = self.unwrapped.clone_state()
        self.unwrapped.step(1)
        self.unwrapped.restore_state(state)
        return *self.env.step(action)[:1], *result[1:]


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", [Swapped, Stick, Hesitant, Slow, Peeking])
def test_wrappers_that_change_the_actions_or_the_number_of_steps(wrapper):
    steps = 3 if wrapper is Slow else 30
    run = check_recording(lambda wrap: wrapper(short_game(obs_type="ram")), single_loop, steps)
    assert total("count(*)", "by_agent") == steps
    episode = run.episodes[0]
    assert len(episode.arrays("rgb")["observations"]) == len(episode) + 1
    if wrapper is Swapped:
        np.testing.assert_array_equal(episode.arrays("ram")["actions"], 5 - episode.arrays("agent")["actions"])
        assert episode.step(3)["agent_action"] == 5 - episode.step(3)["requested_action"]
    if wrapper is Peeking:
        assert total("sum(hold_frames)") == 2 * steps


class Endless(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self.reset()[0] if terminated or truncated else observation, reward, False, False, info


@pytest.mark.parametrize(("wrapper", "decisions"), [(Endless, 25), (wrappers.Autoreset, 23)])
def test_a_game_reset_inside_a_step_begins_an_episode(wrapper, decisions):
    with start_run() as run:
        env = run.wrap(wrapper(Skip(short_game(obs_type="ram", max_num_frames_per_episode=40))))
        seen = [env.reset(seed=0)[0], *(env.step(1)[0] for _ in range(25))]
    stored = [episode.arrays("agent")["observations"] for episode in run.episodes]
    assert [len(episode) for episode in run.episodes] == [10, 10, decisions - 20]
    np.testing.assert_array_equal(
        np.concatenate([one[: -1 if wrapper is Endless else None] for one in stored]),
        seen[: -1 if wrapper is Endless else None],
    )
    assert all(verify_episodes(run.episodes))


def test_the_pictures_are_the_agents_own_and_env_at_names_the_other_view(tmp_path):
    with start_run() as run:
        single_loop(run.wrap(under_own_wrappers(tmp_path, 0)), 10)
    (episode,) = run.episodes
    arrays, log = episode.arrays("agent"), log_of(episode)
    pictures = list(agent_pictures(log, range(len(episode))))
    assert has_agent_pictures(log) and pictures[0] is NOTHING
    np.testing.assert_array_equal([one[..., :1] for one in pictures[-11:]], arrays["observations"][:, -1])
    np.testing.assert_array_equal(next(agent_pictures(log, range(8, 9))), pictures[8])
    with pytest.raises(CannotVerifyError, match=r'Noops, Skip.*observations="env"'):
        episode.env_at(5)


def other_value(name, value):
    special = {"frame_requests": [1] * 4, "events": ["life_lost"], "interference": "moved", "agent_action": encode(1)}
    if name in special:
        return special[name]
    if isinstance(value, bytes):
        return value[:-1] + bytes([value[-1] ^ 1])
    return value[1:] if isinstance(value, list) else not value if isinstance(value, bool) else value + 1


def test_each_altered_column_is_caught(store):
    with start_run() as run:
        single_loop(run.wrap(Skip(short_game(obs_type="ram"))), 3)
    for name in (*TIED_ATARI_COLUMNS, "agent_observation", "agent_first_observation", "tie"):
        (sound,) = log_of(open_store().episode(run.run_id)).column(name, 0, 1)
        alter(
            store,
            "atari_steps",
            partial(lambda change, row: row.update(change), {name: other_value(name, sound)}),
            step=0,
        )
        assert open_store().episode(run.run_id).verify().outcome == "diverged", name
        if name != "by_agent":
            with pytest.raises(DivergedError):
                open_store().episode(run.run_id).arrays("agent")
        alter(store, "atari_steps", partial(lambda change, row: row.update(change), {name: sound}), step=0)
    assert open_store().episode(run.run_id).verify().ok


class Meddling(gymnasium.Wrapper):
    def __init__(self, env, meddle):
        super().__init__(env)
        self._meddle = meddle

    def reset(self, **arguments):
        result = self.env.reset(**arguments)
        self.first_state = self.unwrapped.clone_state()
        return result

    def step(self, action):
        self._meddle(self)
        return self.env.step(action)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda env: env.unwrapped.ale.act(1),
        lambda env: env.unwrapped.ale.setRAM(73, 9),
        lambda env: env.unwrapped.restore_state(env.first_state),
    ],
    ids=["act", "setRAM", "restore"],
)
@pytest.mark.filterwarnings("ignore:A replay may not")
def test_a_wrapper_that_changes_the_game_is_named_and_its_frames_are_kept(meddle):
    with start_run() as run:
        kept = single_loop(run.wrap(Meddling(Skip(short_game()), meddle)), 20)
    result = run.episodes[0].verify()
    assert result.outcome == "cannot_verify" and "Meddling" in result.detail
    np.testing.assert_array_equal(run.episodes[0].arrays("agent")["observations"], kept.of(0)[0]["observations"])


def plan_and_play(env, undo=True):
    core = env.unwrapped
    env.reset(seed=0)
    for step in range(60):
        state = core.clone_state()
        for action in (2, 3, 1):
            core.step(action)
            if undo:
                core.restore_state(state)
        env.step(step % 6)
    env.close()


RECORDERS = {
    "no wrappers": lambda run, env: run.wrap(env),
    "known": lambda run, env: run.wrap(wrappers.AtariPreprocessing(env, noop_max=0)),
    "unknown": lambda run, env: run.wrap(Skip(env)),
    "RecordEpisodes": lambda run, env: RecordEpisodes(env),
}


@pytest.mark.parametrize("sticky", [0.0, 0.25])
@pytest.mark.parametrize("recorder", RECORDERS)
@pytest.mark.filterwarnings("ignore:A replay may not")
def test_a_planners_steps_are_no_rows(recorder, sticky):
    with start_run() as run:
        plan_and_play(RECORDERS[recorder](run, short_game(repeat_action_probability=sticky)))
    (episode,) = open_store().episodes()
    result = episode.verify()
    assert len(episode) == 60
    assert (result.outcome == "cannot_verify" and "sticky draws" in result.detail) if sticky else result.ok


@pytest.mark.parametrize("recorder", ["known", "unknown"])
@pytest.mark.filterwarnings("ignore:A replay may not")
def test_steps_beneath_the_wrappers_that_stay_are_rows(recorder):
    with start_run() as run:
        plan_and_play(RECORDERS[recorder](run, short_game(repeat_action_probability=0.25)), undo=False)
    assert len(run.episodes[0]) == 240 == len(run.episodes[0].arrays("rgb")["actions"])
    result = run.episodes[0].verify()
    assert result.ok if recorder == "unknown" else "agent's first step" in result.detail


@pytest.mark.parametrize("wrapper", [wrappers.AtariPreprocessing, Skip])
def test_a_reset_by_call_begins_a_game(wrapper):
    with start_run() as run:
        envs = run.wrap(SyncVectorEnv([lambda: wrapper(short_game())]))
        envs.reset(seed=0)
        for _ in range(30):
            envs.step(np.array([1]))
        ((first, _),) = envs.call("reset")
        seen = [first, *(envs.step(np.array([2]))[0][0] for _ in range(5))]
    assert [episode.end_reason for episode in run.episodes] == ["abandoned", "interrupted"]
    np.testing.assert_array_equal(run.episodes[1].arrays("agent")["observations"], seen)
    assert all(verify_episodes(run.episodes))


def with_lives(env):
    space = spaces.Dict(ram=env.observation_space, lives=spaces.Box(0, 9, (1,), np.int64))
    return wrappers.TransformObservation(env, lambda ram: {"ram": ram, "lives": np.array([ram[73]], np.int64)}, space)


def test_observations_that_are_dictionaries_are_kept():
    with start_run() as run:
        envs = run.wrap(SyncVectorEnv([lambda: with_lives(short_game(obs_type="ram"))] * 2))
        seen = [envs.reset(seed=0)[0], *(envs.step(np.array([1, 2]))[0] for _ in range(9))]
    stored = run.episodes[1].arrays("agent")["observations"]
    for key in ("ram", "lives"):
        np.testing.assert_array_equal(stored[key], [one[key][1] for one in seen])
    assert all(verify_episodes(run.episodes))


def normalised_with_a_stick(env):
    return Stick(wrappers.NormalizeObservation(own_wrappers(env)))


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", [own_wrappers, normalised_with_a_stick])
def test_training_reads_and_exports_give_the_agents_values(wrapper, obench):
    env = wrappers.FrameStackObservation(wrapper(short_game(max_num_frames_per_episode=120)), 4)
    episodes, kept = record_loop(env, single_loop, 30)
    for check in (check_arrays, check_dataset, check_batches):
        check(episodes, kept)
    obench("export", "--format", "parquet", "--observations", "agent", "--out", "flat")
    listed = [one | {"actions": np.array(one["actions"]).tolist()} for one in kept]
    assert len(checked_agent_episodes("flat", listed)) > 1
    obench("export", "--out", "archive")
    obench("import", "archive", "--store", "other")
    obench("replay", "--verify", "--store", "other")


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", [own_wrappers, lambda env: Endless(Skip(env)), wrappers.NormalizeObservation])
def test_env_at_gives_the_game_under_wrappers_that_can_be_made_again(wrapper):
    def make():
        return wrapper(short_game(max_num_frames_per_episode=30 if is_gymnasiums else 120))

    is_gymnasiums = wrapper is wrappers.NormalizeObservation
    with start_run() as run:
        single_loop(run.wrap(make()), 40)
    episode = run.episodes[1]
    arrays = episode.arrays("agent")
    with episode.env_at(arrays["steps"][3], None if is_gymnasiums else make) as env:
        np.testing.assert_array_equal(env.current_observation, arrays["observations"][3])
        env.step(arrays["actions"][3])
        np.testing.assert_array_equal(env.current_observation, arrays["observations"][4])
    with pytest.raises(CannotVerifyError, match=r'something else.*observations="env"'):
        episode.env_at(3, short_game)
