"""ALE's own vector environment: whatever its game, options and use, the agent's own frames come back."""

import contextlib
import hashlib
import inspect
import json
import shutil
import warnings
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from observerbench import open_store, start_run, verify_episodes
from observerbench.inspection.episode import log_of
from observerbench.replay.atari.ale_vector import check_ale_copy
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.options import ReplayOptions
from observerbench.storage.sources.opening import open_source

GOLDEN = Path(__file__).parents[1] / "golden" / "ale_vector"
GAMES = sorted(name[4:-3] for name, spec in gymnasium.registry.items() if "AtariVec" in str(spec.vector_entry_point))
DRAW_AS_THEY_RESET = {"Berzerk", "DoubleDunk"}
SAMPLE = {("NameThisGame", 0.25), ("Backgammon", 0.25), ("YarsRevenge", 0.0), ("Berzerk", 0.0), ("Berzerk", 0.25)}
COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")

pytestmark = pytest.mark.filterwarnings("error:.*recorded as values")


def make(game="Breakout", copies=1, **options):
    return gymnasium.make_vec(f"ALE/{game}-v5", copies, **{"num_threads": 1, **options})


def stores_values(cause):
    return pytest.warns(UserWarning, match=f"recorded as values, because .*{cause}")


class Agent:
    """Plays at random, and keeps each copy's transitions.

    With `padding`, it knows a reset by the zeros that pad the stack, because the flags do not tell.
    """

    def __init__(self, envs, padding=False):
        self.envs, self.padding = envs, padding
        self.transitions = [[] for _ in range(envs.num_envs)]
        self.last, self.sent, self.ended = {}, {}, set()
        self.automatic_resets = 0
        self.same_step = envs.unwrapped.autoreset_mode == AutoresetMode.SAME_STEP
        envs.action_space.seed(0)

    def reset(self, seed=None, mask=None):
        observations, info = self.envs.reset(seed=seed, options=None if mask is None else {"reset_mask": mask})
        self.copies = info["env_id"].tolist()
        self.ended = set() if mask is None else self.ended - set(np.flatnonzero(mask))
        self.last = dict(zip(self.copies, observations, strict=True))
        return self

    def play(self, steps):
        for _ in range(steps):
            actions = self.envs.action_space.sample()
            self.sent.update(zip(self.copies, actions, strict=True))
            observations, rewards, terminated, truncated, info = self.envs.step(actions)
            self.copies = info["env_id"].tolist()
            for place, copy in enumerate(self.copies):
                observation, ends = observations[place], (terminated[place], truncated[place])
                was_reset = any(ends) if self.same_step else copy in self.ended
                was_reset = was_reset and not (self.padding and observation[:-1].any())
                self.automatic_resets += was_reset
                if copy in self.last and (self.same_step or not was_reset):
                    after = info["final_obs"][place] if was_reset else observation
                    self.transitions[copy].append((self.last[copy], self.sent[copy], rewards[place], after, *ends))
                self.last[copy] = observation
                self.ended = self.ended | {copy} if any(ends) else self.ended - {copy}
        return self


def stored_transitions(episodes):
    transitions = []
    for episode in episodes:
        arrays = episode.arrays("agent")
        arrays["observations"], after = arrays["observations"][:-1], arrays["observations"][1:].copy()
        after[np.cumsum(arrays["episode_lengths"]) - 1] = arrays["final_observations"]
        arrays["next_observations"] = after
        transitions += zip(*(arrays[name] for name in COLUMNS), strict=True)
    return transitions


def assert_gives_back(run, agent):
    """A copy that changed to values in mid-run goes on under a later number."""
    size = len(agent.transitions)
    for copy, kept in enumerate(agent.transitions):
        stored = stored_transitions(run.store.episodes(run.run_id, where=f"env_index % {size} = {copy}"))
        assert len(stored) == len(kept)
        for column, name in enumerate(COLUMNS):
            assert np.array_equal([row[column] for row in stored], [row[column] for row in kept]), name
    assert any(agent.transitions)


def outcomes(run, **options):
    return [result.outcome for result in verify_episodes(run.episodes, **options)]


def compact_episodes(run):
    """Whether each episode has the compact log, which alone counts raw frames."""
    query = f"select raw_frames is not null from episodes where run_id = '{run.run_id}' order by episode_id"
    return run.store.sql(query)[0].to_pylist()


def assert_whole(run, agent, *, compact):
    assert_gives_back(run, agent)
    assert set(compact_episodes(run)) == {compact}
    assert set(outcomes(run)) == {"match"}


def test_there_are_104_games():
    assert len(GAMES) == 104


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "sticky", "steps"),
    [(game, sticky, 45) for game, sticky in sorted(SAMPLE)]
    + [pytest.param(game, sticky, 330, marks=pytest.mark.sweep) for game in GAMES for sticky in (0.0, 0.25)],
)
def test_every_game_gives_its_frames_back_over_automatic_resets(game, sticky, steps):
    compact = not (sticky and game in DRAW_AS_THEY_RESET)
    options = {"repeat_action_probability": sticky, "max_num_frames_per_episode": steps, "episodic_life": True}
    with start_run() as run, contextlib.nullcontext() if compact else stores_values("draws sticky actions"):
        agent = Agent(run.wrap(make(game, **options))).reset(seed=3).play(steps)
        agent.reset().reset().play(3)
    assert agent.automatic_resets >= 3
    assert_whole(run, agent, compact=compact)


@pytest.mark.sweep
@pytest.mark.parametrize("game", GAMES)
def test_every_game_gives_its_frames_back_after_a_whole_game_and_a_new_seed(game):
    """The game runs until it is over or, where random play does not end it, for 8,000 frames."""
    options = {"frameskip": 16, "max_num_frames_per_episode": 8000, "autoreset_mode": "SameStep", "noop_max": 300}
    sticky = 0.0 if game in DRAW_AS_THEY_RESET else 0.25
    with start_run() as run:
        agent = Agent(run.wrap(make(game, repeat_action_probability=sticky, **options))).reset(seed=1)
        while not agent.automatic_resets:
            agent.play(1)
        agent.play(10).reset(seed=2).play(10)
    assert_whole(run, agent, compact=True)


@pytest.mark.sweep
@pytest.mark.parametrize("game", GAMES)
def test_no_game_ends_within_the_most_noops_that_a_compact_log_allows(game):
    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(ale_py.roms.get_rom_path(gymnasium.spec(f"ALE/{game}-v5").kwargs["game"]))
    for first in (ale_py.Action.FIRE, ale_py.Action.NOOP):
        ale.reset_game()
        for action in (first, *[ale_py.Action.NOOP] * 300):
            ale.act(action)
            assert not ale.game_over()


REPLAYED_OPTIONS = [
    ("Pooyan", {"use_fire_reset": False, "noop_max": 0, "frameskip": 1, "stack_num": 1, "reward_clipping": False}),
    ("AirRaid", {"full_action_space": True, "frameskip": 2, "maxpool": False, "autoreset_mode": "SameStep"}),
    ("Carnival", {"grayscale": False, "img_height": 210, "img_width": 160, "repeat_action_probability": 1.0}),
    ("Breakout", {"life_loss_info": True, "episodic_life": True, "frameskip": 15, "max_num_frames_per_episode": 999}),
    ("Breakout", {"batch_size": 1, "num_threads": 2, "thread_affinity_offset": 0, "continuous_action_threshold": 0.1}),
]
VALUE_OPTIONS = [{"continuous": True}, {"noop_max": 301}, {"frameskip": 1001}, {"img_height": 211}, {"img_width": 161}]


@pytest.mark.slow
@pytest.mark.parametrize(("game", "options"), REPLAYED_OPTIONS)
def test_options_that_replay_follows_keep_the_log_compact(game, options):
    with start_run() as run:
        envs = run.wrap(make(game, 1 + ("batch_size" in options), **{"max_num_frames_per_episode": 31, **options}))
        agent = Agent(envs).reset(seed=0).play(40)
    assert agent.automatic_resets
    assert_whole(run, agent, compact=True)


@pytest.mark.sweep
@pytest.mark.parametrize("game", ["Seaquest", "Carnival", "Pooyan", "JourneyEscape", "Pacman"])  # one of each height
@pytest.mark.parametrize("size", [(1, 1), (42, 40), (64, 64), (84, 160), (105, 80), (96, 97), (209, 159), (210, 160)])
@pytest.mark.parametrize("grayscale", [True, False])
def test_every_height_of_screen_shrinks_as_ale_shrinks_it(game, size, grayscale):
    with start_run() as run:
        envs = run.wrap(make(game, img_height=size[0], img_width=size[1], grayscale=grayscale))
        agent = Agent(envs).reset(seed=0).play(20)
    assert_whole(run, agent, compact=True)


@pytest.mark.slow
@pytest.mark.parametrize("options", VALUE_OPTIONS, ids=str)
def test_options_that_replay_cannot_follow_store_values(options):
    with start_run() as run, stores_values(*options):
        agent = Agent(run.wrap(make(max_num_frames_per_episode=20, **options))).reset(seed=0).play(10)
    assert_whole(run, agent, compact=False)


def test_every_option_of_ale_is_tried():
    tried = {name for _, options in REPLAYED_OPTIONS for name in options}
    tried |= {name for options in VALUE_OPTIONS for name in options}
    assert tried | {"game", "num_envs"} == set(inspect.signature(ale_py.AtariVectorEnv).parameters)


@pytest.mark.parametrize("options", [{}, {"mode": 2}], ids=str)
def test_an_option_of_a_later_ale_py_stores_values(options, monkeypatch):
    original = ale_py.AtariVectorEnv.__init__

    def later(self, *arguments, mode=None, **known):
        original(self, *arguments, **known)

    *positional, last = (signature := inspect.signature(original)).parameters.values()
    later.__signature__ = signature.replace(parameters=[*positional, last, last.replace(name="mode", default=None)])
    monkeypatch.setattr(ale_py.AtariVectorEnv, "__init__", later)
    with start_run() as run, stores_values("the option mode"):
        agent = Agent(run.wrap(make(**options))).reset(seed=0).play(5)
    assert_whole(run, agent, compact=False)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("batch_size", [2, 1])
def test_a_copy_that_plays_on_after_losing_a_life_keeps_every_step(mode, batch_size):
    options = {"life_loss_info": True, "autoreset_mode": mode, "batch_size": batch_size, "frameskip": 12}
    with start_run() as run, stores_values("life_loss_info"):
        agent = Agent(run.wrap(make(copies=2, **options)), padding=True).reset(seed=0).play(160 // batch_size)
    ends = sum(terminated for copy in agent.transitions for *_, terminated, _ in copy)
    assert ends >= 5 * agent.automatic_resets > 0
    assert_gives_back(run, agent)
    assert set(outcomes(run)) == {"match" if batch_size == 2 else "cannot_verify"}


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "batch_size"), [(None, 2), (np.array([1, -1]), 2), (None, 1)], ids=str)
def test_sticky_actions_without_a_seed_store_values(seed, batch_size):
    with start_run() as run, stores_values("without a seed"):
        envs = run.wrap(make(copies=2, batch_size=batch_size, max_num_frames_per_episode=20))
        agent = Agent(envs).reset(seed).play(20)
    assert_gives_back(run, agent)
    assert set(outcomes(run)) == {"cannot_verify"}


def test_no_seed_is_needed_without_sticky_actions():
    with start_run() as run:
        agent = Agent(run.wrap(make("Surround", repeat_action_probability=0.0))).reset().play(5).reset().play(5)
    assert_whole(run, agent, compact=True)


def test_an_interrupted_check_seals_the_raw_scores_that_it_has_found(store):
    with start_run() as run:
        Agent(run.wrap(make())).reset(seed=0).play(3).reset().play(3)
    episodes, reported = EpisodeIndex.of(list(map(log_of, run.episodes))), []

    def interrupt_at_the_second(steps):
        reported.append(steps)
        if len(reported) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check_ale_copy(episodes, episodes.lengths, ReplayOptions(store=open_source(store)), interrupt_at_the_second)
    assert not list(store.rglob("*.journal")) and len(list(store.rglob("episode_replays.parquet"))) == 1


def test_a_seed_before_the_first_step_still_gives_the_compact_log():
    with start_run() as run:
        with stores_values("without a seed"):
            agent = Agent(run.wrap(make())).reset()
        agent.reset(seed=0).play(5)
    assert_whole(run, agent, compact=True)
    assert run.store.sql("select env_index from episodes").to_pylist() == [{"env_index": 0}]


@pytest.mark.parametrize("mask", [None, np.array([True, False])], ids=str)
def test_an_environment_that_was_played_before_it_was_wrapped_stores_values(mask):
    envs = make("Assault", 2, repeat_action_probability=0.0)
    Agent(envs).reset().play(30)
    with start_run() as run, stores_values("played before"):
        agent = Agent(run.wrap(envs)).reset(mask=mask).play(5)
    assert_gives_back(run, agent)
    assert set(outcomes(run)) == {"cannot_verify"}


def test_a_partial_reset_leaves_a_copy_that_has_just_ended_to_reset_by_itself():
    with start_run() as run:
        agent = Agent(run.wrap(make(copies=2, max_num_frames_per_episode=20))).reset(seed=0).play(5)
        assert agent.ended == {0, 1}
        agent.reset(mask=np.array([True, False])).play(4)
    assert_whole(run, agent, compact=True)


@pytest.mark.parametrize("seed", [None, 1])
def test_after_a_failed_step_only_a_seed_keeps_the_log_compact(seed):
    with start_run() as run:
        agent = Agent(run.wrap(make())).reset(seed=0).play(5)
        with pytest.raises(AssertionError):
            agent.envs.step(np.array([0.5]))
        with stores_values("a call failed") if seed is None else contextlib.nullcontext():
            agent.reset(seed).play(5)
    assert_gives_back(run, agent)
    assert compact_episodes(run) == [True, seed is not None]
    assert outcomes(run) == ["match", "cannot_verify" if seed is None else "match"]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "steps_before"), [(5, 0), (None, 7), (0, 7)])
def test_steps_in_flight_are_not_taken_for_a_second_reset(seed, steps_before):
    with start_run() as run:
        agent = Agent(run.wrap(make(copies=4, batch_size=2))).reset(seed=0).play(steps_before)
        in_flight = set(range(4)) - set(agent.copies)
        with stores_values("answers outstanding"):
            agent.reset(seed)
        # One thread answers in the order asked, so this batch is the one that was in flight.
        assert set(agent.copies) == in_flight
        agent.last = {}
        agent.play(12)
    assert_gives_back(run, agent)
    compact = compact_episodes(run)
    assert compact == [True] * 4 * bool(steps_before) + [False] * 4
    assert outcomes(run) == ["match" if is_compact else "cannot_verify" for is_compact in compact]
    for episode in run.episodes:
        assert not episode.arrays("agent")["observations"][0, :-1].any()  # a reset's own, padded with zeros


def ask_for_xla(envs):
    with contextlib.suppress(gymnasium.error.DependencyNotInstalled):
        envs.xla()


def test_xla_is_said_at_once_to_be_unrecorded():
    with start_run() as run, pytest.warns(UserWarning, match=r"xla\(\).* not recorded"):
        ask_for_xla(run.wrap(make()))
    envs = make()
    envs.is_xla_registered = True  # as xla() leaves it, where JAX is installed
    with start_run() as run, pytest.warns(UserWarning, match=r"xla\(\).* not recorded"):
        run.wrap(envs)


def test_after_xla_values_are_stored_from_the_next_reset():
    with start_run() as run, warnings.catch_warnings(action="ignore"):
        agent = Agent(run.wrap(make())).reset(seed=0).play(5)
        ask_for_xla(agent.envs)
        agent.envs.ale.send([1], [1.0])  # as XLA's own step does
        agent.envs.ale.recv()
        agent.envs.step(np.array([1]))
        agent.reset(seed=1).play(5)
    assert_gives_back(run, agent)
    assert compact_episodes(run) == [True, False]
    assert outcomes(run) == ["match", "match"]


def test_the_frames_of_reset_game_are_not_logged_as_noops():
    with start_run() as run:
        Agent(run.wrap(make("NameThisGame", noop_max=0))).reset(seed=0).play(2)
    rows = run.store.sql("select raw_frame, hold_frames, by_agent from steps order by step").to_pydict()
    assert rows == {"raw_frame": [0, 1, 5], "hold_frames": [1, 4, 4], "by_agent": [False, True, True]}


def digest_of(transitions):
    columns = (np.array(column, np.int64) for column in zip(*transitions, strict=True))
    return hashlib.sha256(b"".join(column.tobytes() for column in columns)).hexdigest()


@pytest.mark.slow
@pytest.mark.parametrize("game", ["NameThisGame", "Othello"])
def test_logs_that_took_those_frames_for_noops_give_their_frames_back(game, obench):
    """Commit 2b2434c wrote and verified these, and `expected.json` has digests of what its `Agent` kept.

    It called NameThisGame diverged. Othello, whose board stands still, matched, and so has a wrong replay logged.
    """
    store = open_store(shutil.copytree(GOLDEN / "store", "store"))
    episodes = store.episodes(where=f"policy = '{game}'")
    expected = json.loads((GOLDEN / "expected.json").read_text())[game]
    for _ in range(2):  # the second time from the starts that the first one logged
        assert digest_of(stored_transitions(episodes)) == expected
        assert {result.outcome for result in verify_episodes(episodes)} == {"match"}
        episodes = open_store("store").episodes(where=f"policy = '{game}'")
    obench("export", "--all", "--store", "store", "--out", "archive")
    assert digest_of(stored_transitions(open_store("archive").episodes(where=f"policy = '{game}'"))) == expected
