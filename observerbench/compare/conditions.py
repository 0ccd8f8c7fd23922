"""What must be equal for two runs to be compared, and words for where it is not."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from observerbench.compare.identity import is_custom, is_seed_key, observer_metadata
from observerbench.compare.samples import RunSamples
from observerbench.recorder.runs.describe import describe
from observerbench.schemas.atari import Setup
from observerbench.schemas.credentials import without_homes
from observerbench.schemas.environment import Environment
from observerbench.schemas.events.observers import OBSERVER_METADATA
from observerbench.schemas.text import shortened
from observerbench.schemas.wrappers import MONITORING_WRAPPERS

# These choose the samples, which are compared by their seeds instead.
_SAMPLING = {"task", "seed", "seeds", "episodes", "max_requests", "from_snapshot", "include_interaction_only"}
_POLICY = {"policy", "own_policy", "policy_class", "model", "extractor", "frame_stack", OBSERVER_METADATA}
# These belong to the task in an observer run, and to the policy in a plain recording.
_STEERING = {"deadband", "controller_gain"}
# A recording's other settings repeat what its episodes say, in words that depend on how it was made.
_RECORDING_SETTINGS = {"noop_max", "max_steps", "observation", *_STEERING}
# Only some ways of recording store these, so a run that lacks one is not taken to differ in it.
_NOT_ALWAYS_RECORDED = {"observation", "wrappers", "vector_wrappers", "attributes"}
_SAME_TASK = {"ctl1_sweep": "ctl1_analytic"}


def subject(run: RunSamples) -> str:
    """Return what was played, whichever command recorded it. Only samples of one subject are paired."""
    return run.game or _SAME_TASK.get(run.started.task, run.started.task)


def conditions(run: RunSamples, *, of_observer: bool) -> dict[str, Any]:
    """Return all that the run's task fixed, by name."""
    left_out = _SAMPLING | _POLICY | (set() if of_observer else _STEERING)
    found = {
        key: value
        for key, value in run.settings.items()
        if key not in left_out and (key in _RECORDING_SETTINGS or not run.game)
    }
    if run.environment is not None:
        found |= _environment_conditions(run.environment, run.vector_wrappers, compact=run.atari is not None)
    if run.atari is not None:
        found |= _console_conditions(run.atari.setup) | {"snapshot": _digest(run.atari.snapshot)}
        found["max_steps"] = found.get("max_steps") or run.atari.setup.time_limit
        found.setdefault("noop_max", "some" if run.atari.reset_frames else 0)
    if run.training is not None:
        found = _for_any_seed(found)
    if of_observer:
        found["controller"] = observer_metadata(run)["controller"]
    return {key: value for key, value in found.items() if value is not None}


def differences(run: RunSamples, baseline: RunSamples) -> Iterator[str]:
    """Yield a phrase, such as `sticky (0.0 against 0.25)`, for each condition in which the runs differ."""
    if subject(run) != subject(baseline):
        if run.game and baseline.game:
            yield f"game ({subject(run)} against {subject(baseline)})"
        else:
            yield f"task ({run.started.task} against {baseline.started.task})"
        return
    both = bool(observer_metadata(run) and observer_metadata(baseline))
    own, base = (conditions(each, of_observer=both) for each in (run, baseline))
    if is_custom(run) or is_custom(baseline):  # that is a reason of its own
        own["controller"] = base["controller"] = None
    for key in dict.fromkeys([*base, *own]):
        unrecorded = key in _NOT_ALWAYS_RECORDED and bool(run.game) and not (key in own and key in base)
        if own.get(key) != base.get(key) and not unrecorded:
            yield f"{key} ({_shown(own.get(key))} against {_shown(base.get(key))})"


def _for_any_seed(found: dict[str, Any]) -> dict[str, Any]:
    """Leave out what differs from one training run to the next: seeds, what was drawn from them, and folders."""
    kept = {key: value for key, value in found.items() if key != "attributes"}
    if "arguments" in kept:
        kept["arguments"] = {key: value for key, value in kept["arguments"].items() if not is_seed_key(key)}
    if "wrappers" in kept:
        kept["wrappers"] = [
            [name, {key: value for key, value in arguments.items() if not isinstance(value, str)}]
            for name, arguments in kept["wrappers"]
            if name not in MONITORING_WRAPPERS
        ]
    return kept


def _console_conditions(setup: Setup) -> dict[str, Any]:
    cartridge = setup.cartridge
    return {
        "ROM": cartridge.rom_sha256[:12],
        "mode": cartridge.mode or 0,
        "difficulty": cartridge.difficulty or 0,
        "full_action_space": cartridge.full_action_space,
        "frame_limit": cartridge.frame_limit,
        "hold": setup.hold,
        "sticky": setup.sticky,
    }


def _environment_conditions(
    environment: Environment, vector_wrappers: tuple[str, ...], *, compact: bool
) -> dict[str, Any]:
    """Return an environment's conditions. In a `compact` log the console's setup stands for the unwrapped one's."""
    found = {
        "wrappers": [[name.rpartition(":")[2], describe(arguments)] for name, arguments in environment.wrappers],
        "vector_wrappers": list(vector_wrappers),
    }
    if compact:
        return found
    arguments = {key: value for key, value in environment.kwargs.items() if key != "render_mode"}
    attributes = {key: value for key, value in (environment.attributes or {}).items() if key != "render_mode"}
    return found | {
        "arguments": describe(arguments),
        "max_episode_steps": environment.max_episode_steps,
        "attributes": _digest(json.dumps(attributes, sort_keys=True).encode()) if attributes else None,
    }


def _digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()[:12]


def _shown(value: object) -> str:
    if value is None:
        return "unset"
    text = without_homes(value if isinstance(value, str) else json.dumps(value))
    return shortened(text, 160)
