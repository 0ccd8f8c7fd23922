"""Each way of recording has the kind that it should."""

import gymnasium
import numpy as np
import pytest

from observerbench import RecordEpisodes, open_store, record, start_run
from observerbench.inspection.episode import log_of
from observerbench.recorder.atari.emulator import ale_py
from observerbench.replay.episodes.kind import Form, Replays, kind_of

ale_py()


def two_episodes(env):
    with env:
        for seed in (0, 1):
            env.reset(seed=seed)
            env.step(0)


def in_a_run(envs):
    with start_run() as run:
        envs = run.wrap(envs)
        for seed in (0, 1):
            envs.reset(seed=seed)
            envs.step(envs.action_space.sample())


def a_rollout():
    zeros = np.zeros((1, 2))
    with start_run() as run:
        run.log_rollout(observations=zeros, actions=zeros, rewards=zeros, next_observations=zeros, terminations=zeros)


def preprocessed():
    return gymnasium.wrappers.AtariPreprocessing(gymnasium.make("ALE/Breakout-v5", frameskip=1))


RECORDINGS = {
    Form.CONSOLE: lambda: record("atari", game="breakout", episodes=2, max_steps=1),
    Form.STOCK_ATARI: lambda: two_episodes(RecordEpisodes(gymnasium.make("ALE/Breakout-v5"))),
    Form.AGENT_ATARI: lambda: in_a_run(preprocessed()),
    Form.TIED_ATARI: lambda: in_a_run(gymnasium.wrappers.NormalizeObservation(preprocessed())),
    Form.ALE_VECTOR: lambda: in_a_run(gymnasium.make_vec("ALE/Breakout-v5", 1)),
    Form.ENVIRONMENT: lambda: two_episodes(RecordEpisodes(gymnasium.make("CartPole-v1"))),
    Form.VECTOR_COPY: lambda: in_a_run(gymnasium.make_vec("CartPole-v1", 1, "sync")),
    Form.WHOLE_VECTOR: lambda: in_a_run(gymnasium.make_vec("CartPole-v1", 2)),
    Form.OUTSIDE: a_rollout,
}
OF_PEERS = {Form.POOL_GAME, Form.MULTI_AGENT}  # `tests/peers/test_library_table.py` has these


@pytest.mark.parametrize("form", [form for form in Form if form not in OF_PEERS])
def test_a_recording_has_its_form_and_what_follows_from_it(form, store):
    RECORDINGS[form]()
    first, *others = [kind_of(log_of(episode)) for episode in open_store().episodes()]
    assert first.form is form
    assert others and all(other is first for other in others)
    assert {path.stem for path in store.rglob("*_steps.parquet")} == {first.step_table}
    assert (first.description is None) == (form is Form.CONSOLE)
    assert (first.agent_view is not None) == (form in (Form.AGENT_ATARI, Form.TIED_ATARI, Form.ALE_VECTOR))
    together = {Form.ALE_VECTOR: Replays.IN_ORDER, Form.WHOLE_VECTOR: Replays.AS_A_WHOLE, Form.OUTSIDE: Replays.NEVER}
    assert first.replays is together.get(form, Replays.ALONE)
