"""A vector that replays only as a whole: beneath its wrappers, changed from outside, and from checkpoints."""

import shutil
from collections import defaultdict

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import vector as wrappers
from msgspec.structs import replace

from observerbench import open_store, start_run, verify_episodes
from observerbench.schemas.errors import CannotVerifyError, DivergedError
from observerbench.schemas.unwrapped import EnvState
from observerbench.schemas.values import encode
from observerbench.storage.table_file import TableFile
from tests.support.stores import alter, rewrite, small_segments

COPIES = 16


def cartpoles(copies=COPIES):
    return gymnasium.make_vec("CartPole-v1", copies, "vector_entry_point")


def play(envs, ticks, between=lambda envs, tick: None):
    """Play at random, and return each copy's observations before its steps, by tick."""
    chance, shown = np.random.default_rng(0), [envs.reset(seed=0)[0]]
    for tick in range(ticks):
        if (reset := between(envs, tick)) is not None:
            shown[-1] = reset[0]
        shown.append(envs.step(chance.integers(2, size=envs.num_envs))[0])
    return np.array(shown)


def record(envs, ticks, between=lambda envs, tick: None, store=None):
    with start_run(store=store) as run:
        play(run.wrap(envs), ticks, between)
    return run.episodes


def outcomes(episodes):
    return {result.outcome for result in verify_episodes(episodes)}


def own_observations(episode, shown):
    """Return what a bare loop showed before each step of the episode, and after its last."""
    start = episode._log.start
    return shown[start.tick : start.tick + len(episode) + 1, start.env_index]


@pytest.fixture
def ticks_played(monkeypatch):
    played, step = [], CartPoleVectorEnv.step
    monkeypatch.setattr(CartPoleVectorEnv, "step", lambda self, actions: played.append(1) or step(self, actions))
    return played


def normalized(envs):
    flipped = wrappers.TransformAction(envs, lambda actions: 1 - actions)
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(flipped))


def test_the_vector_is_replayed_beneath_its_wrappers_and_the_result_says_so():
    episodes = record(normalized(cartpoles()), 150)
    results = verify_episodes(episodes)
    assert all(results) and all(
        "NormalizeObservation, NormalizeReward. What the agent got" in one.detail for one in results
    )
    shown = play(wrappers.TransformAction(cartpoles(), lambda actions: 1 - actions), 150)
    for episode in (episodes[0], episodes[-20]):
        found = [episode.env_at(step, observations="env").current_observation for step in range(len(episode) + 1)]
        assert np.array_equal(found, own_observations(episode, shown))
    with pytest.raises(CannotVerifyError, match='observations="env"'):
        episodes[0].env_at(1)


class Noise(VectorEnv):
    """Large observations, and episodes that are reset in the step that ends them."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, width, shift=0.0):
        self.num_envs, self._width, self._shift = 3, width, lambda: shift
        self.single_observation_space = gymnasium.spaces.Box(0, 9, (width,), np.float64)
        self.single_action_space = gymnasium.spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, 3)
        self.action_space = batch_space(self.single_action_space, 3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = np.arange(3)
        return self.np_random.random((3, self._width)), {}

    def step(self, actions):
        self.count += 1
        shown, ended = self.np_random.random((3, self._width)) + actions[:, None], self.count % 4 == 0
        infos = {"final_obs": shown + self._shift(), "_final_obs": ended} if ended.any() else {}
        return np.where(ended[:, None], shown / 2, shown), np.ones(3), ended, np.zeros(3, bool), infos


class Brighter(VectorWrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0] + 1, {}

    def step(self, actions):
        shown, *others, infos = self.env.step(actions)
        return shown + 1, *others, infos and infos | {"final_obs": infos["final_obs"] + 1}


@pytest.mark.parametrize("width", [2, 1000])
def test_an_observation_is_compared_whether_it_is_kept_or_only_its_digest(width):
    episodes = record(Brighter(Noise(width)), 12)
    assert all(verify_episodes(episodes, make_env=lambda: Noise(width)))
    last = episodes[0].env_at(len(episodes[0]), lambda: Noise(width), observations="env").current_observation
    assert np.array_equal(last + 1, episodes[0].arrays()["observations"][-1])
    results = verify_episodes(episodes, make_env=lambda: Noise(width, shift=1.0))
    for episode, result in zip(episodes, results, strict=True):
        assert f"differs from step {len(episode) - 1} on" in result.detail if episode.finished else result.ok


def assign(envs, tick):
    if tick % 25 == 5:
        envs.unwrapped.force_mag += 1.5


def write_in_place(envs, tick):
    if tick % 25 == 5:
        envs.unwrapped.state[1] *= 0.5


def draw(envs, tick):
    envs.unwrapped.np_random.random(tick % 3)


def assign_and_reset(envs, tick):
    if tick % 32 == 0:
        envs.unwrapped.gravity += 1
        return envs.reset()
    return None


def reset_one(envs, tick):
    if tick % 32 == 0:
        return envs.reset(options={"reset_mask": np.arange(envs.num_envs) == 1})
    return None


@pytest.mark.slow
@pytest.mark.parametrize("between", [assign, write_in_place, draw, assign_and_reset, reset_one])
def test_what_is_done_to_the_vector_between_its_steps_is_repeated(between):
    episodes, shown = record(cartpoles(), 150, between), play(cartpoles(), 150, between)
    results = verify_episodes(episodes)
    assert all(results) and {one.detail.partition(",")[0] for one in results} == {"Replayed in order"}
    late = episodes[-20]
    assert late.verify().detail.startswith("Replayed from a checkpoint")
    for episode in (episodes[0], late):
        found = [episode.env_at(step).current_observation for step in range(len(episode))]
        assert np.array_equal(found, own_observations(episode, shown)[:-1])


def test_a_mask_that_the_vector_ignores_begins_a_new_episode_in_every_copy():
    episodes = record(cartpoles(2), 6, lambda envs, tick: reset_one(envs, tick - 3))
    assert [len(episode) for episode in episodes] == [3] * 4
    assert outcomes(episodes) == {"match"}


def test_a_vector_that_was_changed_before_it_was_wrapped_is_given_its_numbers():
    (envs := cartpoles()).unwrapped.gravity = 20.0
    episodes = record(envs, 30)
    assert all(result.ok and "from a new one in gravity" in result.detail for result in verify_episodes(episodes))
    assert episodes[0].env_at(0)._simulator.env.gravity == 20.0


class Curriculum(VectorWrapper):
    def step(self, actions):
        self.unwrapped.force_mag += 0.1
        return self.env.step(actions)


def test_an_unknown_wrapper_that_may_have_caused_a_difference_is_named():
    results = verify_episodes(record(Curriculum(cartpoles()), 5))
    assert all(result.outcome == "cannot_verify" and "Curriculum" in result.detail for result in results)


def test_an_attribute_that_was_given_no_plain_value_is_named_from_then_on():
    def between(envs, tick):
        if tick == 30:
            envs.unwrapped.force_mag = np.ma.array(3.0)

    episodes = record(cartpoles(), 40, between)
    for episode, result in zip(episodes, verify_episodes(episodes), strict=True):
        if episode._log.start.tick + len(episode) <= 30:
            assert result.ok
        else:
            assert result.outcome == "cannot_verify" and "force_mag" in result.detail


def test_a_late_episode_is_played_from_its_checkpoint_and_a_whole_run_from_its_start(ticks_played):
    episodes = record(cartpoles(64), 400)
    late = episodes[-100]
    ticks_played.clear()
    assert late.verify().ok and len(ticks_played) <= 64 + len(late)
    ticks_played.clear()
    late.env_at(len(late))
    assert len(ticks_played) <= 2 * (64 + len(late))
    ticks_played.clear()
    assert all(verify_episodes(episodes)) and len(ticks_played) == 400


def test_a_late_episode_opens_few_of_its_runs_files(store, monkeypatch):
    with small_segments(200):
        late = record(cartpoles(64), 1500, assign_and_reset)[-100]
    opened, check = defaultdict(set), TableFile.check_hash
    monkeypatch.setattr(TableFile, "check_hash", lambda file: opened[file.entry.table].add(file.path) or check(file))
    episode = open_store().episode(late.episode_id)
    assert episode.verify().ok and episode.env_at(0)
    for table in ("env_steps", "episode_starts", "episode_ends", "environment_resets", "vector_states"):
        assert len(opened[table]) <= len(list(store.rglob(f"{table}.parquet"))) / 2, table


def with_attribute(name, value):
    def edit(row):
        state = EnvState.decode(row["state"])
        row["state"] = replace(state, attributes=state.attributes | {name: encode(value)}).encode()

    return edit


STALE = [
    with_attribute("gravity", 1.0),
    with_attribute("state", np.zeros(3)),
    lambda row: row.update(state=b"nonsense"),
    lambda row: row.update(state=EnvState(generator=encode(1)).encode()),
    lambda row: row.update(before=row["before"] - 1),
]


def test_a_stale_damaged_or_missing_checkpoint_changes_no_result(tmp_path):
    late = record(cartpoles(), 150, store=(sound := tmp_path / "sound"))[-20]
    expected = own_observations(late, play(cartpoles(), 150))
    for number, edit in enumerate([*STALE, None]):
        store = shutil.copytree(sound, tmp_path / str(number))
        if edit is None:
            rewrite(store, "vector_states", lambda rows: rows.slice(0, 0))
        else:
            alter(store, "vector_states", edit, is_checkpoint=True)
        episode = open_store(store).episode(late.episode_id)
        result = episode.verify()
        assert result.ok and result.detail.startswith("Replayed in order"), number
        env = episode.env_at(0)
        assert np.array_equal(env.step(episode.arrays()["actions"][0])[0], expected[1]), number
        assert outcomes(open_store(store).episodes()) == {"match"}, number


def test_an_altered_late_episode_has_one_outcome_however_it_is_chosen(store):
    episodes = record(cartpoles(), 300)
    altered = next(episode for episode in episodes[60:] if len(episode) > 4).episode_id
    alter(store, "env_steps", lambda row: row.update(action=1 - row["action"]), episode_id=altered, step=2)
    episodes = open_store().episodes()
    together = {result.episode_id: (result.outcome, result.step) for result in verify_episodes(episodes)}
    assert together[altered] == ("diverged", 2) and together[episodes[-1].episode_id] == ("match", None)
    for episode in episodes[::15]:
        assert ((alone := episode.verify()).outcome, alone.step) == together[episode.episode_id]
    with pytest.raises(DivergedError, match="step 2"):
        open_store().episode(altered).env_at(3)


def test_two_vectors_of_one_run_each_start_from_their_own_checkpoints():
    with small_segments(300), start_run() as run:
        vectors = [run.wrap(cartpoles(copies)) for copies in (16, 24)]
        for seed, envs in enumerate(vectors):
            envs.reset(seed=seed)
            envs.action_space.seed(seed)
        for tick in range(300):
            for envs in vectors[: 1 + tick % 2]:
                assign(envs, tick)
                envs.step(envs.action_space.sample())
    late = run.episodes[-40::4]
    assert len({episode._log.start.env_index < 16 for episode in late}) == 2
    assert all(episode.verify().detail.startswith("Replayed from a checkpoint") for episode in late)
