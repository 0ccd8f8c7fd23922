"""What a task is asked to run, and what it hands back to `obench run`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from observerbench.config.settings import load_settings, settings_from
from observerbench.config.yaml_file import read_config
from observerbench.observers.contract import ObserverResult, make_outdir
from observerbench.observers.results import store_for
from observerbench.schemas.errors import InputError

S = TypeVar("S", bound=Struct)


@dataclass(frozen=True)
class TaskRequest:
    """What `obench run` asks of a task. `config` is a YAML file, and `progress` counts finished measurements."""

    task: str
    config: str | None
    outdir: Path
    store: str | None = None
    progress: Callable[[int], None] = lambda steps: None

    def settings(self, kind: type[S]) -> S:
        """Load and check the config's settings, fill in their store, and only then make `outdir`."""
        if self.config is not None:
            _check_task(read_config(self.config), self.task, self.config)
        settings = load_settings(kind, self.config, store=self.store)
        return replace(settings, store=str(store_for(getattr(settings, "store", None), make_outdir(self.outdir))))


@dataclass(frozen=True)
class TaskReport:
    """What a task hands back to `obench run`: a `table` for the terminal, and `data` for `--json`."""

    store: str
    table: list[dict[str, Any]]
    data: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)


def task_settings(kind: type[S], task: str, config: Mapping[str, Any]) -> S:
    """Check a config that was given in Python, and return its settings."""
    if not isinstance(config, Mapping):
        raise InputError(f"The config must be a mapping of settings, found {config!r}.")
    _check_task(config, task, "The config")
    return settings_from(kind, config)


def side_by_side(results: Sequence[ObserverResult], notes: Sequence[str] = ()) -> TaskReport:
    """Build a report with a row for each metric, and a column for each observer."""
    table = [
        {"metric": metric} | {result.observer: result.metrics[metric] for result in results}
        for metric in results[0].metrics
    ]
    return TaskReport(results[0].metadata["store"], table, [vars(result) for result in results], list(notes))


def _check_task(config: Mapping[str, object], task: str, source: str) -> None:
    # This comes first, or another task's config would be refused for one of its keys.
    if (named := config.get("task")) and str(named).strip().lower() != task:
        raise InputError(f"{source} is for the task {named!r}, not for {task}.")
