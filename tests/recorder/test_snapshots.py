"""A snapshot restores its game exactly, in any process and under another ale-py."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from observerbench import InputError, ObenchError, Snapshot, load_snapshot, record
from observerbench.inspection.episode import log_of
from observerbench.recorder.atari.snapshots import state_of
from observerbench.replay.atari.seek import read_inputs
from observerbench.replay.doctor.trace import readings, trace
from tests.support.policies import Constant
from tests.support.stores import steps_of
from tests.sweeps.restores import mismatches

RESTORE_ALL = """
import json, sys
from observerbench import load_snapshot
from observerbench.replay.doctor.trace import trace
jobs = json.load(sys.stdin)
print(json.dumps([trace(load_snapshot(f"{step}.msgpack").restore(), actions) for step, actions in jobs]))
"""


@pytest.mark.slow
def test_300_restores_in_another_process_and_shuffled_order_never_diverge():
    (episode,) = record("atari_pong", policy="random", sticky=0.25, max_steps=308).episodes
    inputs = read_inputs(log_of(episode))
    console = inputs.console_at(0)
    straight = [readings(console, 0.0)] + [readings(console, step.reward) for step in inputs.play(console)]
    roots = random.Random(0).sample(range(300), 300)
    for step in roots:
        episode.snapshot(step).save(f"{step}.msgpack")
    jobs = json.dumps([(step, inputs.rows[step : step + 8, 0].tolist()) for step in roots])
    done = subprocess.run([sys.executable, "-c", RESTORE_ALL], input=jobs, capture_output=True, text=True, check=True)
    for step, found in zip(roots, json.loads(done.stdout), strict=True):
        assert found == [{**straight[step], "reward": 0.0}, *straight[step + 1 : step + 9]], step


@pytest.mark.slow
@pytest.mark.parametrize("game", ["qbert", "tetris", "yars_revenge", "tic_tac_toe_3d", "amidar", "double_dunk"])
def test_games_with_hidden_state_restore_exactly(game):
    assert mismatches(game, 90, stride=17) == (6, [])


def test_the_settings_come_back_with_the_snapshot(obench):
    settings = {"game": "breakout", "hold": 7, "sticky": 0.6, "mode": 4, "difficulty": 1}
    (parent,) = record("atari", seed=8, max_steps=50, **settings).episodes
    obench("snapshot", parent.episode_id, "--step", 30, "--out", "root.msgpack")
    obench("record", "--from-snapshot", "root.msgpack", "--max-steps", 5)
    (child,) = obench.rows("select * from episodes join runs using (run_id) where parent_step is not null")
    assert settings.items() <= json.loads(child["settings"]).items()
    assert (child["parent_episode_id"], child["parent_step"], child["split"]) == (parent.episode_id, 30, "test")
    assert child["raw_frames"] == 35
    obench("replay", "--verify")
    assert "hold is 7" in obench("record", "--from-snapshot", "root.msgpack", "--hold", 4, status=2).err


def test_an_episode_from_a_snapshot_continues_its_parent(pong_run, store):
    parent = pong_run.episodes[0]
    parent.snapshot(100).save("root.msgpack")
    (child,) = record(from_snapshot="root.msgpack", max_steps=150).episodes
    columns = ["observation", "executed_actions", "ram", "rewards"]
    assert steps_of(store).select(columns).equals(steps_of(pong_run.store).slice(100, 150).select(columns))
    assert child.verify().ok
    assert np.array_equal(child.frame(140), parent.frame(240))
    assert state_of(child.snapshot(140)).inputs == state_of(parent.snapshot(240)).inputs


def test_state_from_another_ale_py_is_rebuilt_from_the_inputs_and_checked(pong_run):
    game = pong_run.episodes[0].snapshot(120).restore()
    game.step(2, hold=9)
    state = state_of(game.snapshot())
    foreign = replace(state, ale_version="0.99", state=b"bytes that this ale-py cannot read")
    actions = [2, 3, 0, 2] * 5
    assert trace(Snapshot(foreign).restore(), actions) == trace(game, actions)
    with pytest.raises(ObenchError, match=r"inputs gave another RAM.*0\.99"):
        Snapshot(replace(foreign, inputs=state.inputs[:-1])).restore()


def test_a_snapshot_of_another_rom_is_refused_before_ale_sees_it(pong_run):
    state = state_of(pong_run.episodes[0].snapshot(5))
    setup = replace(state.setup, cartridge=replace(state.setup.cartridge, game="breakout"))
    with pytest.raises(ObenchError, match="ROM hash differs"):
        Snapshot(replace(state, setup=setup)).restore()


def test_restored_games_are_independent_and_unbound_by_the_step_limit(pong_run):
    snapshot = pong_run.episodes[0].snapshot(300)
    first, second = snapshot.restore(), snapshot.restore()
    before = second.ram
    first.step(2)
    assert np.array_equal(second.ram, before)
    assert second.step(2).observation == first.observation


def test_a_finished_game_keeps_its_last_screen_and_refuses_a_step():
    (episode,) = record("atari_pong", policy=Constant(0), hold=60).episodes
    episode.snapshot(len(episode)).save("end.msgpack")
    game = load_snapshot("end.msgpack").restore()
    assert game.terminated
    assert np.array_equal(game.rgb, episode.frame(len(episode)))
    with pytest.raises(InputError, match="game is over"):
        game.step(0)


def test_an_action_of_9_is_refused(pong_run):
    with pytest.raises(InputError, match="from 0 to 5, found 9"):
        pong_run.episodes[0].snapshot(0).restore().step(9)
