import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

from observerbench import InputError, Snapshot, branch_episodes, open_store, record, record_branch
from observerbench.recorder.atari.snapshots import state_of
from observerbench.recorder.atari.starts import from_state
from observerbench.replay.atari.trials.fork import Fork
from tests.effects import stock
from tests.support.cli import COMMAND
from tests.support.stores import alter, rewrite

BY_SEED = """select seed, b.* exclude (root_id, episode_id) from branches b join episodes using (episode_id)
    order by seed, step, sample, action"""
QUICK = "--warmup", 5, "--stride", 10, "--horizon", 10


def rows(store, query=BY_SEED):
    return open_store(store).sql(query).to_pylist()


@pytest.mark.parametrize(
    ("seed", "episodes", "warmup", "roots"), [(2, 1, 50, 2), pytest.param(0, 4, 20, 20, marks=pytest.mark.sweep)]
)
def test_outcomes_equal_those_of_replaying_from_the_seed_in_stock_gymnasium(store, seed, episodes, warmup, roots):
    run = record("atari_pong", seed=seed, episodes=episodes, max_steps=70)
    assert branch_episodes(run.episodes, warmup=warmup, stride=10).roots == roots
    requested = {episode.seed: episode.arrays("ram")["actions"] for episode in run.episodes}
    env, outcomes = stock.make_pong(0.25), {}
    for row in rows(store):
        stock.replay(env, row["seed"], np.repeat(requested[row["seed"]][: row["step"]], 4).tolist())
        assert (row["outcome"], row["raw_frames"]) == stock.first_point(env, row["action"], 240), row
        outcomes.setdefault((row["seed"], row["step"]), []).append(row["outcome"])
    assert [len(found) for found in outcomes.values()] == [6] * roots
    assert any(len(set(found)) > 1 for found in outcomes.values())


def test_a_further_sample_gives_every_action_the_same_documented_draws(store):
    branch_episodes(record("atari_pong", seed=2, max_steps=51).episodes, warmup=50, horizon=160, samples=3)
    past = "select unnest(executed_actions) as action from steps where step < 50"
    frames, stored = [row["action"] for row in rows(store, past)], rows(store)
    seed = int.from_bytes(hashlib.sha256(b"observerbench.branch:2:50:2").digest()[:4], "little")
    env = stock.make_pong(0.0)
    for row in stored[12:]:
        words, last = iter(np.random.RandomState(seed).randint(0, 2**32, 600, np.uint32)[::2]), [frames[-1]]

        def executed(requested, words=words, last=last):
            last[0] = requested if next(words) >= 2**30 else last[0]
            return last[0]

        stock.replay(env, 2, frames)
        assert (row["outcome"], row["raw_frames"]) == stock.first_point(env, row["action"], 160, executed)
    assert [row["outcome"] for row in stored[:6]] != [row["outcome"] for row in stored[12:]]


@pytest.mark.parametrize("settings", [{"observation": "vision"}, {"hold": 7}])
def test_the_tracking_action_at_sample_0_foretells_the_episode_of_track(store, settings):
    run = record("atari_pong", seed=9, max_steps=130, **settings)
    branch_episodes(run.episodes, warmup=66, stride=1000, horizon=250)
    frames = rows(store, "select unnest(rewards) as reward, requested_action from steps where step >= 66")
    first = next(place for place, frame in enumerate(frames) if frame["reward"])
    branch = rows(store)[frames[0]["requested_action"]]
    assert (branch["outcome"], branch["raw_frames"]) == (frames[first]["reward"], first + 1)


def test_every_branch_gets_the_same_draws_across_a_block_of_them():
    state = state_of(record("atari_pong", max_steps=30).episodes[0].snapshot(30))
    late = replace(state, draws=replace(state.draws, frames=4090))
    fork, ends = Fork(console := from_state(late)), []
    for action in (2, 3, 2):
        fork.play(action, 100)
        ends.append(console.ram)
    for action, end in zip((2, 3, 2), ends, strict=True):
        game = Snapshot(late).restore()
        for step in range(25):
            game.step(stock.track(game.ram) if step else action)
        assert game.ram.tobytes() == end


def test_the_frame_limit_censors_a_branch_and_the_step_limit_does_not(store, tmp_path):
    state = state_of(record("atari_pong", noop_max=0, max_steps=5).episodes[0].snapshot(5))
    cartridge = replace(state.setup.cartridge, frame_limit=60)
    Snapshot(replace(state, setup=replace(state.setup, cartridge=cartridge))).save(tmp_path / "late")
    run = record(from_snapshot=tmp_path / "late", max_steps=1)
    for horizon in (30, 100):
        branch_episodes(run.episodes, warmup=0, horizon=horizon)
    found = {(row["horizon"], row["outcome"], row["censored"], row["raw_frames"]) for row in rows(store)}
    assert found == {(30, 0, False, 30), (100, None, True, 40)}
    assert run.episodes[0].verify().ok


def test_branching_leaves_the_episode_untouched_and_keeps_its_split(obench, store):
    record("atari_pong", seed=5, episodes=2, max_steps=20)
    files = {path: path.read_bytes() for path in store.rglob("*.segment/*")}
    views = [rows(store, f"from {view}") for view in ("runs", "episodes", "steps")]
    assert obench("branch", *QUICK, "--json").json()["added"] == 24
    assert files == {path: path.read_bytes() for path in files}
    assert views == [rows(store, f"from {view}") for view in ("runs", "episodes", "steps")]
    found = {(row["seed"], row["step"], row["split"]) for row in rows(store)}
    assert found == {(5, 5, "train"), (5, 15, "train"), (6, 5, "development"), (6, 15, "development")}


def test_running_again_adds_only_what_is_missing(obench, store):
    record("atari_pong", max_steps=20)
    runs = [], [], ["--samples", 3], ["--stride", 5], ["--horizon", 11]
    assert [obench("branch", *QUICK, *flags, "--json").json()["added"] for flags in runs] == [12, 0, 24, 6, 12]
    assert len(rows(store, "select distinct root_id, action, sample from branches")) == len(rows(store)) == 54


@pytest.mark.slow
def test_two_commands_at_once_add_no_row_twice(store):
    record("atari_pong", max_steps=40)
    command = [*COMMAND, "branch", "--warmup", "0", "--stride", "10", "--workers", "1"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(rows(store)) == 24


@pytest.mark.slow
def test_the_rows_do_not_depend_on_the_workers(tmp_path):
    found = []
    with ThreadPoolExecutor(2) as threads:
        for place, how in enumerate([{}, {"workers": 2}, {"executor": threads}]):
            run = record("atari_pong", episodes=2, max_steps=140, store=tmp_path / str(place))
            branch_episodes(run.episodes, warmup=60, stride=35, horizon=10, samples=2, **how)
            found.append(rows(run.store, "select * exclude (root_id, episode_id) from branches"))
    assert len(found[0]) == 72
    assert found[0] == found[1] == found[2]


@pytest.mark.sweep
def test_a_dask_cluster_gives_the_same_rows(obench, tmp_path):
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        for name, flags in (("here", ["--workers", 1]), ("there", ["--scheduler", cluster.scheduler_address])):
            record("atari_pong", episodes=2, max_steps=100, store=name)
            obench("branch", "--samples", 2, "--store", name, *flags)
        obench("replay", "--verify", "--store", "there", *flags)
    assert len(rows("here")) == 48
    assert rows("here") == rows("there")


def test_states_in_two_splits_are_reported_across_runs(obench):
    for seed in (0, 1):
        record("atari_pong", seed=seed, sticky=0, noop_max=0, max_steps=10)
        assert obench("branch", *QUICK, "--json").json()["shared_roots"] == []
    record("atari_pong", seed=8, sticky=0, noop_max=0, max_steps=20)
    assert "Identical states occur in two splits, and are left out of held-out scoring: 3 roots" in (
        obench("branch", *QUICK).err
    )


@pytest.mark.parametrize(
    "change", [{"outcome": 1}, {"raw_frames": 7}, {"split": "train"}, {"censored": True}, {"state_digest": "0"}]
)
def test_verify_names_an_altered_branch(obench, store, change):
    record("atari_pong", seed=8, max_steps=20)
    obench("branch", *QUICK, "--samples", 2)
    obench("replay", "--verify")
    alter(store, "branches", lambda row: row.update(change), step=15, action=3, sample=1)
    (result,) = obench("replay", "--verify", "--json", status=1).json()
    assert (result["outcome"], result["step"], result["channel"]) == ("diverged", 15, "branches")
    assert result["field"] == f"branch(action 3, sample 1).{next(iter(change))}"
    obench("replay", "--verify", "--steps", "0:15")


@pytest.mark.parametrize("kept", [range(11), [*range(12), 0]])
def test_a_missing_or_repeated_branch_is_damage(obench, store, kept):
    record("atari_pong", max_steps=20)
    obench("branch", *QUICK)
    rewrite(store, "branches", lambda table: table.take(list(kept)))
    assert "is missing or repeated" in obench("replay", "--verify", status=1).out


def test_a_branch_recorded_as_an_episode_has_its_outcome_and_frames(obench, store):
    run = record("atari_pong", seed=2, max_steps=51)
    branch_episodes(run.episodes, warmup=50, horizon=161, samples=3)
    stored = rows(store, "from branches where action in (0, 2) and sample in (0, 2)")
    assert [row["outcome"] for row in stored] == [1, -1, 0, -1]
    for row in stored:
        flags = "--record", row["root_id"], "--action", row["action"], "--sample", row["sample"]
        episode = run.store.episode(obench("branch", *flags).out.strip())
        (found,) = rows(store, f"from episodes where episode_id = '{episode.episode_id}'")
        assert (found["total_reward"], found["raw_frames"]) == (row["outcome"], row["raw_frames"])
        assert (found["parent_episode_id"], found["parent_step"], found["split"]) == (row["episode_id"], 50, "train")
        assert episode.arrays("ram")["actions"][0] == row["action"]
        assert episode.verify().ok
    with pytest.raises(InputError, match="no branches of sample 3"):
        record_branch(row["root_id"], action=0, sample=3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--stride", 0], "stride must be at least 1"),
        (["--samples", "many"], "samples must be a whole number"),
        (["--warmup", 55], "the longest episode has 55 steps"),
        (["--sample", 2], "use --samples"),
        (["--record", "x"], "needs --action"),
        (["--record", "x", "--action", 0], "is not a root id"),
        (["--record", "x", "--action", 6], "from 0 to 5"),
    ],
)
def test_bad_input_is_named(obench, branched, flags, message):
    assert message in obench("branch", *flags, status=2).err


def test_other_tasks_are_skipped_or_refused(obench):
    record("atari_pong", max_steps=10)
    record("atari", game="pong", max_steps=10)
    assert "needs episodes of the task atari_pong" in obench("branch", *QUICK, status=2).err
    assert "Skipped 1 episode" in obench("branch", "--all", *QUICK).err
