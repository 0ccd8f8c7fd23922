"""`obench sync`."""

from dataclasses import asdict

import click

from observerbench.cli import options
from observerbench.cli.output import counted, print_json, progress_bar, say


@click.command()
@click.argument("url")
@options.store_option
@options.json_option
def sync(url: str, store: str | None, as_json: bool) -> None:
    """Copy what is sealed and new to object storage, such as s3://lab/store.

    The status is 1 if a run is damaged, or has changed apart from the copy that is there.
    """
    from observerbench.housekeeping.sync import sync_store

    with progress_bar("Syncing", None, "bytes") as advance:
        done = sync_store(url, store=store, progress=advance)
    if as_json:
        print_json(asdict(done))
    else:
        sent = f"{counted(len(done.runs), 'run')} and {counted(done.checks, 'check')}"
        summary = f"Synced {sent}: {counted(done.files, 'file')}, {counted(done.bytes, 'byte')}."
        if done.segments_deleted:
            summary += f" Deleted {counted(done.segments_deleted, 'superseded segment')}."
        click.echo(summary)
    for run_id in done.waiting:
        say(f"Run {run_id} has events that are not sealed yet. A later sync takes them.")
    for fault in done.failures:
        say(f"Error: {fault}")
    if done.failures:
        raise click.exceptions.Exit(1)
