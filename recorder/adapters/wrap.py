"""Choosing the adapter for whatever `run.wrap` is given."""

from typing import Any

import gymnasium

from observerbench.recorder.adapters.ale_vector import AleRecording, AleVector, is_ale_vector
from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.gymnasium_env import RecordedEnv
from observerbench.recorder.adapters.gymnasium_vector import GymnasiumVector
from observerbench.recorder.adapters.sb3 import Sb3Vector, is_sb3_vector
from observerbench.recorder.adapters.vector_recording import VectorRecording
from observerbench.recorder.live.run import LiveRun, RunHandle
from observerbench.schemas.errors import InputError


def wrap(handle: RunHandle, envs: Any) -> Any:
    """Record an environment in the run, which takes it over from any other. Return what the user is to step."""
    if isinstance(envs, gymnasium.Env):
        return _wrap_single(handle, envs)
    if is_sb3_vector(envs):
        VectorRecording(Sb3Vector(envs), _live(handle))
    elif not isinstance(envs, gymnasium.vector.VectorEnv):
        raise InputError(f"run.wrap takes a Gymnasium Env or VectorEnv, or an SB3 VecEnv, found {type(envs).__name__}.")
    elif is_ale_vector(envs.unwrapped):
        AleRecording(AleVector(envs), _live(handle))
    else:
        VectorRecording(GymnasiumVector(envs), _live(handle))
    return envs


def _wrap_single(handle: RunHandle, env: gymnasium.Env[Any, Any]) -> RecordedEnv[Any, Any]:
    inner = [layer for layer in layers_of(env) if isinstance(layer, RecordedEnv)]
    if any(layer.is_recorded_by(handle) for layer in inner):
        raise InputError("This environment is wrapped already. Call run.wrap once, outermost.")
    for layer in inner:
        layer.stop_recording()
    return RecordedEnv(env, handle)


def _live(handle: RunHandle) -> LiveRun:
    if (run := handle.live()) is None:
        raise InputError(f"Run {handle.run_id} has ended, or was started on another machine. Start another.")
    return run
