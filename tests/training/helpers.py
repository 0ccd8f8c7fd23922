"""Holding each way of reading `agent` against what a live loop kept."""

import numpy as np

from observerbench import start_run
from observerbench.store.episode import log_of
from observerbench.training.parts import parts_of


def record_loop(envs, loop, steps):
    """The run's episodes, copy by copy, and the agent's episodes in the same order."""
    with start_run() as run:
        kept = loop(run.wrap(envs), steps, run.log)
    copies = range(getattr(envs, "num_envs", 1))
    episodes = [one for copy in copies for one in run.store.episodes(run.run_id, where=f"env_index = {copy}")]
    return episodes, [one for copy in copies for one in kept.of(copy)]


def check_parts(episodes, kept):
    parts = [part for episode in episodes for part in parts_of(log_of(episode), "agent")]
    for part, live in zip(parts, kept, strict=True):
        seen = list(part.observations())
        np.testing.assert_array_equal(np.array(seen), np.array(live["observations"]), strict=True)
        assert part.spaces.observation.contains(seen[-1])
        actions, rewards, *ends = zip(*part.outcomes(), strict=True)
        np.testing.assert_array_equal(actions, live["actions"])
        assert (list(rewards), list(zip(*ends, strict=True))) == (live["rewards"], live["ends"])
