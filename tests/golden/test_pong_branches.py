"""Pong's branches have the results that the last release gave."""

import subprocess
import sys

import pytest

from observerbench import open_store
from tests.support.cli import ROOT
from tests.support.release import environment_for, unpack_release

PROGRAM = """
import observerbench
run = observerbench.record("atari_pong", seed=2, max_steps=61)
observerbench.branch_episodes(run.episodes, warmup=40, stride=10, samples=3)
for sample in range(3):
    observerbench.record_branch(f"{run.episodes[0].episode_id}-s50-h240", action=2, sample=sample)
"""
QUERIES = (
    "select * exclude (root_id, episode_id) from branches order by all",
    """select task, policy, e.seed, parent_step, total_reward, end_reason, step, executed_actions
    from episodes e join steps using (episode_id) where parent_step is not null order by all""",
)


@pytest.mark.sweep
def test_the_rows_and_their_episodes_are_the_releases(tmp_path_factory):
    results = []
    for checkout in (unpack_release(tmp_path_factory.mktemp("release")), ROOT):
        folder = tmp_path_factory.mktemp("store")
        variables = environment_for(checkout) | {"OBENCH_STORE": str(folder)}
        subprocess.run([sys.executable, "-P", "-c", PROGRAM], env=variables, check=True)
        results.append([open_store(folder).sql(query).to_pylist() for query in QUERIES])
    (rows, steps), today = results
    assert len(rows) == 3 * 6 * 3 and len({row["outcome"] for row in rows}) > 1 and steps
    assert today == [rows, steps]
