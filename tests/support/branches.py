"""Policies for branches, and the checks that every kind of branch must pass."""

import numpy as np
import pytest

from observerbench import export_episodes, open_store, verify_episodes
from observerbench.replay.verdict import first_difference


def scripted(actions):
    """Return a policy that takes these actions in turn. Its list `seen` has what it was shown."""
    remaining = iter(actions)

    def script(observation):
        script.seen.append(observation)
        return next(remaining)

    script.seen = []
    return script


def rest_of(arrays, first):
    """Return one episode's arrays from its item `first` on."""

    def cut(value):
        return {key: cut(item) for key, item in value.items()} if isinstance(value, dict) else value[first:]

    return cut({name: arrays[name] for name in ("observations", "actions", "rewards", "terminations", "truncations")})


def repeated(parent, step, observations="agent", **options):
    """Branch with the recorded actions, check that the child equals the rest of its parent, and return it."""
    rest = rest_of(parent.arrays(observations, **options), step)
    run = parent.branch(step, scripted(rest["actions"]), 1, len(rest["actions"]), observations=observations, **options)
    (child,) = run.episodes
    np.testing.assert_equal(rest_of(child.arrays("agent"), 0), rest)
    assert child.finished == parent.finished
    (returns,) = open_store().sql(f"select agent_return from episodes where run_id = '{run.run_id}'")[0].to_pylist()
    assert returns is None or returns == pytest.approx(sum(rest["rewards"]))
    assert (result := child.verify(**options)).ok, result
    return child


def assert_as_bare(child, bare, actions):
    """Check that a child got just what a bare environment, which stands at its root, returns for these actions."""
    arrays = child.arrays("agent")
    assert len(child) == len(actions) or child.finished
    for step, action in enumerate(actions[: len(child)]):
        observation, reward, terminated, truncated, _ = bare.step(action)
        stored = rest_of(arrays, step + 1)["observations"]
        if isinstance(stored, dict):
            np.testing.assert_equal({key: value[0] for key, value in stored.items()}, observation)
        else:
            assert first_difference("observation", stored[0], observation) is None
        assert [arrays[name][step] for name in ("rewards", "terminations", "truncations")] == [
            reward,
            terminated,
            truncated,
        ]


def exported(children, path="branches.zip", **options):
    """Export just these episodes, check that everything in the archive verifies there, and return its episodes."""
    export_episodes(children, path, **options)
    episodes = open_store(path).episodes()
    assert set(children) <= set(episodes)
    with pytest.warns(match="read-only"):
        assert [result for result in verify_episodes(episodes, **options) if not result.ok] == []
    return episodes


def check_agents_episodes(parent, make_env=None, most=3):
    """Branch in each of the agent's first episodes in a game, and check that the recorded actions give its rest."""
    arrays, first = parent.arrays("agent"), 0
    lengths = arrays.get("episode_lengths", [len(arrays["actions"])])
    for number, length in enumerate(lengths[:most]):
        rest = slice(first + (length // 2 if number else 0), first + length)
        actions, step = arrays["actions"][rest], int(arrays["steps"][rest.start])
        has_end = arrays["terminations"][rest][-1] or arrays["truncations"][rest][-1]
        policy = scripted(actions)
        (child,) = parent.branch(step, policy, max_steps=None if has_end else len(actions), make_env=make_env).episodes
        found = child.arrays("agent")
        for name in ("actions", "rewards", "terminations", "truncations"):
            np.testing.assert_array_equal(found[name], arrays[name][rest])
        last = arrays["final_observations"][number] if len(lengths) > 1 else arrays["observations"][-1]
        np.testing.assert_array_equal(policy.seen, arrays["observations"][rest])
        np.testing.assert_array_equal(found["observations"], [*policy.seen, last])
        np.testing.assert_array_equal(child.frame(2), parent.frame(step + 2))
        assert (result := child.verify()).ok, result
        first += length
    return child
