import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from observerbench import InputError, ObenchError, open_store, record, verify_episodes
from observerbench.inspection.episode import log_of
from observerbench.recorder.jobs.execution import Execution
from observerbench.replay.verify import verify_logs
from tests.support.stores import alter, cartpole_run, copy_store, rewrite


@pytest.fixture
def episode_id(pong_run, store):
    return copy_store(pong_run.store, store).episodes()[0].episode_id


def flip(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


def verify(store, episode_id):
    return open_store(store).episode(episode_id).verify()


def test_a_match_is_reported_and_logged(episode_id, obench):
    result = obench("replay", "--verify")
    assert f"{episode_id}  match  300 steps" in result.out
    assert "latest run" in result.err
    obench("replay", "--steps", "0:3")
    assert (
        obench.rows("select outcome, steps_checked from verifications")
        == [{"outcome": "match", "steps_checked": 300}] * 2
    )


@pytest.mark.parametrize(
    ("channel", "field", "edit"),
    [
        ("rgb", "screen_digest", lambda row: row.update(screen_digest=row["screen_digest"] ^ 1)),
        ("ram", "ram[49]", lambda row: row.update(ram=flip(row["ram"], 49))),
        ("ram", "ram_digest", lambda row: row.update(ram_digest=row["ram_digest"] ^ 1)),
        ("rewards", "rewards[2]", lambda row: row.update(rewards=[0, 0, 1, 0])),
        ("rewards", "reward", lambda row: row.update(reward=1.0)),
        ("events", "events", lambda row: row.update(events=["point_scored"])),
        ("terminated", "terminated", lambda row: row.update(terminated=True)),
        ("truncated", "truncated", lambda row: row.update(truncated=True)),
        ("executed_actions", "executed_actions[3]", lambda row: row["executed_actions"].__setitem__(3, 5)),
        ("executed_actions", "executed_actions", lambda row: row.update(requested_action=5)),
        ("requested_action", "requested_action", lambda row: row.update(requested_action=9)),
        (
            "observation",
            "observation.objects[0].velocity[1]",
            lambda row: row["observation"]["objects"][0]["velocity"].__setitem__(1, 0.125),
        ),
        ("observation", "observation.game", lambda row: row["observation"].update(game="Tennis")),
    ],
)
def test_one_altered_value_is_named_by_step_and_channel(channel, field, edit, episode_id, store):
    alter(store, "atari_steps", edit, episode_id=episode_id, step=41)
    result = verify(store, episode_id)
    assert (result.outcome, result.step, result.channel, result.steps_checked) == ("diverged", 41, channel, 41)
    assert result.field.startswith(field)
    assert result.recorded != result.replayed
    assert not result


def test_the_report_gives_both_values_and_a_command_that_works(episode_id, store, obench):
    true = obench("show", episode_id, "--step", 41, "--json").json()["ram"]
    alter(store, "atari_steps", lambda row: row.update(ram=flip(row["ram"], 49)), episode_id=episode_id, step=41)
    report = obench("replay", "--verify", status=1).out
    byte = bytes.fromhex(true)[49]
    assert f"{episode_id}  diverged at step 41, channel ram\n  ram[49]: recorded {byte ^ 1}, replayed {byte}" in report
    assert "requested_action" in obench(*report.split("obench ")[1].splitlines()[0].split()).out
    assert obench.rows("select step, channel from verifications where outcome = 'diverged'") == [
        {"step": 41, "channel": "ram"}
    ]


@pytest.mark.parametrize(
    "edit",
    [
        lambda row: row.update(state=flip(row["state"], 200)),
        lambda row: row.update(state=b"nonsense"),
        lambda row: row.update(rgb_digest=1),
        lambda row: row.update(previous_action=5),
        lambda row: row.update(tracker=b""),
    ],
)
def test_a_bad_checkpoint_is_found_and_seeking_still_gives_the_true_frame(edit, episode_id, store, pong_run):
    alter(store, "checkpoints", edit, episode_id=episode_id, step=128)
    result = verify(store, episode_id)
    assert (result.outcome, result.step, result.channel) == ("diverged", 128, "checkpoint")
    assert np.array_equal(open_store(store).episode(episode_id).frame(150), pong_run.episodes[0].frame(150))


@pytest.mark.parametrize(
    ("table", "edit", "step", "channel"),
    [
        ("episode_starts", lambda row: row["atari"].update(rgb_digest=1), 0, "rgb"),
        ("episode_starts", lambda row: row["atari"].update(reset_frames=1), 0, "ram"),
        ("episode_starts", lambda row: row.update(seed=8), 0, "start"),
        ("episode_starts", lambda row: row.update(split="test"), 0, "start"),
        ("episode_ends", lambda row: row.update(total_reward=21.0), 300, "end"),
        ("episode_ends", lambda row: row.update(reason="terminated"), 300, "end"),
        (
            "episode_ends",
            lambda row: row["final_observation"]["control"].update(last_requested_action_id=5),
            300,
            "observation",
        ),
    ],
)
def test_the_start_and_the_end_are_checked(table, edit, step, channel, episode_id, store):
    alter(store, table, edit)
    result = verify(store, episode_id)
    assert (result.outcome, result.step, result.channel) == ("diverged", step, channel)


@pytest.mark.parametrize(
    ("table", "change"),
    [
        ("atari_steps", lambda rows: rows.slice(0, 0)),
        ("atari_steps", lambda rows: rows.drop_columns("ram")),
        ("atari_steps", lambda rows: rows.take([index for index in range(len(rows)) if index != 17])),
        ("atari_steps", lambda rows: rows.take([0, *range(len(rows))])),
        ("atari_steps", lambda rows: rows.slice(0, 290)),
        ("checkpoints", lambda rows: rows.slice(1)),
    ],
    ids=["empty", "column", "step", "repeat", "tail", "checkpoint"],
)
def test_a_log_that_lacks_something_is_never_a_match(table, change, episode_id, store):
    rewrite(store, table, change)
    assert verify(store, episode_id).outcome == "damaged"


def test_an_episode_without_steps_cannot_be_verified(obench):
    with pytest.raises(ObenchError):
        record("atari_pong", policy=type("Mute", (), {"name": "mute", "act": lambda self, seen: None})())
    assert "no steps" in obench("replay", "--verify", status=3).out


def test_another_rom_is_named(episode_id, store, obench):
    alter(store, "episode_starts", lambda row: row["atari"]["setup"]["cartridge"].update(rom_sha256="0" * 64))
    assert "ROM hash differs" in obench("replay", "--verify", status=3).out


def test_another_ale_py_is_named_and_its_state_bytes_are_never_used(episode_id, store):
    alter(store, "run_starts", lambda row: row["software"].update(ale_py_version="0.99"))
    alter(store, "checkpoints", lambda row: row.update(ale_version="0.99", state=b"unreadable"))
    result = verify(store, episode_id)
    assert result.ok
    assert "ale-py version differs: 0.99" in result.detail


def test_seeking_refuses_a_frame_that_does_not_match(episode_id, store):
    alter(store, "atari_steps", lambda row: row.update(screen_digest=0), step=140)
    with pytest.raises(ObenchError, match="diverged from its recording at step 140"):
        open_store(store).episode(episode_id).frame(150)


def test_steps_narrows_the_check_and_says_so(episode_id, store, obench):
    alter(store, "atari_steps", lambda row: row.update(reward=1.0), step=250)
    assert "Only steps 100:200 of 300" in obench("replay", episode_id, "--verify", "--steps", "100:200").out
    obench("replay", episode_id, "--verify", "--steps", "200:", status=1)
    obench("replay", episode_id, "--verify", "--steps", "400:500", status=2)


def test_anything_but_episodes_is_refused_and_none_give_no_results(pong_run):
    for given in (pong_run, [pong_run.episodes[0].episode_id]):
        with pytest.raises(InputError, match="Expected episodes"):
            verify_episodes(given)
    assert verify_episodes([]) == []


@pytest.mark.slow
def test_one_long_episode_verifies_in_parallel_with_the_same_findings(store):
    (episode,) = record("atari_pong", max_steps=1100).episodes
    assert verify_episodes([episode], workers=2)[0].steps_checked == 1100
    faults = [
        ("atari_steps", lambda row: row.update(screen_digest=0), 1050),
        ("checkpoints", lambda row: row.update(state=b"nonsense"), 512),  # where two stretches meet
        ("atari_steps", lambda row: row.update(reward=1.0), 511),
    ]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for table, edit, step in faults:
            alter(store, table, edit, step=step)
            log = log_of(open_store(store).episodes()[0])
            (parallel,), (serial,) = verify_logs([log], Execution(2, pool)), verify_logs([log])
            assert (parallel.step, parallel.channel, parallel.field) == (step, serial.channel, serial.field)
            assert serial.step == step


def test_a_match_of_some_steps_takes_the_place_only_of_a_match_of_fewer(obench):
    (episode,) = record("atari_pong", max_steps=9).episodes
    for steps, standing in (("0:2", 2), ("0:5", 5), ("0:3", 5), ("0:9", 9), ("0:8", 9)):
        obench("replay", episode.episode_id, "--verify", "--steps", steps)
        assert obench("show", episode.episode_id, "--json").json()["verification"]["steps_checked"] == standing


def test_many_matches_are_counted_on_one_line(obench):
    for _ in range(5):
        cartpole_run(episodes=1)
    (line,) = obench("replay", "--verify", "--all").out.splitlines()
    assert line.endswith(f" and 4 more  match  {sum(map(len, open_store().episodes()))} steps")
    assert len(obench("replay", "--verify", "--all", "--json").json()) == 5
