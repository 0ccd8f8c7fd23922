"""Training reads and exports of one agent in PettingZoo's games, held against what a plain loop saw."""

from functools import partial

import minari
import numpy as np
import pettingzoo
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from pettingzoo.test.example_envs import generated_agents_env_action_mask_info_v0, generated_agents_parallel_v0

from observerbench import InputError, TransitionDataset, export_episodes, open_store, start_run, transition_batches
from observerbench.inspection.episode import log_of
from observerbench.replay.arrays.one_agent import agent_transitions
from observerbench.replay.episodes.index import EpisodeIndex
from tests.support.multi_agent import assert_identical, make_game, play, stacked
from tests.support.stores import cartpole_run

GAMES = {
    "in parallel": (partial(make_game, "parallel", "mpe/simple_tag", max_cycles=70), "agent_0"),
    "in turns": (partial(make_game, "aec", "classic/connect_four"), "player_1"),
    "with rewards between turns": (partial(make_game, "aec", "mpe/simple_spread", max_cycles=5), "agent_1"),
    "where some games end before its turn": (partial(make_game, "aec", "classic/leduc_holdem"), "player_1"),
}
KEYS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations", "steps")


@pytest.fixture(scope="module", params=GAMES)
def played(request, tmp_path_factory):
    """Return some episodes, an agent, and its transitions as the loop saw them."""
    make, agent = GAMES[request.param]
    with start_run(store=tmp_path_factory.mktemp("games")) as run:
        env, games = run.wrap(make()), []
        for seed in range(2 if request.param == "in parallel" else 9):
            steps = iter(range(1000))
            games.append(play(env, seed, seed, after_step=lambda steps=steps: run.log_last(env, number=next(steps))))
    owns = [game.agents[agent] for game in games]
    assert all(own.actions for own in owns) == (request.param != "where some games end before its turn")
    expected = {key: [value for own in owns for value in getattr(own, key, ())] for key in KEYS}
    expected["observations"] = [value for own in owns for value in own.observations[:-1]]
    expected["next_observations"] = [value for own in owns for value in own.observations[1:]]
    expected = {key: stacked(values) for key, values in expected.items()}
    expected["episode_ids"] = [one.episode_id for one, own in zip(run.episodes, owns, strict=True) for _ in own.actions]
    return run, agent, expected


def joined(parts):
    if isinstance(parts[0], dict):
        return {key: joined([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)


def taken(tree, rows):
    return {key: taken(item, rows) for key, item in tree.items()} if isinstance(tree, dict) else tree[rows]


def test_a_dataset_has_the_agents_own_transitions_with_the_extras_of_its_turns(played):
    run, agent, expected = played
    batch = TransitionDataset(run.episodes, agent=agent, extras=True)[:]
    assert_identical(batch.pop("extras"), {"number": expected["steps"]})
    assert_identical(batch, expected)


def test_each_agent_has_its_own_cache(played):
    run, *_ = played
    for agent in run.episodes[1].agents:
        batch, arrays = TransitionDataset(run.episodes[1:2], agent=agent)[:], run.episodes[1].arrays(agent=agent)
        assert_identical(batch["next_observations"], taken(arrays["observations"], slice(1, None)))
        assert_identical(batch["rewards"], arrays["rewards"])


@pytest.mark.parametrize("shards", [1, 2])
def test_shuffled_batches_have_each_transition_once(played, shards):
    run, agent, expected = played
    passes = (transition_batches(run.episodes, 8, agent=agent, shard=one, shards=shards) for one in range(shards))
    found = joined([batch for batches in passes for batch in batches])
    assert_identical(taken(found, np.lexsort([found["steps"], found["episode_ids"]])), expected)


def test_stacks_are_of_the_agents_own_observations(played):
    run, agent, _ = played
    whole = TransitionDataset(run.episodes, agent=agent, frame_stack=3)[:]
    found = joined(list(transition_batches(run.episodes, 8, agent=agent, frame_stack=3)))
    assert_identical(taken(found, np.lexsort([found["steps"], found["episode_ids"]])), whole)


def test_chunks_of_any_size_give_the_same_transitions(played):
    run, agent, expected = played
    chunks = list(agent_transitions(EpisodeIndex.of(list(map(log_of, run.episodes))), agent, chunk_bytes=1))
    assert len(chunks) >= len(set(expected["episode_ids"]))
    for key, offset in (("observations", 0), ("next_observations", 1)):
        assert_identical(joined([one.frames.take(one.before + offset).arrays for one in chunks]), expected[key])
    assert_identical(joined([one.rewards for one in chunks]), expected["rewards"])
    assert_identical(joined([one.is_last for one in chunks]), expected["terminations"] | expected["truncations"])


def test_flat_parquet_has_the_agents_transitions(played, obench):
    run, agent, expected = played
    place = "--store", run.store.path
    done = obench("export", run.run_id, "--format", "parquet", "--out", "flat.parquet", "--agent", agent, *place)
    table = pq.read_table("flat.parquet").to_pydict()
    for column, key in (("episode_id", "episode_ids"), ("step", "steps"), ("action", "actions"), ("reward", "rewards")):
        assert table[column] == list(expected[key])
    np.testing.assert_equal(stacked(table["next_observation"]), expected["next_observations"])
    assert done.err.count("is left out") == len(run.episodes) - len(set(expected["episode_ids"]))


def test_minari_reads_the_agents_episodes(played, monkeypatch, tmp_path):
    run, agent, expected = played
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    export_episodes(run.episodes, format="minari", dataset_id="game/one-v0", agent=agent)
    episodes = list(minari.load_dataset("game/one-v0"))
    for key in ("actions", "rewards", "terminations", "truncations"):
        np.testing.assert_equal(joined([getattr(episode, key) for episode in episodes]), expected[key])
    befores = joined([taken(episode.observations, slice(-1)) for episode in episodes])
    np.testing.assert_equal(befores, expected["observations"])


@pytest.mark.parametrize(
    "read",
    [
        lambda episodes, **options: episodes[0].arrays(**options),
        TransitionDataset,
        transition_batches,
        partial(export_episodes, out="flat.parquet", format="parquet"),
        partial(export_episodes, out="minari", format="minari", dataset_id="game/one-v0"),
    ],
)
def test_every_read_asks_for_an_agent_that_the_episodes_have(read):
    with start_run() as run:
        play(run.wrap(make_game("parallel", "classic/rps", max_cycles=2)))
    for options in ({}, {"observations": "agent"}, {"observations": "env"}):
        with pytest.raises(InputError, match="agent= or --agent: player_0, player_1"):
            read(run.episodes, **options)
    with pytest.raises(InputError, match=r"no agent 'player_2'.*player_"):
        read(run.episodes, agent="player_2")
    with pytest.raises(InputError, match="Leave out the choice of 'ram'"):
        read(run.episodes, agent="player_0", observations="ram")
    with pytest.raises(InputError, match="is not of several agents"):
        read(open_store().episodes(cartpole_run(episodes=1)), agent="player_0")


def test_an_archive_takes_no_agent():
    with start_run() as run:
        play(run.wrap(make_game("parallel", "classic/rps", max_cycles=2)))
    with pytest.raises(InputError, match="An archive holds every agent"):
        export_episodes(run.episodes, "games.zip", agent="player_0")


def test_masks_from_infos_reach_batches_beside_the_observations():
    with start_run() as run:
        game = play(run.wrap(generated_agents_env_action_mask_info_v0.raw_env(max_cycles=4)), 0)
    agent, seen = next(iter(game.agents.items()))
    batch = TransitionDataset(run.episodes, agent=agent)[:]
    masks = stacked([info["action_mask"] for info in seen.infos])
    assert_identical(batch["observations"], {"observation": stacked(seen.observations[:-1]), "action_mask": masks[:-1]})
    assert_identical(batch["next_observations"]["action_mask"], masks[1:])


def test_minari_refuses_an_agent_whose_spaces_were_never_listed():
    with start_run() as run:
        play(run.wrap(generated_agents_parallel_v0.parallel_env()), 0, most=3)
    with pytest.raises(InputError, match="possible_agents"):
        export_episodes(run.episodes, "out", format="minari", dataset_id="game/one-v0", agent=run.episodes[0].agents[0])


class Visits(pettingzoo.ParallelEnv):
    """The guest terminates after steps 1 and 4, and comes back in step 2. It is shown nothing the second time."""

    possible_agents = ("host", "guest")

    def observation_space(self, agent):
        return spaces.Discrete(9)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        there = list(self.possible_agents)
        ends = {"host": self.time == 5, "guest": self.time in (2, 5)}
        self.agents = [agent for agent in there if not ends[agent]]
        shown = dict.fromkeys(there[:1] if self.time == 5 else there, self.time)
        return shown, dict.fromkeys(there, self.time), ends, dict.fromkeys(there, False), {one: {} for one in there}


def test_an_agent_that_comes_back_has_two_stays_and_a_missing_last_observation_is_told():
    with start_run() as run:
        play(run.wrap(Visits()))
    with pytest.warns(match="no observation when it terminated"):
        arrays = run.episodes[0].arrays(agent="guest")
    assert arrays["steps"].tolist() == [0, 1, 3, 4]
    assert arrays["episode_lengths"].tolist() == [2, 2]
    assert arrays["observations"].tolist() == [0, 1, 3, 4, 4]
    assert arrays["final_observations"].tolist() == [2, 4]
    assert arrays["rewards"].tolist() == [1, 2, 4, 5]
    assert arrays["terminations"].tolist() == [False, True, False, True]
