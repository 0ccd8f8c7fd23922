"""Giving logged values to the environment that `run.log` or `run.log_last` names, at whichever of its layers."""

from collections.abc import Mapping
from typing import Any

from observerbench.recorder.adapters.description import layers_of
from observerbench.recorder.adapters.gymnasium_env import RecordedEnv
from observerbench.recorder.adapters.pettingzoo_env import pettingzoo_recording
from observerbench.recorder.adapters.pettingzoo_steps import is_pettingzoo
from observerbench.recorder.adapters.vector_recording import recording_of
from observerbench.recorder.adapters.wrap import is_single, vector_adapter
from observerbench.recorder.live.routing import check_length, for_copies, for_one, no_step_yet, row_of
from observerbench.recorder.live.run import LiveGroup, LiveRun
from observerbench.recorder.runs.extras import Extras, extra_items
from observerbench.schemas.errors import InputError


def log_for(run: LiveRun, envs: Any, extras: Mapping[str, Any], *, is_last: bool) -> None:
    """Attach values to the next step of an environment, or with `is_last` to the one that it has just taken."""
    if is_single(envs) or is_pettingzoo(envs):
        _give(_single_group(run, envs), for_one(extras, run.say_once), is_last)
        return
    adapter = vector_adapter(envs, "The first argument must be")
    check_length(extras, adapter.batch_size)
    columns, recording = for_copies(extras, run.say_once), recording_of(adapter.base)
    if recording is not None and recording.group.run is run and recording.group.recording:
        _give(recording.group, columns, is_last)
    elif adapter.copies is not None:
        for row, group in enumerate([_single_group(run, env) for env in adapter.copies]):
            _give(group, row_of(columns, row), is_last)
    else:
        workers = [process.pid for process in vars(adapter.base).get("processes", ())]
        if not workers or not run.shared.worker_processes().issuperset(workers):
            raise _not_recorded(run)
        run.shared.address_extras(workers, {name: extra_items(one) for name, one in columns.items()}, is_last=is_last)


def _single_group(run: LiveRun, env: Any) -> LiveGroup:
    groups = [layer.live_group() for layer in layers_of(env) if isinstance(layer, RecordedEnv)]
    if is_pettingzoo(env) and (recording := pettingzoo_recording(env)) is not None:
        groups.append(recording.group)
    if (group := next((group for group in groups if group is not None and group.run is run), None)) is None:
        raise _not_recorded(run)
    return group


def _give(group: LiveGroup, extras: Extras, is_last: bool) -> None:
    if not is_last:
        group.extras = group.extras | extras
    elif group.is_described:
        group.log_last(extras)
    else:
        raise no_step_yet()


def _not_recorded(run: LiveRun) -> InputError:
    return InputError(
        f"Run {run.id} is not recording the environment in the first argument. Give one that run.wrap returned, "
        "after its first reset and before it is closed."
    )
