"""Pong against the published results, stock Gymnasium and the observation contract."""

import json

import gymnasium
import numpy as np
import pytest

from observerbench import Decision, InputError, Prediction, record
from observerbench.inspection.episode import log_of
from observerbench.recorder.atari.emulator import ale_py
from observerbench.recorder.games import pong
from observerbench.replay.atari.seek import read_inputs
from observerbench.schemas.observation import unpack_boxes
from tests.support.policies import Constant, Spy
from tests.support.stores import steps_of


def stock(seed, **options):
    ale_py()
    env = gymnasium.make("ALE/Pong-v5", frameskip=1, **options)
    env.reset(seed=seed)
    return env


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "deadband", "decisions", "noops", "scored", "lost"),
    [(36, 2, 500, 11, 0, 7), (36, 4, 500, 11, 0, 4), (50, 4, 5000, 24, 12, 12)],
)
def test_track_gives_the_published_results(seed, deadband, decisions, noops, scored, lost):
    run = record("atari_pong", seed=seed, deadband=deadband, max_steps=decisions)
    (row,) = run.store.sql(
        """select steps, reset_frames, count(*) filter (event = 'point_scored'), count(*) filter (event = 'point_lost')
        from episodes join events using (episode_id) group by all"""
    ).to_pylist()
    assert list(row.values()) == [decisions, noops, scored, lost]


@pytest.mark.slow
@pytest.mark.parametrize("sticky", [0, 0.25, 1])
def test_stock_gymnasium_has_the_same_ram_and_rgb_at_every_step(sticky, store):
    (episode,) = record("atari_pong", policy=Spy([4, 1, 9, 60, 2]), seed=3, sticky=sticky, max_steps=90).episodes
    env = stock(3, repeat_action_probability=sticky)
    for _ in range(np.random.default_rng(3).integers(0, 31)):
        env.step(0)
    inputs = read_inputs(log_of(episode))
    console = inputs.console_at(0)
    for row, _ in zip(steps_of(store).to_pylist(), inputs.play(console), strict=True):
        frames = [env.step(row["requested_action"]) for _ in range(row["hold_frames"])]
        assert row["rewards"] == [frame[1] for frame in frames]
        assert row["ram"] == env.unwrapped.ale.getRAM().tobytes()
        assert np.array_equal(console.rgb, frames[-1][0])
    assert np.array_equal(episode.frame(len(episode)), frames[-1][0])


@pytest.mark.parametrize("hold", [1, 4, 8])
def test_the_executed_actions_give_the_same_ram_in_an_emulator_without_stickiness(hold, store):
    record("atari_pong", policy="random", hold=hold, noop_max=0, max_steps=150)
    env, rows = stock(99, repeat_action_probability=0), steps_of(store).to_pylist()
    for row in rows:
        for action in row["executed_actions"]:
            env.step(action)
        assert row["ram"] == env.unwrapped.ale.getRAM().tobytes()
        assert row["sticky_frames"] == sum(action != row["requested_action"] for action in row["executed_actions"])
    assert sum(row["sticky_frames"] for row in rows) > 10


def test_a_game_ends_inside_a_hold_and_each_point_keeps_its_frame():
    run = record("atari_pong", policy=Constant(Decision(0, 60)), noop_max=0)
    env, points, over = stock(0), [], False
    while not over:
        _, reward, over, _, info = env.step(0)
        points += [info["episode_frame_number"] - 1] * bool(reward)
    events = run.store.sql("select step, raw_frame, event from events order by raw_frame").to_pylist()
    assert events == [{"step": frame // 60, "raw_frame": frame, "event": "point_lost"} for frame in points]
    assert run.store.sql("select raw_frames, total_reward, end_reason from episodes").to_pylist() == [
        {"raw_frames": points[-1] + 1, "total_reward": -21, "end_reason": "terminated"}
    ]


@pytest.mark.parametrize("source", ["ram", "vision"])
def test_the_log_holds_exactly_what_the_actor_saw(source):
    spy = Spy([4, 7, 1])
    run = record("atari_pong", policy=spy, observation=source, max_steps=200)
    logged = run.store.sql("select to_json(observation) as seen from steps order by step")["seen"].to_pylist()
    assert [json.dumps(json.loads(text)) for text in logged] == [json.dumps(seen) for seen in spy.seen]


def test_the_first_observation_has_the_contracts_keys_and_nothing_else():
    record("atari_pong", policy=(spy := Spy()), hold=5, sticky=0.5, noop_max=0, max_steps=1)
    (seen,) = spy.seen
    objects, history, candidates = seen.pop("objects"), seen.pop("history"), seen.pop("candidate_actions")
    assert seen == {
        "schema_version": "atari-object-observation-v1",
        "extractor_version": "pong-ocatari-derived-v1",
        "game": "ALE/Pong-v5",
        "observation_source": "ram",
        "coordinates": {
            "width_px": 160,
            "height_px": 210,
            "origin": "top_left",
            "x_positive": "right",
            "y_positive": "down",
            "bbox_format": "x_y_width_height",
            "velocity_unit": "pixels_per_raw_frame",
        },
        "control": {
            "requested_hold_frames": 5,
            "sticky_action_probability": 0.5,
            "last_requested_action_id": None,
            "last_executed_action_id": None,
        },
        "events_observed": [],
    }
    assert objects[2] == {
        "id": "ball",
        "kind": "ball",
        "present": False,
        "bbox": None,
        "velocity": None,
        "velocity_valid": False,
        "sample_interval_raw_frames": None,
        "age_since_last_seen_raw_frames": None,
    }
    assert history == [{"offset_raw_frames": 0, "boxes": {item["id"]: item["bbox"] for item in objects}}]
    assert candidates[4] == {"id": 4, "ale_meaning": "RIGHTFIRE", "effect": "up", "hold_raw_frames": 5}


def test_the_tracker_follows_the_contract_with_varying_holds(store):
    record("atari_pong", policy=(spy := Spy([4, 7, 1, 13])), max_steps=250)
    rows, last_seen, past = steps_of(store).to_pylist(), {}, []
    for before, row, seen in zip([None, *rows], rows, spy.seen, strict=False):
        frame, boxes = row["raw_frame"], {item["id"]: item["bbox"] for item in seen["objects"]}
        assert seen["events_observed"] == (before["events"] if before else [])
        assert seen["control"]["last_requested_action_id"] == (before and before["requested_action"])
        assert seen["control"]["requested_hold_frames"] == 4
        if seen["events_observed"]:
            past = [(then, {**old, "ball": None}) for then, old in past]
        for item in seen["objects"]:
            box, old = item["bbox"], past[-1][1][item["id"]] if past else None
            frames = frame - past[-1][0] if box and old else None
            assert item["velocity"] == (frames and [(box[axis] - old[axis]) / frames for axis in (0, 1)])
            assert (item["sample_interval_raw_frames"], item["velocity_valid"]) == (frames, frames is not None)
            last_seen |= {item["id"]: frame} if box else {}
            age = frame - last_seen[item["id"]] if item["id"] in last_seen else None
            assert item["age_since_last_seen_raw_frames"] == age
        past = [*past, (frame, boxes)][-4:]
        assert seen["history"] == [{"offset_raw_frames": then - frame, "boxes": old} for then, old in past]
    assert sum(bool(row["events"]) for row in rows) > 3


@pytest.mark.parametrize(
    ("byte", "player", "opponent"),
    [
        (33, None, None),
        (34, (140, 34, 4, 1), (16, 34, 4, 1)),
        (46, (140, 34, 4, 13), (16, 34, 4, 13)),
        (47, (140, 34, 4, 15), (16, 34, 4, 14)),
        (100, (140, 87, 4, 15), (16, 85, 4, 15)),
        (206, (140, 193, 4, 1), (16, 191, 4, 3)),
        (207, None, (16, 192, 4, 2)),
        (209, None, None),
    ],
)
def test_paddles_from_ram_are_clipped_to_the_field(byte, player, opponent):
    assert pong.ram_boxes(bytes([byte] * 128))[:2] == (player, opponent)


def test_vision_finds_the_tight_box_of_any_shape_inside_the_field_only():
    screen = np.zeros((210, 160), np.uint8)
    screen[[33, 194], :] = 14
    screen[40, 7] = screen[43, 2] = 14
    screen[190:200, 140:144] = 200
    assert unpack_boxes(b"".join(pong.boxes_on_screen(screen.tobytes()))) == ((140, 190, 4, 4), None, (2, 40, 6, 4))


def test_vision_boxes_are_the_bounds_of_scattered_pixels():
    chance = np.random.default_rng(0)
    for _ in range(300):
        screen = np.zeros((210, 160), np.uint8)
        for colour in (200, 56, 14):
            count, (top, left) = chance.integers(1, 7), chance.integers((34, 0), (191, 157))
            screen[top + chance.integers(4, size=count), left + chance.integers(4, size=count)] = colour
        for colour, box in zip((200, 56, 14), pong.boxes_on_screen(screen.tobytes()), strict=True):
            ys, xs = np.nonzero(screen == colour)
            assert pong.BOX.unpack(box) == (xs.min(), ys.min(), np.ptp(xs) + 1, np.ptp(ys) + 1)


def test_vision_never_reads_boxes_from_ram(monkeypatch):
    monkeypatch.delattr(pong, "boxes_in_ram")
    run = record("atari_pong", observation="vision", max_steps=60)
    assert run.store.sql("select max(height) as h from objects where object = 'player'")["h"].to_pylist() == [16]


def test_nothing_that_the_actor_does_to_its_dictionary_changes_anything(store):
    def wreck(value):
        for item in list(value.values() if isinstance(value, dict) else value):
            if isinstance(item, dict | list):
                wreck(item)
        value.clear()

    class Vandal(Spy):
        def act(self, observation):
            action = super().act(observation)
            wreck(observation)
            return action

    policies = Spy(), Vandal()
    runs = [record("atari_pong", policy=policy, max_steps=120) for policy in policies]
    assert policies[0].seen == policies[1].seen
    assert steps_of(store, runs[0].run_id).equals(steps_of(store, runs[1].run_id))


def test_an_episode_depends_only_on_its_seed_whose_last_digit_is_its_split(store):
    spy = Spy()
    run = record("atari_pong", policy=spy, seed=15, episodes=6, max_steps=20)
    assert [episode.split for episode in run.episodes] == ["train", *["development"] * 2, *["test"] * 2, "train"]
    assert not set(spy.seeds) & set(range(15, 21))
    alone = record("atari_pong", policy=Spy(), seed=17, max_steps=20)
    assert steps_of(store, alone.run_id).equals(steps_of(store, run.run_id).slice(40, 20))


@pytest.mark.parametrize(
    "answer", [9, -1, 2.0, True, None, "2", Decision(6), Decision(2, 0), Decision(2, 61)], ids=repr
)
def test_a_bad_answer_is_named_and_never_replaced(answer, obench):
    with pytest.raises(InputError, match=r"'constant' gave a bad answer at step 0.*must be an integer from"):
        record("atari_pong", policy=Constant(answer))
    assert obench.rows("select steps, end_reason from episodes") == [{"steps": 0, "end_reason": "error"}]


def test_predictions_are_logged_apart_from_rewards():
    answer = Decision(np.int64(2), predictions=[Prediction(2, np.float32(0.5), np.array([0.25, 0, 0.75]))])
    run = record("atari_pong", policy=Constant(answer), max_steps=2)
    assert run.store.sql("select step, predictor, action, value, probabilities from predictions").to_pylist() == [
        {"step": step, "predictor": "constant", "action": 2, "value": 0.5, "probabilities": [0.25, 0, 0.75]}
        for step in (0, 1)
    ]
    with pytest.raises(InputError, match="value cannot be 'high'"):
        Prediction(2, "high")
