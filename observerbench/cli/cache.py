"""`obench cache`."""

from dataclasses import asdict

import click

from observerbench.cli import options
from observerbench.cli.output import counted, print_json


@click.command()
@click.option("--path", metavar="PATH", help="The cache. Default: $OBENCH_CACHE, else ~/.cache/observerbench.")
@click.option("--clear", is_flag=True, help="Delete it. It is built again when it is next needed.")
@options.json_option
def cache(path: str | None, clear: bool, as_json: bool) -> None:
    """Show the size of the cache of frames and downloads, or clear it."""
    from observerbench.training.cache.usage import cache_usage, clear_cache

    usage = clear_cache(path) if clear else cache_usage(path)
    if as_json:
        print_json(asdict(usage) | {"path": str(usage.path), "cleared": clear})
    else:
        held = f"{usage.bytes / 1e6:,.1f} MB for {counted(usage.steps, 'step')}"
        click.echo(f"Cleared {held} from {usage.path}." if clear else f"{usage.path} holds {held}.")
