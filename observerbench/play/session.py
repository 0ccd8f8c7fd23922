"""Recording the games that a person plays."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from observerbench.collect.attempts import first_attempt
from observerbench.collect.settings import RecordSettings, resolve
from observerbench.inspection.episode import Run, Store
from observerbench.play.human import Human, Stopped
from observerbench.play.window import display
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.loop import ConsoleLoop
from observerbench.recorder.atari.starts import from_reset
from observerbench.recorder.runs.interrupts import Interrupts
from observerbench.recorder.runs.writer import RunWriter
from observerbench.schemas.atari import Origin
from observerbench.storage.sources.opening import open_source


def record_human(settings: RecordSettings, labels: Mapping[str, Any] | None = None) -> Run | None:
    """Record the games that a person plays, and return the run, or None if they stop before the first."""
    console = from_reset(resolve(settings, None)[1], Origin(ale_version(), settings.seed or 0), 0)
    with display():
        human = Human(console)
        attempt = first_attempt(settings, human, labels=labels)
        store, games = open_source(settings.store, create=True), len(attempt.indices)
        if not human.is_ready(1, games):
            return None
        with Interrupts() as interrupts, RunWriter(store.run_folder(attempt.plan.run_id)) as run, suppress(Stopped):
            run.begin(attempt.opening)
            recorder = ConsoleLoop(attempt.plan, human, run, interrupts=interrupts, watch=human.watch)
            for index in attempt.indices:
                interrupts.allowed = True
                if index and not human.is_ready(index + 1, games):
                    break
                interrupts.allowed = False
                recorder.record(index)
    return Run(attempt.plan.run_id, Store(store))
