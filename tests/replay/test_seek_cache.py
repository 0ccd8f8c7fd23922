"""Many seeks in episodes: what was played for one is not played again for the next, and the user's function waits."""

import shutil
from collections import Counter, deque

import gymnasium
import numpy as np
import pytest
from gymnasium.utils import EzPickle

from observerbench import open_store, start_run
from observerbench.browser.episode_reader import EpisodeReader
from observerbench.browser.queries import PictureQuery
from observerbench.browser.workers import WorkerSetup
from observerbench.inspection.episode import store_of
from observerbench.replay.options import ReplayOptions
from observerbench.replay.values import pictures as rendering
from observerbench.replay.values.cache import clear_seek_caches
from observerbench.schemas.errors import CannotVerifyError, DivergedError
from tests.support.stores import alter

LENGTH, EPISODES = 10, 30
HISTORY = LENGTH * EPISODES
calls = Counter()


class Drift(gymnasium.Env):
    """A walk that draws its position. If it `carries`, each episode begins where a part that is not plain left off."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(0, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, carries=True, stride=1, render_mode=None):
        self._world, self._carries, self._stride, self.render_mode = deque([0]), carries, deque([stride]), render_mode
        calls["open"] += 1

    def __setstate__(self, state):
        vars(self).update(state)
        calls["open"] += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._world[0] = self._world[0] * self._carries + int(self.np_random.integers(5))
        self._steps = 0
        return np.array([self._world[0]], float), {}

    def step(self, action):
        calls["step"] += 1
        self._world[0] += int(action) * self._stride[0]
        self._steps += 1
        return np.array([self._world[0]], float), 0.0, self._steps == LENGTH, False, {}

    def render(self):
        return picture_of(self._world[0])

    def close(self):
        calls["open"] -= 1


class Uncopyable(EzPickle, Drift):
    """An environment that loses its state when it is pickled, as Box2D's environments do."""

    def __init__(self, render_mode=None):
        EzPickle.__init__(self, render_mode)
        Drift.__init__(self, render_mode=render_mode)


class Lives(gymnasium.Wrapper):
    """Ends an episode after every three steps, and resets the environment only when that is over."""

    over = True

    def reset(self, **arguments):
        self.left = 3
        return self.env.reset(**arguments) if self.over else (self.shown, {})

    def step(self, action):
        self.shown, reward, self.over, truncated, info = self.env.step(action)
        self.left -= 1
        return self.shown, reward, self.over or not self.left, truncated, info


def picture_of(position):
    picture = np.zeros((16, 16, 3), np.uint8)
    picture[..., 0], picture[..., 1] = divmod(int(position), 256)
    return picture


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for kind in (Drift, Uncopyable):
        name = f"{kind.__name__}-v0"
        monkeypatch.setitem(gymnasium.registry, name, gymnasium.envs.registration.EnvSpec(name, kind))
    yield
    clear_seek_caches()


def record(env, episodes=EPISODES, store=None):
    """Return the episodes, and the positions that the loop saw in each."""
    seen, chance = [], np.random.default_rng(0)
    with start_run(store=store) as run:
        env = run.wrap(env)
        for number in range(episodes):
            seen.append([env.reset(seed=None if number else 0)[0].item()])
            over = False
            while not over:
                shown, _, over, *_ = env.step(chance.integers(1, 3))
                seen[-1].append(shown.item())
    calls.clear()
    return run.episodes, seen


def steps_for(look):
    before = calls["step"]
    look()
    return calls["step"] - before


def check_frames(episode, seen, steps, **arguments):
    for step in steps:
        assert np.array_equal(episode.frame(step, **arguments), picture_of(seen[step])), step


def check_env_at(episode, seen, step, **arguments):
    with episode.env_at(step, **arguments) as env:
        assert env.current_observation.item() == seen[step]
        assert env.step(2)[0].item() == seen[step] + 2


def test_pictures_of_an_episode_that_needs_its_order_play_the_history_once():
    episodes, seen = record(gymnasium.make("Uncopyable-v0"))
    assert steps_for(lambda: check_frames(episodes[20], seen[20], [5])) > 20 * LENGTH
    again = open_store().episode(episodes[20].episode_id)
    assert steps_for(lambda: check_frames(again, seen[20], [4, 0, 5, 6, 10, 8, 3])) == 5
    assert steps_for(lambda: check_frames(episodes[22], seen[22], [3, 2])) <= 6 * LENGTH
    assert steps_for(lambda: check_frames(episodes[20], seen[20], range(LENGTH + 1))) == 0
    check_frames(episodes[21], seen[21], [7])


def test_the_browser_steps_back_and_forth_without_playing_the_history_again(tmp_path):
    episodes, _ = record(gymnasium.make("Uncopyable-v0"))
    reader = EpisodeReader(WorkerSetup(store_of(episodes[0]), ReplayOptions(), str(tmp_path), "/"))

    def look(episode, first):
        query = PictureQuery(episode=episode.episode_id, first=first, count=2, last=LENGTH, kind="screen")
        assert "fault" not in reader.pictures(query)

    look(episodes[-2], 6)
    assert steps_for(lambda: [look(episodes[-2], first) for first in (2, 8, 0, 4)]) == 2
    assert steps_for(lambda: [look(episodes[-1], first) for first in (8, 0)]) <= 5 * LENGTH


def test_live_simulators_and_pictures_are_bounded_and_what_was_dropped_is_drawn_again(monkeypatch):
    monkeypatch.setattr(rendering._PICTURES, "_most", 2000)
    episodes, seen = record(gymnasium.make("Drift-v0"), 10)
    for number in range(9, 0, -1):
        check_frames(episodes[number], seen[number], [9, 1])
    assert calls["open"] == 4 and len(rendering._PICTURES.listed()) <= 3
    clear_seek_caches()
    assert calls["open"] == 0


def test_what_is_kept_of_one_log_is_not_shown_for_an_altered_copy_of_it(tmp_path):
    episodes, seen = record(gymnasium.make("Drift-v0"), 5, sound := tmp_path / "sound")
    check_frames(episodes[3], seen[3], [LENGTH])
    check_env_at(episodes[3], seen[3], 2)
    altered = shutil.copytree(sound, tmp_path / "altered")
    alter(altered, "env_steps", lambda row: row.update(action=0), episode_id=episodes[1].episode_id, step=2)
    for episode in open_store(altered).episodes()[3:]:
        for look in (episode.frame, episode.env_at):
            with pytest.raises(DivergedError):
                look(2)


def test_an_episode_that_stands_alone_has_one_trial():
    episodes, seen = record(gymnasium.make("Drift-v0", carries=False))
    check_frames(episodes[20], seen[20], [1])
    assert steps_for(lambda: check_frames(episodes[20], seen[20], [3])) == 3
    assert steps_for(lambda: episodes[20].env_at(4)) == 4


def test_env_at_goes_on_from_a_copy_of_an_environment_that_can_be_copied():
    episodes, seen = record(gymnasium.make("Drift-v0"))
    check_env_at(episodes[20], seen[20], 5)
    assert steps_for(lambda: [check_env_at(episodes[20], seen[20], step) for step in (7, 2)]) == 8 + 3
    assert steps_for(lambda: check_env_at(episodes[22], seen[22], 1)) <= 8 * LENGTH
    assert calls["open"] == 0


def test_env_at_goes_on_from_a_copy_of_wrappers_that_keep_statistics():
    episodes, seen = record(gymnasium.wrappers.NormalizeObservation(gymnasium.make("Drift-v0", carries=False)))
    for number, most in ((20, 2 * HISTORY), (20, 4), (21, 8 * LENGTH)):
        calls.clear()
        assert episodes[number].env_at(4).current_observation.item() == seen[number][4] and calls["step"] <= most


def test_env_at_plays_the_history_again_where_a_copy_would_be_a_new_environment():
    episodes, seen = record(gymnasium.make("Uncopyable-v0"))
    check_env_at(episodes[20], seen[20], 5)
    assert 20 * LENGTH < steps_for(lambda: check_env_at(episodes[20], seen[20], 2)) <= 22 * LENGTH


def test_an_episode_of_one_life_needs_only_those_since_the_last_real_reset():
    episodes, seen = record(Lives(gymnasium.make("Drift-v0", carries=False)), 120)
    for number in (116, 117, 118, 119):
        assert steps_for(lambda number=number: check_frames(episodes[number], seen[number], [1, 0])) <= 3 * LENGTH
    assert steps_for(lambda: check_env_at(episodes[114], seen[114], 1, observations="env")) <= 4 * LENGTH


def test_an_export_of_lives_warns_only_if_it_lacks_one_since_the_last_real_reset(obench):
    episodes, _ = record(Lives(gymnasium.make("Drift-v0", carries=False)), 8)
    ids = [episode.episode_id for episode in episodes]
    assert "does not replay alone" not in obench("export", *ids[4:7], "--out", "game").err
    assert "does not replay alone" in obench("export", *ids[5:7], "--out", "lives").err
    obench("import", "game", "--store", "other")
    assert all(episode.verify().ok for episode in open_store("other").episodes())


def test_pictures_use_the_function_only_for_the_runs_that_need_it():
    plain, plain_seen = record(gymnasium.make("Drift-v0", carries=False), 2)
    own, own_seen = record(Drift(carries=False, stride=7), 2)
    made = []

    def make_env(name):
        made.append(name)
        return Drift(carries=False, stride=7, render_mode="rgb_array")

    check_frames(plain[1], plain_seen[1], [0, 6], make_env=make_env)
    assert not made
    check_frames(own[1], own_seen[1], [0, 6], make_env=make_env)
    assert set(made) == {own[1].game}


def test_pictures_use_the_function_where_the_registrys_environment_draws_none(monkeypatch):
    episodes, seen = record(gymnasium.make("Drift-v0", carries=False), 2)
    monkeypatch.setattr(Drift, "render", lambda self: picture_of(self._world[0]) if self.spec is None else None)
    check_frames(episodes[1], seen[1], [6], make_env=lambda: Drift(carries=False, render_mode="rgb_array"))


def test_env_at_uses_the_function_where_it_makes_the_recorded_environment():
    episodes, seen = record(gymnasium.make("Drift-v0", carries=False), 2)
    assert episodes[1].env_at(3, lambda: Drift(carries=False)).spec is None
    for other in (lambda: gymnasium.make("CartPole-v1"), lambda: Drift(carries=False, stride=7)):
        check_env_at(episodes[1], seen[1], 3, make_env=other)


def test_a_function_for_another_unregistered_environment_never_shows_a_sound_episode_as_diverged():
    episodes, _ = record(Uncopyable(), 2)
    with pytest.raises(CannotVerifyError):
        episodes[0].frame(5, make_env=lambda: Drift(stride=7, render_mode="rgb_array"))
