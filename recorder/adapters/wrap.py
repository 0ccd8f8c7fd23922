"""Choosing the adapter for whatever `run.wrap` is given."""

from typing import Any

import gymnasium

from observerbench.recorder.adapters.ale_vector import AleRecording, AleVector, is_ale_vector
from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.gymnasium_env import RecordedEnv
from observerbench.recorder.adapters.gymnasium_vector import GymnasiumVector
from observerbench.recorder.adapters.sb3 import Sb3Vector, is_sb3_vector
from observerbench.recorder.adapters.vector_api import VectorAdapter
from observerbench.recorder.adapters.vector_recording import VectorRecording
from observerbench.recorder.live.run import LiveRun, RunHandle
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import Split


def wrap(handle: RunHandle, envs: Any, split: Split | None = None) -> Any:
    """Record an environment in the run, which takes it over from any other. Return what the user is to step.

    Its episodes have the `split`, or by default the run's.
    """
    if isinstance(envs, gymnasium.Env):
        return _wrap_single(handle, envs, split)
    adapter = vector_adapter(envs, "run.wrap takes")
    if isinstance(adapter, AleVector):
        AleRecording(adapter, _live(handle)).group.set_split(split or handle.split)
    else:
        VectorRecording(adapter, _live(handle)).group.set_split(split or handle.split)
    return envs


def vector_adapter(envs: Any, refusal: str) -> VectorAdapter:
    """Return the adapter for a vector environment. For anything else, the error's message begins with `refusal`."""
    if is_sb3_vector(envs):
        return Sb3Vector(envs)
    if not isinstance(envs, gymnasium.vector.VectorEnv):
        raise InputError(f"{refusal} a Gymnasium Env or VectorEnv, or an SB3 VecEnv, found {type(envs).__name__}.")
    return AleVector(envs) if is_ale_vector(envs.unwrapped) else GymnasiumVector(envs)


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
