"""An observer run's provenance, its metric events, and its two JSON files."""

import json
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from observerbench.observers.contract import API_CONTRACT_VERSION, Observer, ObserverResult, reset_components
from observerbench.observers.numbers import as_scalar, finite_or_none
from observerbench.recorder.policy import config_of
from observerbench.recorder.runs.describe import describe, describe_component
from observerbench.schemas.credentials import Redaction, with_own_home
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.observers import OBSERVER_METADATA, Metric, component_traits
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.disk import write_whole
from observerbench.storage.sources.source import Source, StorePath

RESULT_SCHEMA_VERSION = "observerbench.observer_result.v0"


def store_for(named: StorePath | None, outdir: Path | None) -> StorePath | None:
    """Return the store that is named, or else one inside `outdir`. None stands for the default store."""
    return named or (None if outdir is None else outdir / "store")


def observer_notes(observer: Observer[Any, Any, Any], controller: Any, *, custom_controller: bool) -> dict[str, Any]:
    """Return what an observer run stores in its settings beside the task's own.

    An offline score has no controller.
    """
    if not all(hasattr(observer, part) for part in ("name", "estimator", "direction_provider", "provenance")):
        raise InputError(f"Expected an Observer(name, estimator, direction_provider), found {observer!r}.")
    metadata = {
        "api_contract_version": API_CONTRACT_VERSION,
        "result_schema_version": RESULT_SCHEMA_VERSION,
        "comparison_mode": "custom_controller" if custom_controller else "benchmark_fixed_controller",
        "benchmark_comparable_controller": not custom_controller,
        "observer_provenance": describe(observer.provenance),
        "estimator": _described(observer.estimator),
        "direction_provider": _described(observer.direction_provider),
        "controller": None if controller is None else _described(controller),
    }
    return {OBSERVER_METADATA: metadata}


def check_same_observer(
    run_id: str, settings: Mapping[str, Any], observer: Observer[Any, Any, Any], controller: Any
) -> None:
    """Refuse to resume a run with other components than its stored `settings` describe.

    A component's attributes may be its state, so one that differs is reset and compared again.
    """
    parts = {"estimator": observer.estimator, "direction_provider": observer.direction_provider}
    for role, component in (parts | {"controller": controller}).items():
        recorded = _traits(settings[OBSERVER_METADATA][role])
        if recorded != _traits(_described(component)):
            reset_components([component], 0)
        given = _traits(_described(component))
        if changed := [key for key in recorded | given if recorded.get(key, ...) != given.get(key, ...)]:
            was, now = (reprlib.repr(traits.get(changed[0])) for traits in (recorded, given))
            raise InputError(
                f"Run {run_id} has another {role}: its {changed[0]} was {was}, and is {now}. Give the same one. "
                "A component whose public attributes change as it runs needs a config that identifies it."
            )


def _traits(described: dict[str, Any]) -> dict[str, Any]:
    """Return what identifies a component. Its credentials do not, and the log does not have them."""
    return component_traits(with_own_home(Redaction().value(described, "component")))


def _described(component: Any) -> dict[str, Any]:
    config = config_of(component)
    return describe_component(component) | ({} if config is None else {"config": json.loads(config)})


def result_of(started: RunStarted, store: Source, metrics: Mapping[str, Any]) -> ObserverResult:
    """Build a run's result. Its metadata comes from the run's first event, so files and store cannot disagree."""
    config = json.loads(started.settings)
    metadata = config.pop(OBSERVER_METADATA) | {
        "config": config,
        "run_id": started.run_id,
        "store": describe(store.path),
        "started_at": started.started_at.isoformat(),
        **asdict(started.software),
    }
    return ObserverResult(started.task, started.policy, checked_metrics(metrics), metadata)


def metric_events(result: ObserverResult) -> list[Metric]:
    run_id = result.metadata["run_id"]
    return [
        Metric(run_id, result.task, result.observer, name, value) for name, value in _finite_metrics(result).items()
    ]


def write_result(result: ObserverResult, outdir: Path) -> None:
    write_json(outdir / "run_metadata.json", {"task": result.task, "observer": result.observer, **result.metadata})
    write_json(outdir / "observer_result.json", {**vars(result), "metrics": _finite_metrics(result)})


def write_json(path: Path, value: object) -> None:
    write_whole(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def _finite_metrics(result: ObserverResult) -> dict[str, float | None]:
    return {name: finite_or_none(value) for name, value in result.metrics.items()}


def checked_metrics(metrics: Mapping[str, Any] | None) -> dict[str, float]:
    if not isinstance(metrics, Mapping):
        raise InputError(f"The metrics must be a mapping of names to numbers, found {metrics!r}.")
    checked = {}
    for name, value in metrics.items():
        if not isinstance(name, str) or not name or (number := as_scalar(value)) is None:
            raise InputError(f"A metric needs a name and one number, found {name!r}: {value!r}.")
        checked[describe(name)] = number
    return checked
