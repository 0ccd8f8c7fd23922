"""`diff_runs`, held against loops that count their own global steps and change one thing at a known one."""

import shutil
from functools import partial
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import pyarrow as pa
import pytest
from gymnasium import wrappers
from gymnasium.vector import SyncVectorEnv

from observerbench import DamagedError, InputError, diff_runs, open_store, record, start_run
from observerbench.inspection.diff import RunPair, stored_run
from observerbench.inspection.episode import log_of
from observerbench.recorder.live import notes
from observerbench.replay.episodes.index import EpisodeIndex, index_of_run
from observerbench.replay.run_diff import digests, scalars, search, shares
from observerbench.replay.run_diff.clock import StepClock
from observerbench.replay.run_diff.screening import have_equal_digests
from observerbench.storage import compact, scan, writer
from observerbench.storage.sources.opening import open_source
from tests.support.ledger import Repeat

gymnasium.register_envs(ale_py)
TICKS = 40
DRIFT = partial(gymnasium.make, "tests/Drift-v0")
SKIING = partial(gymnasium.make, "ALE/Skiing-v5", max_num_frames_per_episode=70, frameskip=1)


class OneByOne:
    """Environments that are each wrapped alone, and stepped in turn."""

    def __init__(self, envs):
        self.envs, self.num_envs, self.action_space = envs, len(envs), SyncVectorEnv([DRIFT] * len(envs)).action_space

    def reset(self, seed):
        for number, env in enumerate(self.envs):
            env.reset(seed=seed + number)

    def step(self, actions):
        for env, action in zip(self.envs, actions, strict=True):
            if any(env.step(action)[2:4]):
                env.reset()


def copies(make, mode="SameStep", top=lambda envs: envs):
    return lambda wrap: wrap(top(SyncVectorEnv([make] * 3, autoreset_mode=mode)))


WAYS = {
    "copies": copies(DRIFT),
    "copies that spend a step on a reset": copies(DRIFT, "NextStep"),
    "copies wrapped one by one": lambda wrap: OneByOne([wrap(DRIFT()) for _ in range(3)]),
    "dictionaries": copies(partial(DRIFT, shown="dict")),
    "normalised images": copies(partial(DRIFT, shown="image"), top=wrappers.vector.NormalizeReward),
    "repeated actions": copies(lambda: Repeat(DRIFT(), (2,))),
    "a whole vector": lambda wrap: wrap(gymnasium.make_vec("CartPole-v1", 3, max_episode_steps=9)),
    "Atari with no-ops": copies(lambda: wrappers.AtariPreprocessing(SKIING(), noop_max=5)),
    "Atari with lives, and a step for each reset": copies(
        lambda: wrappers.AtariPreprocessing(gymnasium.make("ALE/Breakout-v5", frameskip=1), 5, 16, 84, True), "NextStep"
    ),
    "ALE's vector": lambda wrap: wrap(gymnasium.make_vec("ALE/Skiing-v5", 3, max_num_frames_per_episode=70)),
}


def train(make=WAYS["copies"], changed=(), ticks=TICKS, seed=0, after_step=None, **options):
    """Play at random, with the last bit flipped in the action of each (tick, copy) that is `changed`."""
    with start_run(**options) as run:
        envs = make(run.wrap)
        envs.reset(seed=seed)
        envs.action_space.seed(0)
        for tick in range(ticks):
            actions = envs.action_space.sample()
            actions = actions if actions.dtype.kind == "f" else actions % 2
            for copy in (copy for at, copy in changed if at == tick):
                actions.view(f"u{actions.itemsize}")[copy] ^= 1
            envs.step(actions)
            if after_step:
                after_step(run, tick, envs)
    return run


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_equal_runs_are_the_same_and_one_changed_bit_is_found_at_its_global_step(way, monkeypatch):
    make = WAYS[way]
    base = train(make)
    assert diff_runs(base, same := train(make)) is None
    with monkeypatch.context() as patch:  # as if they had been stored in different ways
        patch.setattr(search, "have_equal_digests", lambda a, b: np.zeros(len(a), bool))
        assert diff_runs(base, same) is None
    found = diff_runs(base, train(make, changed=[(26, 1), (27, 0), (31, 2)]))
    counted = 3 * 26 + (2 if way == "copies wrapped one by one" else 3)
    assert (found.global_step, found.env_index, found.channel, found.moved_first) == (counted, 1, "action", "agent")
    assert found.episode_a.run_id == base.run_id != found.episode_b.run_id
    actions = [one.arrays("agent") for one in (found.episode_a, found.episode_b)]
    stored = [arrays["actions"][arrays["steps"] == found.step][0] for arrays in actions]
    assert np.array_equal(stored, [found.a, found.b]) and not np.array_equal(*stored)


def test_a_change_at_any_step_is_found_there_also_across_shares(monkeypatch):
    monkeypatch.setattr(shares, "MOST_EPISODES", 3)
    monkeypatch.setattr(search, "_FIRST_SCREENED", 1)
    base = train(ticks=18)
    for tick in range(18):
        found = diff_runs(base, train(changed=[(tick, 2), (tick + 1, 0)], ticks=18))
        assert (found.global_step, found.env_index) == (3 * (tick + 1), 2)


@pytest.fixture
def small_shares(monkeypatch):
    monkeypatch.setattr(shares, "MOST_EPISODES", 4)
    monkeypatch.setattr(shares, "_NEIGHBOURS", 4)


def in_bursts(order, changed=None, lengths=(2, 3, 4)):
    """Let three environments play whole episodes in this order. Return the run, and its count at the `changed` one."""
    played, count, changed_at = [0, 0, 0], 0, None
    with start_run() as run:
        envs = [run.wrap(gymnasium.make("Acrobot-v1", max_episode_steps=length)) for length in lengths]
        for copy in order:
            envs[copy].reset(seed=played[copy])
            for step in range(lengths[copy]):
                count += 1
                is_changed = step == 1 and (copy, played[copy]) == changed
                envs[copy].step(int(is_changed))
                changed_at = count if is_changed else changed_at
            played[copy] += 1
    return run, changed_at


def test_copies_that_keep_another_pace_are_paired_across_shares(small_shares):
    in_turn, one_after_another = [0, 1, 2] * 8, [0] * 8 + [1] * 8 + [2] * 8
    base, _ = in_bursts(one_after_another)
    assert diff_runs(base, in_bursts(in_turn)[0]) is None
    for changed in [(0, 0), (0, 7), (1, 3), (2, 7)]:
        other, count = in_bursts(one_after_another, changed)
        found = diff_runs(other, in_bursts(in_turn)[0])
        assert (found.global_step, found.env_index, found.step, found.channel) == (count, changed[0], 1, "action")
    longer, _ = in_bursts([*in_turn[:12], 1, *in_turn[12:]])
    ninth = [one for one in longer.episodes if len(one) == 3][8]
    assert (diff_runs(base, longer).episode_b, diff_runs(longer, base).episode_a) == (ninth, ninth)


def evaluated_now_and_then():
    envs = []

    def evaluate(run, tick, _):
        if tick % 25 == 9:
            envs[:] = envs or [run.wrap(DRIFT(), split="development")]
            envs[0].reset(seed=tick)
            while not any(envs[0].step(np.float32([0.5]))[2:4]):
                pass

    return train(ticks=90, after_step=evaluate)


CLOCKED = {
    **{way: partial(train, WAYS[way], ticks=70) for way in list(WAYS)[:3]},
    "an evaluation": evaluated_now_and_then,
    "copies that rest": lambda: in_bursts([0] * 9 + [1, 2] + [0] * 11 + [2] * 10 + [1, 0])[0],
    "a resumed run": lambda: [train(name="job", resume=True, step=step) for step in (0, 50)][-1],
    "no count of steps": partial(record, "atari_freeway", episodes=14, max_steps=3),
}


@pytest.mark.parametrize("way", CLOCKED)
def test_the_clock_of_a_share_agrees_with_that_of_the_whole_run(way, small_shares):
    run = CLOCKED[way]()
    log = open_source(run.store).run(run.run_id)
    whole, in_shares = StepClock(index_of_run(log)), shares.RunInShares(log)
    assert len(in_shares.shares) > 3
    for share in in_shares.shares:
        for step in (0, 1):
            moments = (clock.earliest(share.numbers(), step) for clock in (in_shares.clock(share), whole))
            assert np.array_equal(*moments)


def test_the_steps_after_the_first_difference_are_not_read(small_shares, monkeypatch):
    base, other, digested = train(ticks=200), train(ticks=200, changed=[(3, 0)]), []
    monkeypatch.setattr(search, "have_equal_digests", lambda a, b: digested.append(len(a)) or have_equal_digests(a, b))
    assert diff_runs(base, other).global_step == 12
    assert 0 < sum(digested) <= 8 < len(base.episodes) / 4


def test_a_difference_in_an_earlier_attempt_comes_first_though_a_later_one_counts_from_lower():
    def resumed(name, first, second):
        train(name=name, changed=first)
        return train(name=name, resume=True, step=0, changed=second)

    found = diff_runs(resumed("a", [], []), resumed("b", [(30, 1)], [(2, 0)]))
    assert (found.global_step, found.env_index) == (93, 1)


@pytest.mark.parametrize("seed", range(4))
def test_the_first_scalar_is_found_in_whatever_order_they_were_logged(seed, monkeypatch):
    monkeypatch.setattr(scalars, "_BUCKET_ROWS", 16)
    monkeypatch.setattr(scalars, "_GROUPS_DEALT_AT_ONCE", 2)
    monkeypatch.setattr(scan, "_WAITING_BYTES", 20_000)
    monkeypatch.setattr(writer, "JOURNAL_BYTES", 3_000)
    monkeypatch.setattr(compact, "_SMALL_BYTES", 0)
    chance, logs, values = np.random.default_rng(seed), [], []
    for names in (["loss", "entropy", "only_here"], ["loss", "entropy"]):
        values.append({})
        with start_run() as run:
            for position in range(400):
                name, step, value = str(chance.choice(names)), 2048 * int(chance.integers(40)), chance.random() < 0.03
                run.log_metrics({name: float(value)}, step)
                repeat = sum(key[:2] == (step, name) for key in values[-1])
                values[-1][step, name, repeat] = position, float(value)
        logs.append(open_source(run.store).run(run.run_id))
    ours, theirs = values
    differing = [key for key in ours.keys() & theirs.keys() if ours[key][1] != theirs[key][1]]
    step, name, _ = first = min(differing, key=lambda key: (key[0], ours[key][0]))
    assert len(logs[0].files("scalars")) > 2
    assert scalars.first_scalar_diff(*logs) == scalars.ScalarDiff(name, step, ours[first][1], theirs[first][1])
    assert scalars.first_scalar_diff(logs[0], logs[0]) is None


def test_the_environment_moves_first_if_its_answer_changes_before_any_action():
    def push(run, tick, envs):
        if tick == 19:
            envs.envs[2].unwrapped.place += 1e-12

    found = diff_runs(train(), train(changed=[(21, 0)], after_step=push))
    assert (found.global_step, found.env_index, found.channel, found.moved_first) == (63, 2, "reward", "environment")
    seeded = diff_runs(train(), train(seed=1))
    assert (seeded.global_step, seeded.step, seeded.channel) == (3, 0, "observation")
    assert (seeded.moved_first, seeded.settings["seed"]) == ("environment", (0, 1))


@pytest.mark.parametrize("shown", ["vector", "image"])
def test_a_difference_that_wrappers_hide_is_found(shown):
    def blind():
        env = wrappers.TransformReward(DRIFT(shown=shown), lambda reward: 0.0)
        return wrappers.TransformObservation(env, lambda seen: np.int64(0), gymnasium.spaces.Discrete(1))

    found = diff_runs(*(train(copies(blind), seed=seed) for seed in (0, 1)))
    assert (found.global_step, found.channel) == (3, "observation") and found.field.startswith("env_observation")


@pytest.mark.parametrize("way", ["copies", "dictionaries", "normalised images"])
def test_digests_do_not_depend_on_where_files_end(way, monkeypatch):
    whole = train(WAYS[way])
    monkeypatch.setattr(writer, "JOURNAL_BYTES", 3_000)
    monkeypatch.setattr(compact, "_SMALL_BYTES", 0)
    a, b = (index_of_run(open_source(run.store).run(run.run_id)) for run in (whole, train(WAYS[way])))
    assert len(a.log.files("env_steps")) < len(b.log.files("env_steps"))
    assert have_equal_digests(a, b).all() and not have_equal_digests(a.take(slice(1, None)), b.take(slice(-1))).any()


def test_the_sign_of_a_zero_is_a_difference_and_nan_is_none():
    def pushed(push):
        with start_run() as run:
            env = run.wrap(DRIFT())
            env.reset(seed=0)
            env.step(np.float32([push]))
        return run

    assert diff_runs(pushed(0.0), pushed(-0.0)).channel == "action"
    assert diff_runs(pushed(np.nan), pushed(np.nan)) is None


def test_a_run_that_stops_early_parts_where_it_stops():
    base = train()
    for ticks in (14, 20):  # at 14 the time limit has just ended episodes
        for found in (diff_runs(base, short := train(ticks=ticks)), diff_runs(short, base)):
            assert (found.channel, found.moved_first) == ("end", "loop")
            assert found.global_step in (3 * ticks, 3 * ticks + 3)
    lacking = diff_runs(train(ticks=0), base)
    assert (lacking.global_step, lacking.episode_a, lacking.episode_b) == (3, None, base.episodes[0])


def test_a_killed_run_and_a_resumed_one_keep_their_counts(store, tmp_path):
    def kill(run, tick, envs):
        if tick == 24:
            shutil.copytree(store, tmp_path / "killed")

    killed = train(after_step=kill, name="job", step=1000)
    found = diff_runs("job", train(changed=[(23, 1)], step=1000), store=tmp_path / "killed")
    assert (found.global_step, found.episode_a.end_reason) == (1000 + 3 * 24, "interrupted")
    train(name="twin", step=1000)
    train(name="job", resume=True)
    found = diff_runs(killed, train(name="twin", resume=True, changed=[(4, 2)]))
    assert (found.global_step, found.env_index) == (1000 + 3 * TICKS + 3 * 5, 3 + 2)


def test_live_runs_are_compared_as_they_stood_though_their_files_are_merged_meanwhile(store, monkeypatch):
    monkeypatch.setattr(writer, "JOURNAL_BYTES", 6_000)

    def play(envs, ticks):
        for _ in range(ticks):
            envs.step(np.full((3, 1), 0.5, np.float32))

    with start_run() as a, start_run() as b:
        ours, theirs = (WAYS["copies"](run.wrap) for run in (a, b))
        for envs in (ours, theirs):
            envs.reset(seed=0)
            play(envs, 52)
        source = open_source(store)
        pair = RunPair(*(stored_run(source, run.run_id) for run in (a, b)))
        size = sum(map(len, a.episodes)), len(a.episodes)
        play(ours, 6)
    assert pair.diff() is None and pair.diff() is None
    assert pair.size() == size
    assert diff_runs(a, b).moved_first == "loop"


def test_an_evaluation_takes_place_at_the_count_as_it_stands():
    def evaluating(push):
        envs = []

        def evaluate(run, tick, _):
            if tick % 10 == 9:
                envs[:] = envs or [run.wrap(DRIFT(), split="development")]
                envs[0].reset(seed=tick)
                while not any(envs[0].step(np.float32([push if tick == 29 else 0.5]))[2:4]):
                    pass

        return evaluate

    base = train(after_step=evaluating(0.5))
    found = diff_runs(base, train(after_step=evaluating(0.6), changed=[(30, 0)]))
    assert (found.global_step, found.env_index, found.episode_a.split) == (90, 3, "development")
    assert diff_runs(base, train(after_step=evaluating(0.6), changed=[(29, 0)])).env_index == 0


def test_runs_of_record_part_at_an_episode_and_have_no_global_step(obench):
    base, same, longer = (record("atari_freeway", episodes=count, max_steps=8) for count in (2, 2, 3))
    assert diff_runs(base, same) is None
    found = diff_runs(base, longer)
    assert (found.global_step, found.episode_a, found.episode_b) == (None, None, longer.episodes[2])
    assert f"part at step 0 of {longer.run_id}-0002" in obench("diff", base.run_id, longer.run_id, status=1).out
    assert diff_runs(base, train(ticks=2)).step == 0


def test_the_command_names_the_first_scalar_and_the_settings_that_differ(obench, tmp_path):
    def logging(rate, seconds):
        def log(run, tick, envs):
            run.log_metrics({"time/fps": seconds, "entropy": float("nan"), "loss": 1.0})
            run.log_metrics({"loss": rate if tick >= 10 else 0.5})

        return log

    base = train(name="a", after_step=logging(0.1, 1), config={"rate": 0.1, "layers": 2})
    train(name="same", after_step=logging(0.1, 2), config={"rate": 0.1, "layers": 2})
    other = train(changed=[(12, 0)], after_step=logging(0.2, 3), config={"rate": 0.2, "layers": 2}, store="other")

    told = obench("diff", "a", "same").out
    assert f"All {3 * TICKS} steps are the same" in told and "not compared: time/fps" in told
    assert "first scalar" not in told
    stores = ("--store", base.store.path, "--store", "other")
    told = obench("diff", "a", other.run_id, *stores, status=1).out
    assert "config.rate: 0.1 in A, 0.2 in B" in told and "layers" not in told
    assert "part at global step 39, in copy 0" in told and "The agent moved first" in told
    assert "The first scalar that differs is loss, at global step 33" in told
    fields = obench("diff", "a", other.run_id, *stores, "--json", status=1).json()
    assert fields["scalar"] == {"name": "loss", "global_step": 33, "a": 0.1, "b": 0.2}
    assert open_store("other").episode(fields["episode_b"]) == diff_runs(base, other).episode_b


def test_commands_commits_and_packages_that_differ_are_listed(monkeypatch):

    def made_with(commit, version):
        monkeypatch.setattr(notes, "code_revision", lambda: commit)
        monkeypatch.setattr(notes, "imported_packages", lambda: {"torch": version, "six": "1"})
        monkeypatch.setattr("sys.orig_argv", ["python", f"{commit}.py"])
        return train(ticks=int(version))

    assert diff_runs(made_with("abc", "1"), made_with("def", "2")).settings == {
        "command": ("python abc.py", "python def.py"),
        "code_revision": ("abc", "def"),
        "packages.torch": ("1", "2"),
    }


@pytest.mark.parametrize(
    "version", sorted((Path(__file__).parents[1] / "golden").glob("*/store")), ids=lambda path: path.parent.name
)
def test_runs_of_earlier_formats_equal_themselves(version, tmp_path):
    store = open_store(shutil.copytree(version, tmp_path / "copy"))
    run_ids = sorted({episode.run_id for episode in store.episodes()})
    assert [diff_runs(run_id, run_id, store=store) for run_id in run_ids] == [None] * len(run_ids)
    assert diff_runs(run_ids[0], run_ids[1], store=store) is not None


def test_what_cannot_be_compared_is_refused(store):
    run, empty = train(ticks=3), train(ticks=0)
    with pytest.raises(InputError, match="no steps to compare"):
        diff_runs(empty, empty)
    with pytest.raises(InputError, match="is an episode"):
        diff_runs(run, run.episodes[0].episode_id)
    with pytest.raises(InputError, match="Expected a run"):
        diff_runs(run, run.episodes[0])
    steps = next(store.glob(f"runs/{run.run_id}/*/env_steps.parquet"))
    steps.write_bytes(steps.read_bytes()[:-1])
    with pytest.raises(DamagedError):
        diff_runs(run, run)


def test_values_that_differ_only_in_order_signs_or_nulls_have_different_digests():
    grids = [[[1.0, 2.0], [3.0, 4.0]], [[1.0, 3.0], [2.0, 4.0]], [[-1.0, -2.0], [3.0, 4.0]], [[0.0, 0.0], [0.0, 0.0]]]
    ragged = [*grids, [[1.0, 2.0, 3.0, 4.0]], [[0.0], [None]], [[0.0], [0.0]], [[0.0]], [], None]
    found = digests._of_values(pa.array(ragged)).tolist()
    assert len(set(found)) == len(ragged) and digests._of_values(pa.array(grids)).tolist() == found[: len(grids)]


def test_an_environment_that_rests_between_its_episodes_is_not_taken_to_play_meanwhile():
    count, evaluated = 0, {}
    with start_run() as run:
        envs = run.wrap(gymnasium.make_vec("Acrobot-v1", 2, max_episode_steps=7))
        other = run.wrap(gymnasium.make("Acrobot-v1", max_episode_steps=5))
        envs.reset(seed=0)
        for _ in range(2):
            for _ in range(20):
                envs.step(np.zeros(2, int))
                count += 2
            other.reset(seed=0)
            for step in range(5):
                other.step(0)
                count += 1
                evaluated[count] = step
    episodes = EpisodeIndex.of([log_of(episode) for episode in run.episodes])
    clock = StepClock(episodes)
    played = ((at, one) for at in range(1, count + 1) for one in clock.steps_at(at))
    assert {at: one.step for at, one in played if episodes.copies[one.place] == 2} == evaluated
