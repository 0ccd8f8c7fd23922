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
    """Show the size of the cache of frames and downloads, or clear it.

    It is kept within $OBENCH_CACHE_GB gigabytes, by default 20.
    """
    from observerbench.storage.cache.eviction import limit_bytes
    from observerbench.training.cache.usage import cache_usage, clear_cache

    limit = f"{limit_bytes() / 1e9:g} GB"
    usage = clear_cache(path) if clear else cache_usage(path)
    if as_json:
        print_json(asdict(usage) | {"path": str(usage.path), "cleared": clear})
    else:
        held = f"{usage.bytes / 1e6:,.1f} MB for {counted(usage.steps, 'step')}"
        click.echo(
            f"Cleared {held} from {usage.path}." if clear else f"{usage.path} holds {held}. Its limit is {limit}."
        )
