"""What makes a copy of an EnvPool again: its task, its settings and its seed. EnvPool is never imported here."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.vector import AutoresetMode

from observerbench.recorder.adapters.description import library_versions
from observerbench.recorder.adapters.gymnasium_vector import read_infos
from observerbench.recorder.adapters.planning import changing_vector_wrappers
from observerbench.recorder.spaces import Spaces, describe_space
from observerbench.recorder.steps import Info
from observerbench.schemas.environment import Environment, Unwrapped, Vector

ENTRY_POINT = "envpool:"
"""What the task's id follows, in the description of a pool."""

_OF_THE_POOL = {"num_envs", "batch_size", "num_threads", "thread_affinity_offset", "seed", "env_seed"}
"""The settings that do not change what one copy does, and those that give it its seed."""

_WAS_IN_USE = "its pool was in use before it was wrapped, and a copy replays only from its first reset"


def is_pool(envs: object) -> bool:
    module = sys.modules.get("envpool.python.envpool")
    return module is not None and isinstance(envs, module.EnvPoolMixin)


def plays_atari(pool: Any) -> bool:
    return type(pool.spec).__name__ == "AtariEnvSpec"


def is_used(pool: Any) -> bool:
    """Return whether the pool has answered any call yet."""
    return "_state_names" in vars(pool)


def copy_seeds(pool: Any) -> list[int]:
    """Return each copy's seed without a sign, as the log has seeds. EnvPool's have 32 bits, and may be negative."""
    config = pool.config
    seeds = config.get("env_seed") or range(config["seed"], config["seed"] + config["num_envs"])
    return [seed % 2**32 for seed in seeds]


def pool_infos(infos: Mapping[str, Any], size: int) -> Info:
    """Return each row's `info` without the number of its copy, which is in `env_index`."""
    kept = {key: values for key, values in infos.items() if key not in ("env_id", "players")}
    if players := {key: values for key, values in infos["players"].items() if key != "env_id"}:
        kept["players"] = players
    return read_infos(kept, size)


def describe_pool(pool: Any, wrappers: Sequence[Any], seen: Spaces) -> Environment:
    """Describe each copy of a pool. `seen` are the spaces over its `wrappers`."""
    spec_name, config = type(pool.spec).__name__, pool.config
    from_pixels = {"from_pixels": True} if spec_name.endswith("PixelEnvSpec") else {}
    task = _task_of(spec_name.replace("PixelEnvSpec", "EnvSpec"), config)
    usual = sys.modules["envpool"].make_spec(task, **from_pixels).config._asdict()
    settings = {key: value for key, value in config.items() if key not in _OF_THE_POOL and value != usual[key]}
    own = [describe_space(space, "a space") for space in (pool.observation_space, pool.action_space)]
    obstacle = _WAS_IN_USE if is_used(pool) else None
    changing, plays_games = changing_vector_wrappers(wrappers), plays_atari(pool)
    observation, action = own if plays_games else (describe_space(space, "a space") for space in seen)
    return Environment(
        config["task"] if plays_games else task,
        observation,
        action,
        entry_point=ENTRY_POINT + task,
        kwargs=settings | from_pixels,
        obstacle=obstacle,
        libraries=library_versions("envpool"),
        vector=Vector(
            "pool_games" if plays_games else "pool",
            AutoresetMode.NEXT_STEP.value,
            config["num_envs"],
            changing,
            stack=config["stack_num"] if plays_games else 1,
        ),
        unwrapped=Unwrapped(own[0], own[1], obstacle, vector_wrappers=() if plays_games else changing),
    )


def _task_of(spec_name: str, config: Mapping[str, Any]) -> str:
    """Return the registered task whose settings the fewest of these differ from. A pool does not keep its id.

    Of several versions with the same settings, it is the newest.
    """

    def differences(task: str) -> int:
        return sum(config.get(key, value) != value for key, value in specs[task][2].items())

    specs = sys.modules["envpool.registration"].registry.specs
    tasks = sorted((task for task, (_, name, _) in specs.items() if name == spec_name), reverse=True)
    task: str = min(tasks, key=lambda task: (differences(task), "/" in task))
    return task
