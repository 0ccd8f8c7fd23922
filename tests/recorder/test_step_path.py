"""A step of a vector environment runs through few files, and does no Python work for each copy."""

import sys
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import observerbench
from tests.support.cli import ROOT

FLOORS = ("observerbench", "recorder", "replay", "schemas", "storage")


def calls_in_steps(envs, store, steps):
    """Return how often each of our files is called into, over some steps in which episodes end and begin."""
    files = Counter()

    def count(frame, event, argument):
        if event == "call":
            files[frame.f_code.co_filename] += 1

    with observerbench.start_run(policy="random", store=store) as run:
        run.wrap(envs).reset(seed=0)
        push = np.ones(envs.num_envs, np.int64)
        envs.step(push)
        sys.setprofile(count)
        try:
            for _ in range(steps):
                envs.step(push)
        finally:
            sys.setprofile(None)
    assert len(run.episodes) > 2 * envs.num_envs
    paths = {Path(name).resolve(): calls for name, calls in files.items()}
    return {path: calls for path, calls in paths.items() if any(path.is_relative_to(ROOT / floor) for floor in FLOORS)}


def test_steps_of_a_sync_vector_run_through_at_most_seven_files(tmp_path):
    envs = gymnasium.make_vec("CartPole-v1", 16, "sync", {"autoreset_mode": AutoresetMode.NEXT_STEP})
    files = calls_in_steps(envs, tmp_path, 40)
    assert ROOT / "storage/journal.py" in files
    assert len(files) <= 7, files


@pytest.mark.parametrize("wrapper", [lambda envs: envs, gymnasium.wrappers.vector.RecordEpisodeStatistics])
def test_a_hundred_times_the_copies_take_few_more_calls(tmp_path, wrapper):
    narrow, wide = (
        sum(calls_in_steps(wrapper(gymnasium.make_vec("CartPole-v1", size)), tmp_path / str(size), 40).values())
        for size in (10, 1000)
    )
    assert wide < 2 * narrow
