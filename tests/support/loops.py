"""Training loops that keep what they see, by copy and by episode, to hold a recording against."""

from copy import deepcopy

import numpy as np
from gymnasium.vector import AutoresetMode

from observerbench import InputError, start_run, verify_episodes
from tests.support.comparing import differences


class Kept:
    """Each copy's episodes as its agent had them. An episode with no step is dropped, as in a recording."""

    def __init__(self, copies):
        self.copies, self.returned, self.infos = copies, [], []
        self._copies = [[] for _ in range(copies)]

    def begin(self, copy, observation):
        self._copies[copy].append(
            {"observations": [deepcopy(observation)], "actions": [], "rewards": [], "ends": [], "value": []}
        )

    def add(self, copy, action, observation, reward, ends, value):
        found = zip(
            self._copies[copy][-1].values(), (deepcopy(observation), action, float(reward), ends, value), strict=True
        )
        for column, item in found:
            column.append(item)

    def drop_unfinished(self):
        self._copies = [[one for one in self.of(copy) if any(one["ends"][-1])] for copy in range(self.copies)]

    def begun(self, copy):
        return bool(self._copies[copy])

    def lengths(self):
        """Return the number of steps that each copy has taken."""
        return [sum(len(episode["actions"]) for episode in self.of(copy)) for copy in range(self.copies)]

    def of(self, copy):
        return [episode for episode in self._copies[copy] if episode["actions"]]


def without_clock(info):
    """Copy an info, or a list of them, without the seconds that episode statistics have under the key `t`."""
    if isinstance(info, dict):
        return {key: without_clock(value) for key, value in info.items() if key != "t"}
    return type(info)(map(without_clock, info)) if type(info) in (list, tuple) else deepcopy(info)


def gymnasium_loop(envs, steps, log=None, seed=0, partial_reset_at=None, after_step=None):
    """Random play of a Gymnasium vector environment, in its own autoreset mode."""
    count, mode = envs.num_envs, AutoresetMode(envs.metadata["autoreset_mode"])
    kept, resetting = Kept(count), np.zeros(count, bool)
    envs.action_space.seed(0)

    def reset(mask=None, **arguments):
        if mask is not None:
            arguments["options"] = {"reset_mask": mask.copy()}
        observations, infos = envs.reset(**arguments)
        kept.infos.append(without_clock(infos))
        for copy in range(count) if mask is None else np.flatnonzero(mask):
            kept.begin(copy, observations[copy])
            resetting[copy] = False

    reset(seed=seed)
    for tick in range(steps):
        actions, values = envs.action_space.sample(), np.arange(count, dtype=np.float32) + tick
        if log:
            log(value=values)
        observations, rewards, terminated, truncated, infos = envs.step(actions)
        kept.returned.append(deepcopy((observations, rewards, terminated, truncated)))
        kept.infos.append(without_clock(infos))
        done = terminated | truncated
        for copy in range(count):
            final = done[copy] and mode == AutoresetMode.SAME_STEP
            if not resetting[copy]:
                last = infos["final_obs"][copy] if final else observations[copy]
                kept.add(copy, actions[copy], last, rewards[copy], (terminated[copy], truncated[copy]), values[copy])
            if resetting[copy] or final:
                kept.begin(copy, observations[copy])
        resetting[:] = done & (mode == AutoresetMode.NEXT_STEP)
        if after_step:
            after_step(kept)
        if mode == AutoresetMode.DISABLED and done.any():
            reset(done)
        if tick == partial_reset_at:
            reset(np.arange(count) == 1)
    envs.close()
    return kept


def sb3_loop(envs, steps, log=None, seed=0, after_step=None):
    kept = Kept(envs.num_envs)
    envs.seed(seed)
    envs.action_space.seed(0)
    for copy, observation in enumerate(envs.reset()):
        kept.begin(copy, observation)
    for tick in range(steps):
        actions = np.array([envs.action_space.sample() for _ in range(envs.num_envs)])
        values = np.arange(envs.num_envs, dtype=np.float32) + tick
        if log:
            log(value=values)
        observations, rewards, dones, infos = envs.step(actions)
        kept.returned.append(deepcopy((observations, rewards, dones)))
        kept.infos.append(without_clock(infos))
        for copy, info in enumerate(infos):
            cut = info["TimeLimit.truncated"]
            last = info["terminal_observation"] if dones[copy] else observations[copy]
            kept.add(copy, actions[copy], last, rewards[copy], (dones[copy] and not cut, cut), values[copy])
            if dones[copy]:
                kept.begin(copy, observations[copy])
        if after_step:
            after_step(kept)
    envs.close()
    return kept


def single_loop(env, steps, log=None, seed=0, after_step=None):
    kept = Kept(1)
    env.action_space.seed(0)
    kept.begin(0, env.reset(seed=seed)[0])
    for tick in range(steps):
        action = env.action_space.sample()
        if log:
            log(value=np.float32(tick))
        observation, reward, terminated, truncated, info = env.step(action)
        kept.infos.append(without_clock(info))
        kept.returned.append(deepcopy((observation, reward, terminated, truncated)))
        kept.add(0, action, observation, reward, (terminated, truncated), tick)
        if after_step:
            after_step(kept)
        if terminated or truncated:
            kept.begin(0, env.reset()[0])
    env.close()
    return kept


def stored_by_agent(episode):
    """Return a stored episode in the form of `Kept.of`. That is a list, as a game may hold several of its agent's."""
    try:
        arrays = episode.arrays("agent")
    except InputError:
        assert not any(episode.step(step)["by_agent"] for step in range(len(episode)))
        return []
    values = episode.extras()["value"][arrays["steps"]]
    stops = np.cumsum(arrays["episode_lengths"])
    return [
        {
            "observations": [*arrays["observations"][part], final],
            "actions": arrays["actions"][part],
            "rewards": arrays["rewards"][part],
            "ends": np.stack([arrays["terminations"][part], arrays["truncations"][part]], axis=1),
            "value": values[part],
        }
        for part, final in zip(map(slice, [0, *stops], stops), arrays["final_observations"], strict=True)
    ]


def assert_same_episodes(stored, kept):
    assert len(stored) == len(kept) > 0
    for ours, theirs in zip(stored, kept, strict=True):
        for name in theirs:
            np.testing.assert_array_equal(np.array(ours[name]), np.array(theirs[name]), name)


def check_recording(make, loop, steps, inside=None, make_env=None, **options):
    """A wrapped loop gets what a bare one does, the log has what it saw, and every episode verifies."""
    bare = loop(make(lambda env: env), steps, **options)
    with start_run() as run:
        envs = make(run.wrap if inside else lambda env: env)
        kept = loop(envs if inside == "only" else run.wrap(envs), steps, run.log, **options)
    assert not list(differences("returned", bare.returned, kept.returned))
    copies = run.store.sql(f"select copies from runs where run_id = '{run.run_id}'")[0][0].as_py()
    assert copies == kept.copies
    for copy in range(copies):
        stored = [
            part for one in run.store.episodes(run.run_id, where=f"env_index = {copy}") for part in stored_by_agent(one)
        ]
        assert_same_episodes(stored, kept.of(copy))
    results = verify_episodes(run.episodes, make_env=make_env)
    assert [result for result in results if not result.ok] == []
    return run
