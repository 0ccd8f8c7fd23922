"""`obench sql`."""

import sys
import textwrap
from pathlib import Path

import click

from observerbench.cli import options
from observerbench.cli.output import fail_if_unreadable, say

_COLUMNS = """
    select table_name as view, column_name as "column", data_type as type from information_schema.columns
    where table_name[1] != '_' order by table_name, ordinal_position
"""


@click.command()
@click.argument("query", required=False)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    help="Default: table.",
)
@click.option("--out", metavar="FILE", help="Write a .csv, .json or .parquet file.")
@click.option(
    "--store",
    "stores",
    metavar="PATH",
    multiple=True,
    help=f"{options.STORE_HELP} Repeat it to read several.",
)
def sql(query: str | None, form: str | None, out: str | None, stores: tuple[str, ...]) -> None:
    """Run DuckDB SQL over the store. With no query, list the views."""
    from observerbench.query import formats
    from observerbench.query.database import open_database

    text = _COLUMNS if query is None else query
    with open_database(
        [options.open_logs(path) for path in stores or [None]], text, [] if query is None else None
    ) as database:
        schema, batches = database.batches(text)
        if out is not None:
            formats.save_result(Path(out), form, schema, batches)
            say(f"Wrote {out}.")
        elif query is None and form is None:
            _list_views(list(formats.rows_of(batches)))
        else:
            formats.WRITERS[form or "table"](sys.stdout, schema.names, formats.rows_of(batches))
    sys.stdout.flush()
    fail_if_unreadable(database.unreadable)


def _list_views(columns: list[tuple[str, ...]]) -> None:
    for view in dict.fromkeys(row[0] for row in columns):
        names = ", ".join(column for owner, column, _ in columns if owner == view)
        click.echo(textwrap.fill(names, 100, initial_indent=view.ljust(16), subsequent_indent=" " * 16))
