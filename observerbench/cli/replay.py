"""`obench replay`."""

from __future__ import annotations

import click

from observerbench.cli import options
from observerbench.cli.verify import run_verify


@click.command()
@options.selection_options
@click.option("--verify", is_flag=True, help="Compare every channel at every step, and log the result.")
@options.steps_option
@options.worker_options
@options.store_option
@options.json_option
def replay(
    ids: tuple[str, ...],
    where: str | None,
    everything: bool,
    verify: bool,
    steps: slice | None,
    workers: int | None,
    scheduler: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Re-execute episodes: by default, those of the latest run.

    Without --verify the episodes are compared just the same, but the result is not logged.
    """
    logs = options.open_logs(store)
    selection = options.choose(logs, ids, where, everything)
    run_verify(logs, selection, steps, workers, scheduler, options.store_flag(store), save=verify, as_json=as_json)
