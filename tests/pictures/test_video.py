"""`obench replay --video`, decoded and compared with stock Gymnasium."""

import sys
from fractions import Fraction
from itertools import chain

import av
import gymnasium
import numpy as np
import pytest
from PIL import Image, ImageColor, ImageSequence

from observerbench import Decision, record
from observerbench.pictures.overlay import COLOURS
from observerbench.pictures.video import save_video
from observerbench.recorder.atari.cartridges import all_games
from observerbench.schemas.errors import InputError
from tests.support.pictures import Camera, decoded, play, spoiled, stock_atari, stock_frames


class Uneven:
    name = "uneven"
    steps = 0

    def act(self, observation):
        self.steps += 1
        return Decision(2 + self.steps % 2, hold=1 + self.steps % 7)


@pytest.fixture(scope="module")
def pong_frames(pong_run):
    return stock_frames("Pong", pong_run.store, pong_run.episodes[0])


@pytest.fixture
def film(obench, pong_run):
    def filmed(*flags, status=0):
        return obench("replay", pong_run.episodes[0].episode_id, "--store", pong_run.store.path, *flags, status=status)

    return filmed


def assert_rate(path, frames, fps=60):
    with av.open(path) as container:
        (stream,) = container.streams
        assert stream.average_rate == fps
        assert stream.duration * stream.time_base == frames / Fraction(fps)
        times = [frame.pts * frame.time_base for frame in container.decode(stream)]
    assert times == [index / Fraction(fps) for index in range(frames)]


@pytest.mark.parametrize(("task", "name"), [("atari_pong", "Pong"), ("atari", "Pacman"), ("atari", "Qbert")])
def test_a_lossless_video_has_every_raw_frame_exactly_at_60_fps(obench, store, task, name):
    (episode,) = record(task, game=name, policy=Uneven(), max_steps=60, seed=2).episodes
    obench("replay", "--video", "out.mp4", "--lossless")
    expected = list(chain.from_iterable(stock_frames(name, store, episode)))
    assert np.array_equal(decoded("out.mp4"), expected)
    assert_rate("out.mp4", obench.rows("select raw_frames from episodes")[0]["raw_frames"])


def test_steps_and_scale_choose_and_enlarge_the_frames(film, pong_frames):
    film("--video", "out.mp4", "--lossless", "--steps", "200:210", "--scale", 2)
    expected = np.kron(np.concatenate(pong_frames[200:210]), np.ones((1, 2, 2, 1), np.uint8))
    assert np.array_equal(decoded("out.mp4"), expected)


def test_the_default_video_is_in_the_form_that_browsers_play(film, pong_frames, tmp_path):
    film("--video", "a:b [1].MP4", "--steps", "50:60")
    path = tmp_path / "a:b [1].MP4"
    with av.open(str(path)) as container:
        assert (container.streams[0].codec.name, container.streams[0].pix_fmt) == ("h264", "yuv420p")
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    assert np.abs(np.array(decoded(path), int) - np.concatenate(pong_frames[50:60])).mean() < 3
    assert_rate(str(path), 40)


def test_a_gif_keeps_the_speed_and_the_colours_with_five_frames_of_six(film, pong_frames):
    film("--video", "out.gif", "--steps", "0:30")
    with Image.open("out.gif") as gif:
        frames = [(np.array(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)]
        assert gif.info["loop"] == 0
    expected = np.delete(np.concatenate(pong_frames[:30]), np.s_[1::6], axis=0)
    assert np.array_equal([pixels for pixels, _ in frames], expected)
    assert np.array_equal(decoded("out.gif"), expected)
    assert sum(duration for _, duration in frames) == 2000


def test_the_overlay_outlines_what_the_actor_last_saw_and_marks_sticky_frames(film, pong_run, pong_frames):
    chosen = f"episode_id = '{pong_run.episodes[0].episode_id}' and observation.objects[3].present"
    query = f"from steps where {chosen} and sticky_frames between 1 and 3 order by step limit 1"
    (row,) = pong_run.store.sql(query).to_pylist()
    film("--video", "out.mp4", "--lossless", "--overlay", "--steps", f"{row['step']}:{row['step'] + 1}")
    for frame, screen, executed in zip(
        decoded("out.mp4"), pong_frames[row["step"]], row["executed_actions"], strict=True
    ):
        assert (frame[:630:3, ::3] != screen).any(axis=2).mean() < 0.02
        for item in row["observation"]["objects"]:
            x, y, width, height = (3 * value for value in item["bbox"])
            colour = ImageColor.getrgb(COLOURS[item["id"]])
            assert tuple(frame[y - 1, x - 1]) == tuple(frame[y + height, x + width]) == colour
            vx, vy = item["velocity"]
            assert tuple(frame[round(y + height / 2 + 20 * vy), round(x + width / 2 + 20 * vx)]) == colour or not vy
        amber = (frame[630:] == (255, 176, 32)).all(axis=2).any()
        assert amber == (executed != row["requested_action"])


def test_a_wrapped_atari_episode_gives_the_frames_that_its_frame_skip_hid(store):
    episode, observations = play(stock_atari("Breakout"), store, 30)
    save_video(episode, "out.mp4", lossless=True)
    frames = decoded("out.mp4")
    assert len(frames) == 120
    assert np.array_equal(frames[3::4], observations[1:])


def test_an_episode_from_a_snapshot_starts_there(pong_run):
    pong_run.episodes[0].snapshot(100).save("root.msgpack")
    (episode,) = record(from_snapshot="root.msgpack", max_steps=10).episodes
    save_video(episode, "child.mp4", lossless=True)
    save_video(pong_run.episodes[0], "parent.mp4", lossless=True, steps=slice(100, 110))
    assert np.array_equal(decoded("child.mp4"), decoded("parent.mp4"))


def test_other_environments_give_a_frame_for_each_step_at_their_own_rate(store):
    slow, absurd = Camera(), Camera()
    slow.metadata, absurd.metadata = {"render_fps": 7.5}, {"render_fps": "fast"}
    for env, fps in ((absurd, 30), (slow, 7.5), (gymnasium.make("CartPole-v1", render_mode="rgb_array"), 50)):
        episode, pictures = play(env, store, 6)
        save_video(episode, "out.mp4", lossless=True, steps=slice(2, None))
        assert np.array_equal(decoded("out.mp4"), pictures[3:])
        assert_rate("out.mp4", 4, fps)
        save_video(episode, "out.gif")
        with Image.open("out.gif") as gif:
            assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 6000 / fps


@pytest.mark.parametrize("name", ["out.mp4", "out.gif"])
def test_pictures_with_odd_sides_and_many_colours_can_be_filmed(store, name):
    episode, _ = play(Camera(), store, 4)
    save_video(episode, name, overlay=True, scale=3)
    assert len(decoded(name)) == 4


def test_a_divergence_fails_the_video_and_keeps_the_old_file(obench, pong_run, store, tmp_path):
    episode_id = spoiled(pong_run, store, 20, screen_digest=1)
    (tmp_path / "out.mp4").write_text("old")
    assert "diverged from its recording at step 20" in obench("replay", episode_id, "--video", "out.mp4", status=1).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "out.mp4"]
    assert (tmp_path / "out.mp4").read_text() == "old"


def test_with_verify_the_result_is_logged_and_only_a_match_is_filmed(obench, pong_run, store, tmp_path):
    episode_id = spoiled(pong_run, store, 20, reward=5.0)
    obench("replay", episode_id, "--verify", "--video", "good.mp4", "--steps", ":10")
    obench("replay", episode_id, "--verify", "--video", "bad.mp4", "--steps", ":30", status=1)
    assert [path.name for path in tmp_path.glob("*.mp4")] == ["good.mp4"]
    assert [row["outcome"] for row in obench.rows("from verifications order by checked_at")] == ["match", "diverged"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--video out.avi", "must end in .mp4 or .gif"),
        ("--video out.gif --lossless", "cannot be lossless"),
        ("--video out.mp4 --scale 0", "from 1 to 16"),
        ("--video out.mp4 --steps 300:", "has 300 steps"),
        ("--overlay", "Add --video"),
        ("--video out.mp4 --all", "ids or --all"),
    ],
)
def test_bad_flags_are_refused_by_name(film, tmp_path, flags, message):
    assert message in film(*flags.split(), status=2).err
    assert not list(tmp_path.iterdir())


def test_a_video_is_of_one_episode(obench, pong_run):
    refused = obench("replay", "--video", "out.mp4", "--store", pong_run.store.path, status=2)
    assert f"Name one, such as {pong_run.episodes[0].episode_id}" in refused.err


def test_steps_with_a_stride_are_refused(pong_run):
    with pytest.raises(InputError, match="without a stride"):
        save_video(pong_run.episodes[0], "out.mp4", steps=slice(0, 10, 2))


@pytest.mark.parametrize(("library", "name"), [("av", "out.mp4"), ("PIL", "out.gif")])
def test_without_the_extra_the_message_says_how_to_install_it(film, monkeypatch, library, name):
    monkeypatch.setitem(sys.modules, library, None)
    for module in ("mp4", "gif", "pillow"):
        monkeypatch.delitem(sys.modules, f"observerbench.pictures.{module}", raising=False)
    assert 'pip install ".[view]"' in film("--video", name, status=2).err


@pytest.mark.sweep
@pytest.mark.parametrize("game", all_games())
def test_every_game_can_be_filmed_exactly(obench, game):
    (episode,) = record("atari", game=game, policy="random", max_steps=20).episodes
    save_video(episode, "out.mp4", lossless=True)
    save_video(episode, "overlaid.mp4", overlay=True, scale=1)
    frames = decoded("out.mp4")
    assert len(frames) == len(decoded("overlaid.mp4")) == obench.rows("from episodes")[0]["raw_frames"]
    assert np.array_equal(frames[-1], episode.frame(len(episode)))
