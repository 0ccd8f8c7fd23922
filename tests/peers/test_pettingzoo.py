"""PettingZoo's real games, recorded through `run.wrap` and held against what a plain loop saw of each agent."""

import gc
import json
import sys
from contextlib import closing
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pettingzoo
import pytest
import supersuit
from gymnasium import spaces
from pettingzoo.test import api_test, parallel_api_test
from pettingzoo.test.example_envs import (
    generated_agents_env_action_mask_info_v0,
    generated_agents_env_action_mask_obs_v0,
    generated_agents_env_cust_agentid_v0,
    generated_agents_env_v0,
    generated_agents_parallel_cust_agentid_v0,
    generated_agents_parallel_v0,
)

from observerbench import InputError, diff_episodes, export_episodes, import_dataset, open_store, start_run
from tests.support.cli import ROOT
from tests.support.multi_agent import assert_identical, make_game, play, stacked
from tests.support.stores import alter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")

PARALLEL, TURNS = partial(partial, make_game, "parallel"), partial(partial, make_game, "aec")
REGISTERED = {
    "simple_spread": PARALLEL("mpe/simple_spread", max_cycles=6),
    "simple_spread in turns": TURNS("mpe/simple_spread", max_cycles=4, continuous_actions=True),
    "simple_tag": PARALLEL("mpe/simple_tag", max_cycles=6, continuous_actions=True),
    "speaker and listener in turns": TURNS("mpe/simple_speaker_listener", max_cycles=5),
    "rock paper scissors": PARALLEL("classic/rps", max_cycles=5),
    "rock paper scissors in turns": TURNS("classic/rps", num_actions=5, max_cycles=4),
    "connect four": TURNS("classic/connect_four"),
    "tictactoe": TURNS("classic/tictactoe"),
    "leduc": TURNS("classic/leduc_holdem"),
    "knights": PARALLEL("butterfly/knights_archers_zombies", spawn_delay=1, max_zombies=20, max_cycles=200),
    "pistonball": PARALLEL("butterfly/pistonball", n_pistons=8, max_cycles=3),
    "multiwalker": PARALLEL("sisl/multiwalker", max_cycles=8),
    "pursuit in turns": TURNS("sisl/pursuit", n_pursuers=3, n_evaders=3, max_cycles=3),
}
CHANGING = {
    "generated": partial(generated_agents_parallel_v0.parallel_env),
    "generated with tuples for ids": partial(generated_agents_parallel_cust_agentid_v0.parallel_env),
    "generated, then in turns": partial(generated_agents_parallel_v0.env),
    "generated in turns": partial(generated_agents_env_v0.raw_env, max_cycles=6),
    "generated in turns with tuples for ids": partial(generated_agents_env_cust_agentid_v0.raw_env, max_cycles=6),
    "masks in observations": partial(generated_agents_env_action_mask_obs_v0.raw_env, max_cycles=6),
    "masks in infos": partial(generated_agents_env_action_mask_info_v0.raw_env, max_cycles=6),
}
GAMES = REGISTERED | CHANGING
ENDLESS = ("generated", "generated with tuples for ids", "generated, then in turns")
MOST = {name: 60 if name in ENDLESS else 10_000 for name in GAMES}
SEEDS = {name: (3, None) if name in REGISTERED else (3, 4) for name in GAMES}  # the others' spaces need a seed


class Recorded(NamedTuple):
    run: object
    games: list


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("games")


@pytest.fixture(scope="module")
def recorded(shared_store):
    """Two games of each environment, in a run of its own."""
    found = {}
    for name, make in GAMES.items():
        with start_run(store=shared_store) as run, closing(run.wrap(make())) as env:
            found[name] = Recorded(
                run, [play(env, seed, number, MOST[name]) for number, seed in enumerate(SEEDS[name])]
            )
    return found


def name_of(agent):
    return str((str(agent[0]), agent[1])) if isinstance(agent, tuple) else str(agent)


def with_masks(seen):
    """Return an agent's observations, each with the mask of its info if that has one."""
    pairs = zip(seen.observations, seen.infos, strict=True)
    return [
        {"observation": observation, "action_mask": info["action_mask"]}
        if "action_mask" in info and not isinstance(observation, dict)
        else observation
        for observation, info in pairs
    ]


def numbers_of(value):
    parts = value.values() if isinstance(value, dict) else [value]
    numbers = [float(number) for part in parts for number in np.ravel(part)]
    return numbers if len(numbers) <= 256 else None


def rows(run, query):
    return [tuple(row.values()) for row in run.store.sql(query).to_pylist()]


def record_games(make, seeds=(0,), **options):
    with start_run() as run:
        env = run.wrap(make())
        games = [play(env, seed, **options) for seed in seeds]
    return run, games


@pytest.mark.parametrize("name", GAMES)
def test_each_agents_arrays_are_what_the_loop_saw(recorded, name):
    run, games = recorded[name]
    for episode, game in zip(run.episodes, games, strict=True):
        assert (len(episode), episode.finished) == (len(game.given), name not in ENDLESS)
        assert sorted(episode.agents) == sorted(map(name_of, game.agents))
        assert episode.total_reward == pytest.approx(sum(seen.total for seen in game.agents.values()))
        for agent, seen in game.agents.items():
            if not seen.rewards:
                with pytest.raises(InputError, match="has no transition"):
                    episode.arrays(agent=agent)
                continue
            arrays = episode.arrays(agent=agent)
            assert_identical(arrays["observations"], stacked(with_masks(seen)))
            for key in ("actions", "rewards", "terminations", "steps"):
                assert_identical(arrays[key], np.array(getattr(seen, key)[: len(seen.rewards)]))
            is_cut = name in ENDLESS and not seen.terminations[-1]
            assert arrays["truncations"].tolist() == [*seen.truncations[:-1], seen.truncations[-1] or is_cut]


@pytest.mark.parametrize("name", GAMES)
def test_sql_has_each_agents_part_and_its_return(recorded, name):
    run, (game, _) = recorded[name]
    where = f"where episode_id = '{run.episodes[0].episode_id}'"
    columns = "agent, step, observation_vector, action_vector, reward"
    steps = {(agent, step): rest for agent, step, *rest in rows(run, f"select {columns} from agent_steps {where}")}
    returns = {agent: rest for agent, *rest in rows(run, f"select agent, turns, own_return from agent_returns {where}")}
    assert returns.keys() == set(map(name_of, game.agents))
    for agent, seen in game.agents.items():
        own = {step: rest for (other, step), rest in steps.items() if other == name_of(agent)}
        assert returns[name_of(agent)] == [len(seen.actions), pytest.approx(seen.total)]
        assert sum(reward for *_, reward in own.values()) == pytest.approx(seen.total)
        assert sorted(step for step, (_, action, _) in own.items() if action is not None) == seen.steps
        for step, observation, action in zip(seen.steps, seen.observations, seen.actions, strict=False):
            assert own[step][:2] == [numbers_of(observation), numbers_of(action)]


@pytest.mark.parametrize("name", [*REGISTERED, "generated", "generated with tuples for ids"])
def test_recording_changes_nothing_that_the_loop_sees(recorded, name):
    with closing(GAMES[name]()) as env:
        for number, (seed, game) in enumerate(zip(SEEDS[name], recorded[name].games, strict=True)):
            bare = play(env, seed, number, MOST[name])
            assert list(bare.agents) == list(game.agents)
            np.testing.assert_equal(*([vars(seen) for seen in one.agents.values()] for one in (bare, game)))


def test_agents_leave_and_appear_in_these_games(recorded):
    def stays(name):
        return [(seen.steps[0], seen.steps[-1]) for seen in recorded[name].games[0].agents.values() if seen.steps]

    assert len({last for _, last in stays("knights")}) > 1
    assert len({first for first, _ in stays("generated")}) > 1 < len({last for _, last in stays("generated")})


def test_every_registered_game_matches_in_another_process(recorded, shared_store, obench):
    ids = [recorded[name].run.run_id for name in REGISTERED]
    obench.process("replay", *ids, "--verify", "--store", shared_store)
    outcomes = obench.rows("select distinct episode_id, outcome from verifications", "--store", shared_store)
    matched = {row["episode_id"] for row in outcomes if row["outcome"] == "match"}
    assert matched >= {episode.episode_id for name in REGISTERED for episode in recorded[name].run.episodes}


def test_games_of_changing_agents_match_in_another_process_with_their_function(recorded, shared_store, obench):
    run = recorded["generated with tuples for ids"].run
    Path("maker.py").write_text(
        "from pettingzoo.test.example_envs.generated_agents_parallel_cust_agentid_v0 import parallel_env\n"
        "def make(): return parallel_env()\n"
    )
    assert "not in PettingZoo's registry" in run.episodes[0].verify().detail
    done = obench.process("replay", run.run_id, "--verify", "--make-env", "maker:make", "--store", shared_store)
    assert done.out.count("match") >= 2


@pytest.mark.parametrize("name", ["generated", "generated, then in turns"])
def test_games_of_changing_agents_match(recorded, name):
    assert [episode.verify(make_env=GAMES[name]).outcome for episode in recorded[name].run.episodes] == ["match"] * 2


@pytest.mark.parametrize("name", [name for name in GAMES if name != "knights"])
def test_pettingzoos_own_api_tests_pass_and_are_recorded(name):
    with start_run() as run, closing(run.wrap(GAMES[name]())) as env:
        (api_test if isinstance(env, pettingzoo.AECEnv) else parallel_api_test)(env, num_cycles=12)
    assert run.episodes
    if name in REGISTERED:
        assert {episode.verify().outcome for episode in run.episodes} == {"match"}


def test_pettingzoos_api_test_passes_where_agents_leave():
    with start_run() as run:
        parallel_api_test(run.wrap(GAMES["knights"]()), num_cycles=200)
    assert len(run.episodes) == 2


@pytest.mark.parametrize("name", ["simple_spread", "leduc", "pursuit in turns", "tictactoe"])
def test_a_game_without_any_seed_replays_alone(name):
    run, _ = record_games(GAMES[name], [None, None])
    archive = export_episodes(run.episodes[1:], "second.zip")
    import_dataset(archive.path, store="other")
    (episode,) = open_store("other").episodes()
    assert (archive.notes, episode.verify().outcome) == ([], "match")


def test_a_game_that_seeds_its_parts_from_the_system_is_never_called_diverged():
    run, _ = record_games(GAMES["multiwalker"], [None, None])
    assert [episode.verify().outcome for episode in run.episodes] == ["cannot_verify"] * 2


def test_an_archive_carries_every_agent(recorded):
    episodes = [recorded[name].run.episodes[0] for name in ("connect four", "simple_tag", "masks in infos")]
    import_dataset(export_episodes(episodes, "games.zip").path, store="other")
    for episode in episodes:
        copy = open_store("other").episode(episode.episode_id)
        assert copy.agents == episode.agents
        assert_identical(copy.arrays(agent=episode.agents[0]), episode.arrays(agent=episode.agents[0]))
    query = "select * from agent_steps where episode_id in ({}) order by all"
    query = query.format(", ".join(f"'{episode.episode_id}'" for episode in episodes))
    assert open_store("other").sql(query) == recorded["simple_tag"].run.store.sql(query)


@pytest.mark.parametrize("field, value", [("reward", 7.0), ("terminated", True), ("acted", False), ("agent", "other")])
def test_a_change_to_one_agents_outcome_is_found(store, field, value):
    record_games(GAMES["simple_spread"])

    def edit(row):
        row["agents"]["outcomes"][1][field] = value

    alter(store, "env_steps", edit, step=2)
    found = open_store(store).episodes()[0].verify()
    assert (found.outcome, found.step, found.channel) == ("diverged", 2, "agents")


@pytest.mark.parametrize("name", ["simple_spread", "connect four", "knights"])
def test_env_at_gives_a_live_game_that_goes_on_as_recorded(recorded, name):
    run, (_, game) = recorded[name]
    step = len(game.given) // 2
    with closing(run.episodes[1].env_at(step)) as env:
        for action, later in zip(game.given[step:], range(step, len(game.given)), strict=True):
            acting = {agent: seen for agent, seen in game.agents.items() if later in seen.steps}
            for agent, seen in acting.items():
                shown = env.current_observation if name == "connect four" else env.current_observation[agent]
                assert_identical(shown, seen.observations[seen.steps.index(later)])
            env.step(action)
        assert not env.agents
    assert len(run.episodes) == 2


@pytest.mark.parametrize("name", ["simple_spread", "tictactoe", "pistonball"])
def test_pictures_are_those_of_the_bare_game(recorded, name):
    run, (game, _) = recorded[name]
    with closing(GAMES[name](render_mode="rgb_array")) as env:
        env.reset(seed=3)
        for action in game.given[:2]:
            env.step(action)
        np.testing.assert_array_equal(run.episodes[0].frame(2), env.render())


def test_the_commands_show_draw_and_compare_games(recorded, shared_store, obench):
    first, second = (episode.episode_id for episode in recorded["tictactoe"].run.episodes)
    place = "--store", shared_store
    assert "player_1" in obench("show", first, *place).out
    step = obench("show", first, "--step", 1, "--json", *place).json()
    assert (step["agents"]["mover"], step["agents"]["next_mover"]) == ("player_2", "player_1")
    obench("view", first, "--out", "game.html", *place)
    obench("replay", first, "--video", "game.gif", *place)
    assert Path("game.gif").stat().st_size and Path("game.html").stat().st_size
    parted = diff_episodes(*recorded["tictactoe"].run.episodes)
    assert parted.channel == "action" and obench("diff", first, second, *place, status=1).out


@pytest.mark.parametrize("leaving", ["reset", "close", "the run's end", "dropping it"])
def test_a_loop_that_leaves_a_decided_game_at_once_still_has_it_finished(leaving):
    with start_run() as run:
        env = run.wrap(GAMES["connect four"]())
        env.reset()
        for column in (0, 1, 0, 1, 0, 1, 0):
            env.step(column)
        if leaving in ("reset", "close"):
            getattr(env, leaving)()
        elif leaving == "dropping it":
            del env
            gc.collect()
    (episode,) = run.episodes
    assert (episode.end_reason, len(episode), episode.verify().outcome) == ("terminated", 9, "match")
    assert episode.arrays(agent="player_0")["rewards"].tolist() == [0, 0, 0, 1]
    loser = episode.arrays(agent="player_1")
    assert (loser["rewards"].tolist(), loser["terminations"].tolist()) == ([0, 0, -1], [False, False, True])
    assert loser["observations"]["observation"][-1].sum() == 7
    if leaving == "the run's end":
        assert env.rewards == {"player_0": 1, "player_1": -1} and len(env.agents) == 2


def test_an_illegal_move_ends_the_game_as_its_wrapper_says():
    with start_run() as run:
        env = run.wrap(GAMES["tictactoe"]())
        env.reset()
        for action in (4, 4, None, None):
            env.step(action)
    assert rows(run, "select agent, own_return from agent_returns order by 1") == [("player_1", 0), ("player_2", -1)]
    assert run.episodes[0].verify().outcome == "match"


def test_an_action_that_nothing_has_followed_is_in_no_transition():
    run, (game,) = record_games(GAMES["connect four"], most=5)
    (episode,) = run.episodes
    assert (episode.end_reason, episode.verify().outcome) == ("interrupted", "match")
    first, second = (episode.arrays(agent=agent) for agent in episode.agents)
    assert (first["steps"].tolist(), second["steps"].tolist()) == ([0, 2], [1, 3])
    assert first["truncations"].tolist() == second["truncations"].tolist() == [False, True]
    assert_identical(first["observations"], stacked(game.agents["player_0"].observations))


class Noisy(pettingzoo.AECEnv):
    """Two agents take three turns each. Every observation is a fresh draw, and each info has the time."""

    metadata = {"name": "noisy"}  # noqa: RUF012
    possible_agents = ("a/b", 7)
    scale = 1.0

    def __init__(self, clock=lambda: 0):
        self._clock = clock

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,), np.float64)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.np_random.random(1) * self.scale

    def reset(self, seed=None, options=None):
        self.np_random, self.agents, self.turns = np.random.default_rng(seed), list(self.possible_agents), 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos, self.agent_selection = {agent: {} for agent in self.agents}, self.agents[0]

    def step(self, action):
        if self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        if action == 2:
            raise ValueError("no such action")
        self.turns += 1
        self.infos[self.agent_selection] = {"turn": self.turns, "time": self._clock()}
        self.truncations = dict.fromkeys(self.agents, self.turns == 6)
        self.agent_selection = self.agents[self.turns % 2]
        return None


def test_further_looks_at_a_noisy_game_are_replayed_and_see_what_they_would_unrecorded():
    def loop(env):
        env.reset(seed=1)
        seen = []
        for agent in env.agent_iter():
            seen += [env.last()[0], *map(env.observe, env.agents), env.observe(agent)]
            env.step(None if env.truncations[agent] else 0)
        return seen

    with start_run() as run:
        np.testing.assert_equal(loop(run.wrap(Noisy())), loop(Noisy()))
    (episode,) = run.episodes
    assert (episode.end_reason, episode.agents) == ("truncated", ["a/b", "7"])
    assert episode.verify(make_env=Noisy).outcome == "match"


def test_each_agents_info_is_in_sql_and_its_keys_can_be_left_out_of_a_check():
    run, _ = record_games(Noisy)
    found = rows(run, "select info_json from agent_steps where agent = 'a/b' and step = 2")
    assert [json.loads(text) for (text,) in found] == [{"turn": 3, "time": 0}]
    later = partial(Noisy, clock=lambda: 1)
    assert "--ignore-info time" in run.episodes[0].verify(make_env=later).detail
    assert run.episodes[0].verify(make_env=later, ignore_info=["time"]).outcome == "match"


def test_attributes_that_are_set_from_outside_are_replayed():
    with start_run() as run:
        env = run.wrap(Noisy())
        play(env, 0, after_step=lambda: setattr(env, "scale", env.scale + 1))
        play(env, 1)
    assert [episode.verify(make_env=Noisy).outcome for episode in reversed(run.episodes)] == ["match", "match"]


def test_an_error_ends_the_episode_and_the_next_game_is_recorded():
    with start_run() as run:
        env = run.wrap(Noisy())
        env.reset(seed=0)
        with pytest.raises(ValueError, match="no such action"):
            env.step(2)
        play(env, 0)
        env.close()
        play(env, 0)
    assert rows(run, "select end_reason, error from episodes") == [
        ("error", "ValueError: no such action"),
        *[("truncated", None)] * 2,
    ]


def test_a_copy_for_a_search_is_not_recorded():
    with start_run() as run:
        env = run.wrap(GAMES["tictactoe"]())
        env.reset()
        env.step(0)
        deepcopy(env).step(1)
        env.step(2)
    assert rows(run, "select requested_action from steps order by step") == [(0,), (2,)]


def test_under_other_wrappers_the_log_says_so_and_replays_with_the_users_function():
    def make():
        return supersuit.clip_reward_v0(supersuit.frame_stack_v1(GAMES["simple_spread"](), 2), -0.5, 0.5)

    run, (game,) = record_games(make)
    (episode,) = run.episodes
    assert rows(run, "select reward_source from episodes") == [("wrapped",)]
    assert_identical(episode.arrays(agent="agent_1")["observations"], stacked(game.agents["agent_1"].observations))
    assert (episode.verify().outcome, episode.verify(make_env=make).outcome) == ("cannot_verify", "match")
    for ask in (partial(episode.arrays, "env", agent="agent_1"), partial(episode.env_at, 0, make, observations="env")):
        with pytest.raises(InputError, match="only what came through"):
            ask()


def test_games_count_in_the_global_step_and_take_extras_labels_and_splits():
    with start_run() as run:
        env, other = (run.wrap(GAMES["rock paper scissors"](), split) for split in (None, "test"))
        run.label(stage=1)
        play(env, 0, after_step=lambda: run.log_last(env, value=0.5))
        play(other, 0)
        with pytest.raises(InputError, match="wrapped already"):
            run.wrap(env)
    assert rows(run, "select split, global_step, labels->>'stage', reward_source from episodes") == [
        ("train", 5, "1", "environment"),
        ("test", 5, "1", "environment"),
    ]
    assert run.episodes[0].extras()["value"].tolist() == [0.5] * 5


def test_exec_records_an_unedited_program(obench, store, monkeypatch):
    Path("program.py").write_text(
        "from tests.support.multi_agent import make_game, play\n"
        "for interface, name in (('aec', 'classic/tictactoe'), ('parallel', 'classic/rps')):\n"
        "    env = make_game(interface, name)\n"
        "    print(*(len(play(env, seed, seed).given) for seed in range(2)))\n"
        "    env.close()\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = obench.process("exec", "--", sys.executable, "program.py")
    episodes = open_store(store).episodes()
    assert [str(len(episode)) for episode in episodes] == done.out.split()[:4]
    assert [episode.game for episode in episodes] == ["tictactoe_v3"] * 2 + ["rps_v2"] * 2
    assert {(episode.finished, episode.verify().outcome) for episode in episodes} == {(True, "match")}
