"""Choosing the adapter for whatever `run.wrap` is given."""

from collections.abc import Callable
from typing import Any

import gymnasium

from observerbench.recorder.adapters.ale_vector import AleRecording, AleVector, is_ale_vector
from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.envpool import PoolRecording, PoolVector
from observerbench.recorder.adapters.envpool_tasks import is_pool
from observerbench.recorder.adapters.gymnasium_env import RecordedEnv
from observerbench.recorder.adapters.gymnasium_vector import GymnasiumVector
from observerbench.recorder.adapters.outside import (
    OutsideVector,
    check_single_spaces,
    is_batched_env,
    is_supersuits,
    outside_layers,
)
from observerbench.recorder.adapters.pettingzoo_env import wrap_pettingzoo
from observerbench.recorder.adapters.pettingzoo_steps import is_pettingzoo
from observerbench.recorder.adapters.sb3 import Sb3Vector, is_sb3_vector
from observerbench.recorder.adapters.vector_api import VectorAdapter, linked_layers
from observerbench.recorder.adapters.vector_recording import Recording, VectorRecording
from observerbench.recorder.live.run import LiveRun, RunHandle
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import Split

_RECORDINGS: dict[type, Callable[[Any, LiveRun], Recording]] = {AleVector: AleRecording, PoolVector: PoolRecording}


def wrap(handle: RunHandle, envs: Any, split: Split | None = None) -> Any:
    """Record an environment in the run, which takes it over from any other. Return what the user is to step.

    Its episodes have the `split`, or by default the run's.
    """
    if is_single(envs):
        return _wrap_single(handle, envs, split)
    if is_pettingzoo(envs):
        wrap_pettingzoo(envs, _live(handle), split or handle.split)
        return envs
    adapter = vector_adapter(envs, "run.wrap takes")
    recording = _RECORDINGS.get(type(adapter), VectorRecording)(adapter, _live(handle))
    recording.group.set_split(split or handle.split)
    return envs


def is_single(env: Any) -> bool:
    """Return whether it is one Gymnasium environment. Some vectors are of that class too, as EnvPool's are."""
    return isinstance(env, gymnasium.Env) and not is_batched_env(env)


def vector_adapter(envs: Any, refusal: str) -> VectorAdapter:
    """Return the adapter for a vector environment. For anything else, the error's message begins with `refusal`."""
    layers = linked_layers(envs, "env", "venv")
    if is_pool(layers[0]):
        return PoolVector(layers)
    if is_sb3_vector(envs) and is_sb3_vector(linked_layers(envs, "venv")[0], ("DummyVecEnv", "SubprocVecEnv")):
        return Sb3Vector(envs)
    if isinstance(envs, gymnasium.vector.VectorEnv) and not any(map(is_supersuits, layers)):
        check_single_spaces(envs)
        return AleVector(envs) if is_ale_vector(envs.unwrapped) else GymnasiumVector(envs)
    if (
        is_sb3_vector(envs)
        or is_batched_env(envs)
        or all(hasattr(envs, name) for name in ("num_envs", "reset", "step"))
    ):
        return OutsideVector(outside_layers(layers))
    raise InputError(
        f"{refusal} a Gymnasium Env or VectorEnv, an SB3 VecEnv, an EnvPool or a PettingZoo environment, found "
        f"{type(envs).__name__}. Steps from anything else can be recorded as arrays, with run.log_rollout."
    )


def _wrap_single(handle: RunHandle, env: gymnasium.Env[Any, Any], split: Split | None) -> RecordedEnv[Any, Any]:
    inner = [layer for layer in layers_of(env) if isinstance(layer, RecordedEnv)]
    if any(layer.is_recorded_by(handle) for layer in inner):
        raise InputError("This environment is wrapped already. Call run.wrap once, outermost.")
    for layer in inner:
        layer.stop_recording()
    return RecordedEnv(env, handle, split)


def _live(handle: RunHandle) -> LiveRun:
    if (run := handle.live()) is None:
        raise InputError(f"Run {handle.run_id} has ended, or was started on another machine. Start another.")
    return run
