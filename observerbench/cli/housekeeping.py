"""The commands that tidy a store and its cache: `obench label`, `rm`, `compact` and `cache`."""

from dataclasses import asdict

import click

from observerbench.cli import options
from observerbench.cli.output import counted, print_json, say
from observerbench.schemas.errors import InputError


@click.command()
@click.argument("words", nargs=-1, metavar="IDS KEY=VALUE...")
@click.option("--where", metavar="SQL", help="Label the episodes that pass this filter on the episodes view.")
@click.option("--all", "everything", is_flag=True, help="Take the whole store.")
@options.store_option
@options.json_option
def label(words: tuple[str, ...], where: str | None, everything: bool, store: str | None, as_json: bool) -> None:
    """Label runs or episodes. KEY= takes a label away.

    A run's id labels the run itself, and its episodes inherit that.
    """
    from observerbench.housekeeping.tidying import label_selection

    ids, labels = (
        [word for word in words if "=" not in word],
        options.parse_labels(word for word in words if "=" in word),
    )
    options.check_selection(ids, everything)
    if not (ids or where or everything):
        raise InputError("Say what to label: ids, --where or --all.")
    runs, episodes = label_selection(options.open_logs(store), ids, where, labels)
    if as_json:
        print_json({"runs": runs, "episodes": episodes, "labels": labels})
    else:
        chosen = [counted(len(some), noun) for some, noun in ((runs, "run"), (episodes, "episode")) if some]
        click.echo(f"Labelled {' and '.join(chosen)}.")


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="RUN...")
@click.option("--yes", is_flag=True, help="Do not ask.")
@options.store_option
@options.json_option
def rm(ids: tuple[str, ...], yes: bool, store: str | None, as_json: bool) -> None:
    """Delete whole runs, with their checks and cached copies. It asks first."""
    from observerbench.housekeeping.tidying import removable_runs, remove_runs

    runs = removable_runs(options.open_logs(store), ids)
    if not yes:
        _confirm(f"Delete {counted(len(runs), 'run')} for good: {', '.join(runs)}?")
    removed = remove_runs(*runs, store=store)
    if as_json:
        print_json({"removed": removed})
    else:
        click.echo(f"Removed {counted(len(removed), 'run')}.")


def _confirm(question: str) -> None:
    try:
        click.confirm(question, abort=True, err=True)
    except click.Abort:
        raise InputError("Nothing was removed. Answer y, or give --yes.") from None


@click.command()
@options.store_option
@options.json_option
def compact(store: str | None, as_json: bool) -> None:
    """Seal what dead writers left, and merge small segments."""
    from observerbench.housekeeping.tidying import compact_store

    done = compact_store(store)
    if as_json:
        print_json(asdict(done))
    else:
        sealed, merged = counted(done.journals_sealed, "journal"), counted(done.segments_merged, "segment")
        summary = f"Sealed {sealed} and merged {merged}."
        if done.torn_bytes:
            summary += f" Dropped {counted(done.torn_bytes, 'byte')} of unfinished records."
        click.echo(summary)
    for fault in done.damage:
        say(f"Error: {fault} Its log is left as it was.")
    if done.damage:
        raise click.exceptions.Exit(1)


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
