"""`obench compact`."""

from dataclasses import asdict

import click

from observerbench.cli import options
from observerbench.cli.output import counted, print_json, say


@click.command()
@options.store_option
@options.json_option
def compact(store: str | None, as_json: bool) -> None:
    """Seal what dead writers left, and merge small segments."""
    from observerbench.store.housekeeping import compact_store

    done = compact_store(store)
    if as_json:
        print_json(asdict(done))
    else:
        torn = f" Dropped {counted(done.torn_bytes, 'byte')} of unfinished records." * bool(done.torn_bytes)
        sealed, merged = counted(done.journals_sealed, "journal"), counted(done.segments_merged, "segment")
        click.echo(f"Sealed {sealed} and merged {merged}.{torn}")
    for fault in done.damage:
        say(f"Error: {fault} Its log is left as it was.")
    if done.damage:
        raise click.exceptions.Exit(1)
