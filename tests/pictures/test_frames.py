"""Single pictures: `Episode.frame` and `obench show --png`."""

import gymnasium
import numpy as np
import pytest
from PIL import Image

from observerbench import open_store, start_run
from observerbench.schemas.errors import CannotVerifyError, DivergedError, InputError
from tests.support.environments import Counter
from tests.support.pictures import Camera, play, spoiled, stock_frames
from tests.support.stores import alter


def test_png_is_the_screen_that_stock_gymnasium_shows_before_the_step(obench, pong_run):
    episode = pong_run.episodes[0]
    frames = stock_frames("Pong", pong_run.store, episode)
    for step in (1, 150, 300):
        obench("show", episode.episode_id, "--step", step, "--png", "new/step.png", "--store", pong_run.store.path)
        assert np.array_equal(Image.open("new/step.png"), frames[step - 1][-1])


def test_drawing_without_a_display_prints_no_error(obench, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    with start_run() as run:
        env = run.wrap(gymnasium.make("CartPole-v1"))
        env.reset(seed=0)
        env.step(0)
    assert obench.process("show", run.run_id, "--step", 0, "--png", "pole.png").err == "Wrote pole.png.\n"


@pytest.mark.parametrize(("flags", "message"), [((), "needs a step"), (("--step", 301), "from 0 to 300")])
def test_png_needs_a_step_that_the_episode_has(obench, pong_run, tmp_path, flags, message):
    episode_id = pong_run.episodes[0].episode_id
    assert message in obench("show", episode_id, *flags, "--png", "a.png", "--store", pong_run.store.path, status=2).err
    assert not list(tmp_path.iterdir())


def test_a_picture_that_differs_from_the_recording_is_not_written(obench, pong_run, store, tmp_path):
    episode_id = spoiled(pong_run, store, 9, screen_digest=1)
    assert "diverged" in obench("show", episode_id, "--step", 10, "--png", "a.png", status=1).err
    assert not (tmp_path / "a.png").exists()


def grey(plane):
    return np.dstack([plane] * 3)


@pytest.mark.parametrize(
    ("env", "picture_of"),
    [
        (Camera(), lambda seen: seen),
        (Camera(nested=True), lambda seen: seen["image"]),
        (Camera((20, 30)), grey),
        (Camera((20, 30, 1)), grey),
        (Camera((3, 20, 30)), lambda seen: seen.transpose(1, 2, 0)),
        (Camera((4, 20, 30)), lambda seen: grey(seen[-1])),
        (Camera((4, 20, 30, 3)), lambda seen: seen[-1]),
    ],
    ids=["colour", "in a dictionary", "grey", "one channel", "channels first", "grey stack", "colour stack"],
)
def test_stored_images_are_the_pictures(store, env, picture_of):
    episode, observations = play(env, store, 3)
    for step, seen in enumerate(observations):
        assert np.array_equal(episode.frame(step), picture_of(seen))


def test_a_stack_of_three_grey_frames_is_not_taken_for_colour(store):
    camera = gymnasium.make(gymnasium.envs.registration.EnvSpec("Camera-v0", Camera, kwargs={"shape": (20, 30)}))
    episode, observations = play(gymnasium.wrappers.FrameStackObservation(camera, 3), store, 3)
    for step, seen in enumerate(observations):
        assert np.array_equal(episode.frame(step), grey(seen[-1]))


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1"])
def test_an_environment_without_stored_images_is_rendered_again(store, name):
    episode, pictures = play(gymnasium.make(name, render_mode="rgb_array"), store, 8)
    assert not np.array_equal(pictures[0], pictures[-1])
    for step in (0, len(episode) // 2, len(episode)):
        assert np.array_equal(episode.frame(step), pictures[step])


@pytest.mark.parametrize("change", [{"reward": 2.0}, {"next_observation": [0.0] * 4}])
def test_rendering_stops_where_the_environment_leaves_the_recording(store, change):
    episode, _ = play(gymnasium.make("CartPole-v1"), store, 8)
    alter(store, "env_steps", lambda row: row.update(change), step=4)
    episode = open_store(store).episode(episode.episode_id)
    assert episode.frame(4).shape == (400, 600, 3)
    with pytest.raises(DivergedError, match="at step 4"):
        episode.frame(5)


def test_an_environment_with_no_pictures_says_why(store):
    episode, _ = play(Counter(), store, 3)
    with pytest.raises(CannotVerifyError, match="Cannot rebuild Counter"):
        episode.frame(1)
    with pytest.raises(InputError, match="stored no images, and renders none"):
        episode.frame(1, make_env=Counter)


def test_a_copy_of_cartpoles_vector_is_drawn_alone_and_as_the_vector_draws_it(monkeypatch):
    envs, bare = (gymnasium.make_vec("CartPole-v1", 3, render_mode=mode) for mode in (None, "rgb_array"))
    with start_run() as run:
        for one in (run.wrap(envs), bare):
            one.reset(seed=0)
            for _ in range(5):
                one.step(np.array([0, 1, 1]))
    expected, drawn, render = bare.render(), [], type(bare).render
    monkeypatch.setattr(type(bare), "render", lambda self: drawn.append(self.num_envs) or render(self))
    assert np.array_equal([episode.frame(5) for episode in run.episodes], expected)
    assert drawn == [1, 1, 1]
