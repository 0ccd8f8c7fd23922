"""Training reads against live loops of three preprocessing stacks, PyTorch's loader, and the tutorial."""

import re

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

from observerbench import TransitionDataset, start_run
from tests.support.cli import ROOT
from tests.support.loops import gymnasium_loop, sb3_loop, single_loop
from tests.training.helpers import (
    Scripted,
    assert_equal,
    check_arrays,
    check_batches,
    check_dataset,
    lives,
    record_loop,
    transitions_kept,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

GAMES = ("Breakout", "Pong", "MsPacman", "Seaquest", "SpaceInvaders", "Qbert")


def gymnasiums(game, per_life, sticky, frames):
    env = gymnasium.make(
        f"ALE/{game}-v5", frameskip=1, repeat_action_probability=sticky, max_num_frames_per_episode=frames
    )
    return wrappers.FrameStackObservation(
        wrappers.AtariPreprocessing(env, terminal_on_life_loss=per_life), 4
    ), single_loop


def sb3s(game, per_life, sticky, frames):
    settings = {"terminal_on_life_loss": per_life, "action_repeat_probability": sticky}
    envs = make_atari_env(
        f"{game}NoFrameskip-v4", wrapper_kwargs=settings, env_kwargs={"max_num_frames_per_episode": frames}
    )
    return (VecTransposeImage if sticky else lambda envs: envs)(VecFrameStack(envs, 4)), sb3_loop


def ales(game, per_life, sticky, frames):
    settings = {"episodic_life": per_life, "repeat_action_probability": sticky, "max_num_frames_per_episode": frames}
    return gymnasium.make_vec(f"ALE/{game}-v5", 1, **settings), gymnasium_loop


def cases():
    """Every game under every stack, with each setting for each of both. The other combinations are for the sweep."""
    for number, game in enumerate(GAMES):
        for shift, stack in enumerate((gymnasiums, sb3s, ales)):
            for place, setting in enumerate([(True, 0.25), (False, 0.0), (True, 0.0), (False, 0.25)]):
                marks = [] if place == (number + shift) % 4 else pytest.mark.sweep
                yield pytest.param(game, stack, *setting, marks=marks)


@pytest.mark.parametrize(("game", "stack", "per_life", "sticky"), list(cases()))
def test_every_transition_equals_what_a_live_loop_kept(game, stack, per_life, sticky):
    episodes, kept = record_loop(*stack(game, per_life, sticky, frames=1302), 400)  # a limit that falls in mid-skip
    assert len(kept) > 1
    check_dataset(episodes, kept)


@pytest.mark.parametrize("sticky", [0.0, 0.25], ids=["channels last", "transposed"])
def test_arrays_and_batches_of_sb3s_lives_do_too(sticky):
    episodes, kept = record_loop(*sb3s("Breakout", True, sticky, frames=0), 200)
    assert len(kept) > len(episodes) > 1
    check_arrays(episodes, kept)
    check_batches(episodes, kept)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loader")
    episodes, kept = record_loop(lives(), single_loop, 60, store=folder / "store")
    return TransitionDataset(episodes, "agent", extras=True, cache=folder / "cache"), transitions_kept(kept)


@pytest.mark.parametrize(("start", "whole"), [(None, True), ("fork", True), ("fork", False), ("spawn", False)])
def test_a_loader_gives_each_transition_once_as_tensors(recording, start, whole):
    workers = {"num_workers": 1 + (start == "fork"), "multiprocessing_context": start} if start else {}
    dataset, expected = recording
    sampler = RandomSampler(dataset)
    order = (
        {"sampler": BatchSampler(sampler, 16, False), "batch_size": None}
        if whole
        else {"sampler": sampler, "batch_size": 16}
    )
    batches = list(DataLoader(dataset, **order, **workers))
    assert [len(batch["episode_ids"]) for batch in batches] == [16, 16, 16, 12]
    ticks = torch.cat([batch["extras"]["value"] for batch in batches]).argsort()
    assert_equal({name: torch.cat([batch[name] for batch in batches])[ticks].numpy() for name in expected}, expected)


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_a_loader_gives_lists_of_objects_whichever_steps_lack_them(start):
    notes = [None, "b", None, "d", "e", None, None, None] * 2
    plans = [{"left": 1}, {"left": 2, "right": 3}, None, {}] * 4
    with start_run() as run:
        env = run.wrap(Scripted([16]))
        env.reset()
        for step, (note, plan) in enumerate(zip(notes, plans, strict=True)):
            logged = {"note": note, "plan": plan, "value": step}
            run.log(**{name: value for name, value in logged.items() if value is not None})
            env.step(0)
    workers = {"num_workers": 1, "multiprocessing_context": start} if start else {}
    batches = [batch["extras"] for batch in DataLoader(TransitionDataset(run.episodes, extras=True), 8, **workers)]
    assert [batch["note"] for batch in batches] == [notes[:8], notes[8:]]
    assert [batch["plan"] for batch in batches] == [plans[:8], plans[8:]]
    assert torch.cat([batch["value"] for batch in batches]).tolist() == list(range(16))
    batch = next(iter(DataLoader(TransitionDataset(run.episodes, window=2, extras=["note"]), 3, **workers)))
    assert [window.tolist() for window in batch["extras"]["note"]] == [notes[:2], notes[1:3], notes[2:4]]
    assert batch["observations"].shape == (3, 2, 2) and len(batch["episode_ids"]) == 3


def test_distributed_samplers_share_out_the_transitions(recording):
    dataset = recording[0]
    loaders = [DataLoader(dataset, 8, sampler=DistributedSampler(dataset, 3, rank)) for rank in range(3)]
    shares = [torch.cat([batch["extras"]["value"] for batch in loader]).tolist() for loader in loaders]
    assert sorted(np.ravel(shares)) == list(range(60))


def run_page(name):
    namespace = {"__name__": "__main__"}
    for code in re.findall(r"^```py(?:thon)?\n(.*?)^```$", (ROOT / "docs" / name).read_text(), re.M | re.S):
        exec(compile(code, name, "exec"), namespace)
    return namespace


def test_the_guides_clone_imitates_its_teacher_its_loaders_run_and_d3rlpy_learns(obench):
    found = run_page("training.md")
    commonest = np.bincount(found["unseen"]["actions"]).max() / len(found["held_out"])
    assert found["agreement"] > max(0.8, commonest + 0.1)
    rows = obench.rows("select policy, avg(total_reward) as mean from episodes group by policy")
    means = {row["policy"]: row["mean"] for row in rows}
    assert means["clone"] > 2 * means["random"]
    assert found["stacks"].shape[1:] == (4, 4)
    (_, early), (_, late) = found["history"]
    assert late["loss"] < early["loss"]
