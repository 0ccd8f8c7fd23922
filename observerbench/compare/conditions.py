"""What must be equal for two runs to be compared, and words for where it is not."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from observerbench.compare.samples import RunSamples
from observerbench.schemas.events.observers import OBSERVER_METADATA

# How many samples there are, and which, is judged by their seeds.
_SAMPLING = {"seed", "episodes", "max_requests", "from_snapshot", "include_interaction_only"}
_PLAYER = {"policy", "own_policy", "model", OBSERVER_METADATA}
# These belong to the task in an observer run, and to the policy in a plain recording.
_STEERING = {"deadband", "controller_gain"}


def observer_metadata(run: RunSamples) -> dict[str, Any]:
    """Empty for a run that is not an observer's."""
    metadata: dict[str, Any] = run.settings.get(OBSERVER_METADATA) or {}
    return metadata


def conditions(run: RunSamples, *, of_observer: bool) -> dict[str, Any]:
    """All that the run's task fixed."""
    started, left_out = run.started, _SAMPLING | _PLAYER | (set() if of_observer else _STEERING)
    found = {key: value for key, value in run.settings.items() if key not in left_out}
    found |= {"task": started.task, "ROM": started.rom_sha256 and started.rom_sha256[:12]}
    found |= {"snapshot": _digest(started.snapshot), "environment": _digest(started.environment)}
    return found | ({"controller": observer_metadata(run)["controller"]} if of_observer else {})


def same_experiment(run: RunSamples, other: RunSamples) -> bool:
    """Whether they are one policy or observer under the same conditions, so that only their seeds differ."""
    return run.has_episodes == other.has_episodes and _identity(run) == _identity(other)


def differences(run: RunSamples, baseline: RunSamples) -> Iterator[str]:
    """Each is a phrase such as `sticky (0.0 against 0.25)`."""
    both = bool(observer_metadata(run) and observer_metadata(baseline))
    own, base = (conditions(each, of_observer=both) for each in (run, baseline))
    if is_custom(run) or is_custom(baseline):  # that is a reason of its own
        own["controller"] = base["controller"] = None
    for key in ["task"] if own["task"] != base["task"] else dict.fromkeys([*base, *own]):
        if own.get(key) != base.get(key):
            yield f"{key} ({_shown(own.get(key))} against {_shown(base.get(key))})"


def is_custom(run: RunSamples) -> bool:
    return observer_metadata(run).get("comparison_mode") == "custom_controller"


def _identity(run: RunSamples) -> object:
    # An observer that is fitted afresh for each seed has other parameters each time, so only classes count.
    metadata = observer_metadata(run)
    parts = [metadata[part]["class"] for part in ("estimator", "direction_provider") if metadata]
    player = [run.settings.get(key) for key in ("own_policy", "model", "deadband")]
    return run.started.policy, player, parts, is_custom(run), conditions(run, of_observer=bool(metadata))


def _digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()[:12]


def _shown(value: object) -> str:
    text = "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 160 else text[:159] + "…"
