"""Writes the golden files of a new format version: python -m tests.golden.make

Those of a released version are never written again, so it refuses a folder that exists. It needs the libraries that
`make peers` installs.
"""

import contextlib
import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import wrappers

from observerbench import (
    Decision,
    Observer,
    Prediction,
    RecordEpisodes,
    extract_objects,
    import_arrays,
    label_episodes,
    load_snapshot,
    open_store,
    record,
    resume,
    score_observer,
    score_policy,
    start_run,
    sync_store,
)
from observerbench.query.catalog import public_views
from observerbench.query.formats import plain
from observerbench.recorder.atari.emulator import ale_py
from observerbench.replay.doctor.trace import trace
from observerbench.schemas.format import FORMAT_VERSION
from observerbench.tasks import CurrentGap, FixedDirection
from tests.support.agents import Paddle, Talker
from tests.support.cli import Obench
from tests.support.environments import Nested
from tests.support.loops import gymnasium_loop
from tests.support.policies import Constant, Spy
from tests.support.stores import unsealed

FOLDER = Path(__file__).parent
ACTIONS = [2, 3, 0, 2, 2, 3]
OF_PEERS = "policy = 'peer'"
REPLAYABLE = "coalesce(policy, '') not in ('camera', 'rollout', 'peer')"
"""The episodes that verify with the project's own dependencies."""
_TRAINER = """
import argparse
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

parser = argparse.ArgumentParser()
parser.add_argument("--steps", default=128)
model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=0, device="cpu").learn(parser.parse_args().steps)
evaluate_policy(model, model.get_env(), 1)
"""
_FROM_A_CHECKPOINT = """
import gymnasium
from tensorboardX import SummaryWriter

writer, env = SummaryWriter("tensorboard"), gymnasium.make("CartPole-v1", max_episode_steps=8)
for episode in range(1, 4):
    env.reset(seed=episode)
    for step in range(8):
        env.step(step % 2)
    writer.add_scalar("loss", 1 / episode, 1000 + 8 * episode)
"""


def digest(value):
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()


def view_digest(store, view, columns):
    """Later releases may add columns, so only the named ones count."""
    rows = open_store(store).sql(f"from {view}").select(columns).to_pylist()
    return {"columns": columns, "rows": len(rows), "sha256": digest(sorted(map(digest, rows)))}


def agent_digests(store):
    """Digest what the agents of the training runs got. Their Atari frames are made again, and not stored."""
    episodes = open_store(store).episodes(where="global_step is not null")
    return {
        one.episode_id: digest([one.arrays("agent", agent=name) for name in one.agents] or one.arrays("agent"))
        for one in episodes
    }


def env_digests(store):
    """Digest the unwrapped environments' own steps, in the runs whose wrappers changed them."""
    episodes = open_store(store).episodes(where="policy = 'two views'")
    return {one.episode_id: digest([one.arrays("env"), one.infos()]) for one in episodes}


def _breakout():
    env = gymnasium.make("BreakoutNoFrameskip-v4")
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env, 5, 4, 20, terminal_on_life_loss=True), 2)


def _training_runs():
    ale_py()
    pendulums = gymnasium.make_vec("Pendulum-v1", 2, "sync", max_episode_steps=4)
    for envs, steps in (
        (wrappers.vector.NormalizeReward(pendulums), 10),
        (gymnasium.make_vec("CartPole-v1", 2), 30),
        (gymnasium.vector.SyncVectorEnv([_breakout]), 40),
        (gymnasium.make_vec("ALE/Breakout-v5", 1, episodic_life=True, img_height=20, img_width=20), 40),
    ):
        with start_run(policy="ppo", config={"lr": 0.1, "net": [4, 4]}, labels={"sweep": "a"}) as run:
            envs = run.wrap(envs)
            envs.reset(seed=1)  # which no step follows
            run.label(checkpoint=1)
            gymnasium_loop(envs, steps)
    with unsealed(), start_run() as run:
        env = run.wrap(gymnasium.make("FrozenLake-v1"))
        env.reset(seed=0)
        run.log(value=0.5, logits=np.arange(4.0), said="left")
        env.step(0)


def _two_views():
    """Record beneath wrappers, in workers too, with changes from outside, and branch from that."""
    skipping = [lambda env: wrappers.MaxAndSkipObservation(env, 2), wrappers.NormalizeObservation]
    pendulums = gymnasium.make_vec("Pendulum-v1", 2, "async", wrappers=skipping, max_episode_steps=8)
    with start_run(policy="two views") as run:
        envs = run.wrap(wrappers.vector.NormalizeReward(pendulums))
        envs.reset(seed=0)
        for step in range(9):
            if step == 3:
                pendulums.set_attr("g", 5.0)
            envs.step(np.ones((2, 1), np.float32))
        envs.close()
    run.episodes[0].branch(2, lambda observation: np.zeros(1, np.float32), 2, observations="env")
    with start_run(policy="two views") as run:
        inverted = wrappers.TransformObservation(game := _breakout(), np.invert, game.observation_space)
        gymnasium_loop(run.wrap(gymnasium.vector.SyncVectorEnv([lambda: inverted])), 40)
    with start_run(policy="two views") as run:
        envs = run.wrap(wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 2)))
        envs.reset(seed=0)
        for step in range(25):
            if step == 5:
                envs.unwrapped.gravity = 5.0
            envs.step(np.ones(2, int))


def _resumed_run():
    """Record two attempts with scalars and evaluation. The second goes back some steps, and leaves its journal open."""
    for first_step, sealing in ((0, contextlib.nullcontext), (20, unsealed)):
        with sealing(), start_run(name="resumed", config={"from": first_step}, resume=True, step=first_step) as run:
            envs = run.wrap(wrappers.vector.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", 2, "sync")))
            eval_env = run.wrap(gymnasium.make("CartPole-v1", max_episode_steps=2), split="development")
            envs.reset(seed=first_step)
            for step in range(15):
                run.log(envs, value=np.arange(2.0))
                run.log_last(envs, bonus=envs.step(np.ones(2, int))[1] / 10)
                run.log_metrics({"loss": 1 / (step + 1)})
            eval_env.reset(seed=0)
            while not any(eval_env.step(0)[2:4]):
                pass


def _unedited_trainers(obench):
    """Record one trainer whose first step is learnt late, and bring in part of another's run from an archive."""
    for code, store in ((_FROM_A_CHECKPOINT, "data/store"), (_TRAINER, "other")):
        Path("train.py").write_text(code)
        obench.process("exec", "--store", store, "--", "python", "train.py")
    obench("export", "--where", "global_step > 64", "--out", "excerpt", "--store", "other")
    obench("import", "excerpt")


def _rollout():
    """Log arrays in which the observation after an end is already the next episode's."""
    observations, ends = np.arange(14.0).reshape(7, 2), np.arange(12).reshape(6, 2) % 5 == 4
    with start_run(policy="rollout") as run:
        run.log_rollout(
            observations=observations[:-1],
            actions=np.ones((6, 2), int),
            rewards=np.ones((6, 2)),
            next_observations=observations[1:],
            terminations=ends,
            extras={"value": observations[1:]},
        )


def _peers():
    import envpool
    import pettingzoo

    games = {"episodic_life": True, "reward_clip": True, "img_height": 20, "img_width": 20}
    for task, settings in (("CartPole-v1", {}), ("Breakout-v5", games)):
        with start_run(policy="peer") as run:
            pool = run.wrap(envpool.make_gymnasium(task, num_envs=2, seed=1, **settings))
            pool.reset()
            for _ in range(40):
                pool.step(np.ones(2, np.int32))
    with start_run(policy="peer") as run:
        env = run.wrap(pettingzoo.make("aec", "classic/tictactoe"))
        env.reset(seed=0)
        for _ in env.agent_iter():
            observation, _, terminated, *_ = env.last()
            env.step(None if terminated else int(observation["action_mask"].argmax()))
    with start_run(policy="peer") as run:
        env = run.wrap(pettingzoo.make("parallel", "classic/rps", max_cycles=3))
        env.reset(seed=0)
        while env.agents:
            env.step({agent: number for number, agent in enumerate(env.agents)})


def _later_facts():
    episodes = record("atari", game="breakout", policy=Talker(), observation="gray84", max_steps=8).episodes
    extract_objects(episodes, Paddle())
    score_policy(Talker(), episodes)
    label_episodes(episodes, kept=True)
    record("atari_freeway", policy="random", max_steps=3)
    score_observer(Observer("gap", CurrentGap(), FixedDirection(1.0)), open_store().episodes()[:1])
    pictures = np.arange(3 * 40 * 40 * 3, dtype=np.uint8).reshape(3, 40, 40, 3)
    flags = {"terminations": [False, True], "truncations": [False, False]}
    import_arrays([{"observations": pictures, "actions": [0, 1], "rewards": [0.0, 1.0], **flags}], policy="camera")


def _fill(obench):
    with contextlib.suppress(RuntimeError):
        record("atari_pong", policy=Spy([4, 9], 30, RuntimeError("stopped")), max_steps=60, seed=8)
    (episode,) = resume(open_store().episodes()[0].run_id, policy=Spy()).episodes
    episode.snapshot(50).save("snapshot.msgpack")
    obench("branch", "--warmup", 40, "--stride", 100, "--samples", 2)
    record(from_snapshot="snapshot.msgpack", policy=Constant(Decision(2, 3, [Prediction(2, 0.5)])), max_steps=3)
    record("atari", game="qbert", max_steps=70)
    with unsealed():
        record("atari_pong", observation="vision", max_steps=25)
    for env in (gymnasium.make("ALE/Breakout-v5"), gymnasium.make("CartPole-v1"), gymnasium.make("tests/Nested-v0")):
        with RecordEpisodes(env) as wrapped:
            wrapped.action_space.seed(0)
            for seed in (0, None):
                wrapped.reset(seed=seed)
                for _ in range(Nested.LENGTH):
                    wrapped.step(wrapped.action_space.sample())
    Path("observer.yaml").write_text("episodes: 1\nmax_steps: 70\n")
    obench("run", "atari_pong", "--config", "observer.yaml", "--outdir", "observer", "--store", "data/store")
    _training_runs()
    _two_views()
    _resumed_run()
    _unedited_trainers(obench)
    _rollout()
    _peers()
    _later_facts()
    obench("replay", "--verify", "--where", REPLAYABLE)
    obench("doctor", "--env", "CartPole-v1")
    obench("export", "--all", "--out", "archive")
    sync_store(Path("bucket").absolute().as_uri(), store=shutil.copytree("data/store", "copy"))


if __name__ == "__main__":
    target = FOLDER / f"format{FORMAT_VERSION}"
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        _fill(Obench())
        for name in ("data/store", "archive", "bucket", "snapshot.msgpack"):
            shutil.move(name, target)
    expected = {"snapshot": digest(trace(load_snapshot(target / "snapshot.msgpack").restore(), ACTIONS))}
    expected |= {"agents": agent_digests(target / "store"), "envs": env_digests(target / "store")}
    for name in ("store", "archive", "bucket"):
        columns = {view: open_store(target / name).sql(f"from {view} limit 0").column_names for view in public_views()}
        expected[name] = {view: view_digest(target / name, view, names) for view, names in columns.items()}
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
