"""`obench snapshot`."""

import shlex

import click

from observerbench.cli import options
from observerbench.cli.output import say


@click.command()
@click.argument("episode")
@click.option("--step", type=int, metavar="N", required=True, help="Take the state before this step.")
@click.option("--out", metavar="FILE", required=True, help="The file to write.")
@options.store_option
def snapshot(episode: str, step: int, out: str, store: str | None) -> None:
    """Write the state of an Atari episode before a step, as msgpack."""
    from observerbench.inspection.api import open_store

    open_store(store).episode(episode).snapshot(step).save(out)
    say(f"Wrote {out}. To play on from it: obench record --from-snapshot {shlex.quote(out)}{options.store_flag(store)}")
