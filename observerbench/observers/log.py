"""Logging an observer's measurements and metrics on a user's own task."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from types import TracebackType
from typing import Any, Self

from observerbench.observers.contract import (
    Controller,
    ControlRequest,
    Observation,
    Observer,
    ObserverResult,
    check_component,
)
from observerbench.observers.numbers import as_array, as_scalar
from observerbench.observers.results import (
    checked_metrics,
    metric_events,
    observer_notes,
    result_of,
    store_for,
    write_result,
)
from observerbench.recorder.runs.describe import describe, describe_config
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.writer import RunWriter
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events.episodes import episode_id_of
from observerbench.schemas.events.observers import ObserverStep
from observerbench.schemas.events.scores import ScoredEstimate, mean_metrics, scored_episode
from observerbench.storage.disk import user_path
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath

MAX_MEASUREMENT_ITEMS = 65_536


class ObserverLog:
    """Logs one observer on one task as a run. Use it in a `with` block.

    The run goes to `store`, else to the config's `store`, else to `outdir/store`, else to the default store.
    `custom_controller` marks a run whose controller is not the one that the task's comparisons hold fixed.
    """

    def __init__(
        self,
        task: str,
        observer: Observer[Any, Any, Any],
        controller: Controller[Any, Any],
        *,
        config: Mapping[str, Any] | None = None,
        outdir: str | os.PathLike[str] | None = None,
        store: StorePath | None = None,
        custom_controller: bool = False,
    ) -> None:
        settings = describe_config({key: value for key, value in (config or {}).items() if key != "store"}) or {}
        check_component(controller, "A controller", "action(request)")
        notes = observer_notes(observer, controller, custom_controller=custom_controller)
        self._started = run_started(task, observer.name, settings | notes)
        self._outdir = None if outdir is None else user_path(outdir)
        self._store = open_source(store_for(store or (config or {}).get("store"), self._outdir), create=True)
        self._writer: RunWriter | None = None
        self._used = False
        self._scored = False
        self._episode: tuple[str, int | None] | None = None
        self._episodes: list[dict[str, float]] = []

    @property
    def run_id(self) -> str:
        """The id of the run in the store. It is known before the block starts."""
        return self._started.run_id

    def __enter__(self) -> Self:
        if self._used:
            raise InputError("An ObserverLog holds one run. Make another for the next.")
        self._writer, self._used = RunWriter.start(self._store, self._started), True
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        writer, self._writer = self._open_writer(), None
        if self._episode is not None:
            with suppress(StorageError):
                writer.append(scored_episode(self.run_id, *self._episode, None, recorded=False))
        writer.__exit__(kind, error, trace)

    def start_episode(self, seed: int | None = None) -> str:
        """Begin an episode for the steps that follow, and return its id. `compare` pairs episodes by `seed`."""
        self._open_writer()
        self._check_between_episodes()
        if seed is not None and (not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63):
            raise InputError(f"A seed must be a whole number from 0, found {seed!r}.")
        self._episode = episode_id_of(self.run_id, len(self._episodes)), None if seed is None else int(seed)
        return self._episode[0]

    def end_episode(self, metrics: Mapping[str, float]) -> None:
        """Log the episode's metrics. Each episode is one sample in `compare`."""
        if self._episode is None:
            raise InputError("No episode is open. Call start_episode first.")
        checked = checked_metrics(metrics)
        self._open_writer().append(scored_episode(self.run_id, *self._episode, checked, recorded=False))
        self._episodes.append(checked)
        self._episode = None

    def step(
        self,
        request: ControlRequest[Any, Any],
        observation: Observation[Any, Any],
        action: float,
        *,
        truth: float | None = None,
    ) -> None:
        """Log one measurement. `truth` is what a perfect estimate would have been."""
        if not isinstance(request.step, int | Integral) or not 0 <= request.step < 2**63:
            raise InputError(f"A step must be a whole number from 0, found {request.step!r}.")
        target, estimate = as_scalar(request.target), as_scalar(observation.estimate)
        vector = as_array(observation.direction)
        direction = None if vector is None or vector.ndim > 1 else vector.ravel().tolist()
        measured: dict[str, Any] = {
            "step": int(request.step),
            "target": target,
            "estimate": estimate,
            "direction": direction,
            "action": _number(action, "An action"),
            "truth": None if truth is None else _number(truth, "A truth"),
            "target_json": _json(request.target) if target is None else None,
            "estimate_json": _json(observation.estimate) if estimate is None else None,
            "direction_json": _json(observation.direction) if direction is None else None,
        }
        if self._episode is None:
            self._open_writer().append(ObserverStep(self.run_id, None, **measured))
        else:
            self._open_writer().append(ScoredEstimate(self.run_id, self._episode[0], **measured))

    def finish(self, metrics: Mapping[str, float] | None = None) -> ObserverResult:
        """Log the run's metrics, once: the means of its episodes', and these.

        With an `outdir`, write `observer_result.json` and `run_metadata.json`.
        """
        self._check_between_episodes()
        if self._scored:
            raise InputError(f"Run {self.run_id} already has its metrics. Give them all in one call.")
        means = mean_metrics(self._episodes)
        result = result_of(
            self._started, self._store, means | checked_metrics({} if metrics is None and means else metrics)
        )
        self._open_writer().append(*metric_events(result))
        self._scored = True
        if self._outdir is not None:
            write_result(result, self._outdir)
        return result

    def _check_between_episodes(self) -> None:
        if self._episode is not None:
            raise InputError(f"Episode {self._episode[0]} is still open. Call end_episode first.")

    def _open_writer(self) -> RunWriter:
        if self._writer is None:
            raise InputError("An ObserverLog is open only inside its block: with ObserverLog(...) as log:")
        return self._writer


def _number(value: object, what: str) -> float:
    if (number := as_scalar(value)) is None:
        raise InputError(f"{what} must be one number, found {value!r}.")
    return number


def _json(value: object) -> str:
    return json.dumps(describe(value, MAX_MEASUREMENT_ITEMS), allow_nan=False)
