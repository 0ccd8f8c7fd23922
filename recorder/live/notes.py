"""What a process adds to a live run beside its episodes: scalars, a config, a first step, and what the process is."""

import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

from observerbench.recorder.runs.attempts import attempt_configs, config_changes
from observerbench.recorder.runs.labels import config_text
from observerbench.recorder.runs.origin import code_revision, command_line, imported_packages
from observerbench.recorder.runs.scalars import scalar_values
from observerbench.recorder.runs.writer import RunWriter
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events.base import Event, now
from observerbench.schemas.events.runs import FirstStepSet, ProcessDescribed, RunConfigured, StepsCorrected
from observerbench.schemas.events.scalars import Scalar
from observerbench.schemas.redaction import redacted_json
from observerbench.storage.folder_log import FolderLog


class RunNotes:
    """Writes those events for one attempt, from any thread, until it is closed. `say` tells the user a thing once."""

    def __init__(self, writer: RunWriter, run_id: str, attempt: int, say: Callable[[str], None]) -> None:
        self.has_written = False
        self._writer, self._run_id, self._attempt, self._say = writer, run_id, attempt, say
        self._is_closed = False
        self._packages: dict[str, str] | None = None
        self._module_count = 0

    def log_scalars(self, metrics: Mapping[str, Any], global_step: int) -> None:
        """Journal the numbers as one record."""
        values, moment = scalar_values(metrics, self._say), now()
        if values:
            self._write(*(Scalar(self._run_id, self._attempt, global_step, moment, *pair) for pair in values.items()))

    def set_first_step(self, global_step: int) -> None:
        """Keep the global step that the attempt counts from."""
        self._write(FirstStepSet(self._run_id, self._attempt, now(), global_step))

    def correct_steps(self, episodes: range, shift: int, first_step: int) -> None:
        """Keep the attempt's first step, and what to add to the global step of those `episodes` that have ended."""
        moment = now()
        self._write(
            FirstStepSet(self._run_id, self._attempt, moment, first_step),
            StepsCorrected(self._run_id, episodes.start, episodes.stop, moment, shift, first_step),
        )

    def set_config(self, config: Any) -> None:
        """Give the attempt a config, in place of any that it has."""
        if (text := config_text(config)) is not None:
            self.store_config(text)

    def store_config(self, text: str) -> None:
        """Give the attempt a config that is JSON already, and name what has changed since the attempt before."""
        self._write(RunConfigured(self._run_id, self._attempt, now(), text))
        if self._attempt == 0:
            return
        configs = attempt_configs(FolderLog(self._writer.folder, only=["run_starts", "run_configs"]))
        earlier = [config for attempt, config in configs.items() if attempt < self._attempt]
        if earlier and (changes := config_changes(earlier[-1], redacted_json(text, "config", Redaction()) or "{}")):
            self._say(
                f"Run {self._run_id} goes on with a changed config: {changes}. "
                f"The view attempts has it as that of attempt {self._attempt}."
            )

    def describe_process(self) -> None:
        """Keep this process's command line, the commit of its code, and the libraries that it has imported."""
        self._module_count, self._packages = len(sys.modules), imported_packages()
        packages = json.dumps(self._packages)
        self._write(ProcessDescribed(self._run_id, self._attempt, now(), packages, command_line(), code_revision()))

    def add_imports(self) -> None:
        """Keep the libraries that a described process has imported since."""
        if self._packages is None or len(sys.modules) == self._module_count:
            return
        self._module_count = len(sys.modules)
        if new := {name: version for name, version in imported_packages().items() if name not in self._packages}:
            self._packages |= new
            self._write(ProcessDescribed(self._run_id, self._attempt, now(), json.dumps(new)))

    def close(self) -> None:
        """Write nothing more. A thread that came later would begin a journal after the run's last was sealed."""
        self._is_closed = True

    def _write(self, *events: Event) -> None:
        self.has_written = True
        with self._writer.lock:
            if self._is_closed:
                self._say(f"Run {self._run_id} has ended, so what is logged is no longer kept.")
            else:
                self._writer.append(*events)
