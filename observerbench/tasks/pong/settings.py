"""The settings of `atari_pong` for observers."""

import json
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict, fields, replace

from observerbench.collect.settings import RecordSettings
from observerbench.config.settings import settings_from
from observerbench.inspection.selection import find_run
from observerbench.observers.results import store_for
from observerbench.recorder.runs.reader import run_start
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.observers import OBSERVER_METADATA
from observerbench.storage.sources.opening import open_source
from observerbench.tasks.components import ProportionalController

TASK = "atari_pong"
_NOT_RECORDED = ("deadband", "controller_gain", "policy", "resume")
_FREE_ON_RESUME = ("policy", "store", "workers", "resume")


class PongSettings(Struct, frozen=True):
    """The settings of an observer's Pong run. The recorder checks the ranges of those that it shares.

    `policy` is accepted so that a recording's config serves here too. The observer takes its place.
    """

    task: Literal["atari_pong"] | None = None
    episodes: int = 1
    seed: int | None = None
    seeds: tuple[int, ...] | None = None
    max_steps: int | None = None
    hold: int | None = None
    sticky: float | None = None
    noop_max: int | None = None
    observation: Literal["ram", "vision"] | None = None
    deadband: Annotated[float, Meta(ge=0)] = 2.0
    controller_gain: float = 1.0
    policy: str | None = None
    store: str | None = None
    workers: int | None = None
    resume: str | None = None

    def benchmark_controller(self) -> ProportionalController:
        return ProportionalController(self.controller_gain)

    def recording(self) -> RecordSettings:
        shared = {key: value for key, value in asdict(self).items() if key not in _NOT_RECORDED}
        return settings_from(RecordSettings, shared | {"task": TASK})


def filled_in(settings: PongSettings, outdir: Path) -> PongSettings:
    """Return the settings with their store filled in and, if they resume a run, with that run's own settings."""
    settings = replace(settings, store=str(store_for(settings.store, outdir)))
    if settings.resume is None:
        return settings
    store = open_source(settings.store)
    started = run_start(store.run(run_id := find_run(store, settings.resume)))
    if started.task != TASK or OBSERVER_METADATA not in (stored := json.loads(started.settings)):
        raise InputError(f"Run {run_id} is not that of an observer on {TASK}.")
    fixed = [field for field in fields(PongSettings) if field.name not in _FREE_ON_RESUME]
    kept = asdict(settings_from(PongSettings, {field.name: stored.get(field.name) for field in fixed}))
    for field in fixed:
        if (given := getattr(settings, field.name)) not in (field.default, kept[field.name]):
            raise InputError(f"Run {run_id} has {field.name} {kept[field.name]}, which cannot be changed to {given}.")
    return replace(settings, **{field.name: kept[field.name] for field in fixed}, resume=run_id)
