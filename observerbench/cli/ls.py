"""`obench ls`."""

import click

from observerbench.cli import options
from observerbench.cli.output import fail_if_unreadable, labels_line, print_rows, say


@click.command()
@options.selection_options
@options.store_option
@options.json_option
def ls(ids: tuple[str, ...], where: str | None, everything: bool, store: str | None, as_json: bool) -> None:
    """List the runs, or with IDS, --where or --all their episodes.

    A run's mean reward is over its finished episodes: those that the environment ended.
    """
    from observerbench.inspection.listing import list_episodes, list_runs

    logs = options.open_logs(store)
    rows, unreadable = list_episodes(logs, ids, where) if ids or where or everything else list_runs(logs)
    print_rows(rows if as_json else [row | {"labels": labels_line(row["labels"])} for row in rows], as_json)
    if not rows and not unreadable:
        say(f"Nothing to list in {logs.path}.")
    fail_if_unreadable(unreadable)
