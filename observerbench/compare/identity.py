"""Who played in a run: what tells two policies or observers of one name apart."""

import json
import re
from collections.abc import Mapping
from typing import Any

from observerbench.compare.samples import RunSamples
from observerbench.schemas.events.observers import OBSERVER_METADATA, component_traits

Traits = dict[tuple[str, str], Any]
"""The facts that identify a policy or an observer, keyed by the part that they belong to and by their name."""

_PARTS = ("estimator", "direction_provider")
_POLICY_SETTINGS = {"deadband": "deadband", "model": "model", "policy_class": "class"}
_SEED_KEY = re.compile(r"(.*[._ -])?seeds?|.*[a-z]Seed|SEED|.*_SEED")


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under their keys joined by dots. An empty group is a value, so that it is not lost."""
    found: dict[str, Any] = {}
    for name, value in values.items():
        is_group = isinstance(value, dict) and value
        found |= flattened(value, f"{prefix}{name}.") if is_group else {f"{prefix}{name}": value}
    return found


def is_seed_key(key: str) -> bool:
    """Return whether a setting is a seed, as `env.seed` and `torch_seed` are, and `seed_steps` is not."""
    return _SEED_KEY.fullmatch(key) is not None


def observer_metadata(run: RunSamples) -> dict[str, Any]:
    """Return the run's description of its observer, which is empty if it has none."""
    metadata: dict[str, Any] = run.settings.get(OBSERVER_METADATA) or {}
    return metadata


def is_custom(run: RunSamples) -> bool:
    return observer_metadata(run).get("comparison_mode") == "custom_controller"


def traits(run: RunSamples) -> Traits:
    """Return the facts that identify the run's observer, or else its policy."""
    if metadata := observer_metadata(run):
        found = {(part, key): value for part in _PARTS for key, value in _component(metadata, part).items()}
        return found | {("provenance", key): value for key, value in _provenance(metadata).items()}
    own = {name: run.settings.get(key) for key, name in _POLICY_SETTINGS.items()}
    own |= {key: run.settings.get(key) for key in ("frame_stack", "extractor", "input_price", "output_price")}
    own |= {"own_policy": run.settings.get("own_policy") or None, "answered_by": ", ".join(run.models) or None}
    config = json.loads(run.started.config or "{}")
    found = {("policy", key): value for key, value in (own | config).items()}
    hidden = {("run", key): value for key, value in own.items() if config.get(key, value) != value}
    return {key: value for key, value in (found | hidden).items() if value is not None}


def is_vague(run: RunSamples) -> bool:
    """Return whether another agent could have the same traits: it has no config, or a part could not be stored."""
    described = observer_metadata(run) or run.started.config is not None or run.settings.get("own_policy") is False
    return not described or _opaque(list(traits(run).values()))


def _component(metadata: Mapping[str, Any], part: str) -> dict[str, Any]:
    """Return a component's traits. A bundled one is fitted afresh for each seed, so only its class counts."""
    found = component_traits(metadata[part])
    return {"class": found["class"]} if _provenance(metadata).get("implementation") == "bundled" else found


def _provenance(metadata: Mapping[str, Any]) -> dict[str, Any]:
    provenance: dict[str, Any] = metadata["observer_provenance"]
    return provenance


def _opaque(value: Any) -> bool:
    """Return whether only the type of some part of the value was stored."""
    if isinstance(value, dict):
        unknown = ("type" in value and value.keys() <= {"type", "length"}) or "<lambda>" in str(value.get("name"))
        return unknown or _opaque(list(value.values()))
    return isinstance(value, list) and any(map(_opaque, value))
