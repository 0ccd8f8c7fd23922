"""`obench ls`."""

import click

from observerbench.cli import options
from observerbench.cli.output import counted, fail_if_unreadable, labels_line, print_rows, say

_NOTES = {
    "wrapped": "Where reward_source is wrapped, the log has only what came out of wrappers, or out of an import's "
    "source. That may not be the environment's own return.",
    "mixed": "Where reward_source is mixed, there is no mean, as some episodes have the environment's rewards and some "
    "only wrapped ones. Choose one kind with: --where \"reward_source = 'environment'\"",
}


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
    notes = [note for source, note in _NOTES.items() if any(row["reward_source"] == source for row in rows)]
    shows_sources = bool(notes)
    if partial := [row for row in rows if row.get("groups_left_out")]:
        run_id, env_group = partial[0]["run_id"], partial[0]["groups_left_out"][0]
        notes.append(
            f"In {counted(len(partial), 'run')}, the mean leaves out an environment with other wrappers, arguments or "
            f"copies than the one that finished most episodes. To list the first such: "
            f'obench ls {run_id} --where "env_group = {env_group}"{options.store_flag(store)}'
        )
    if not as_json:
        has_names = any(row.get("run_name") for row in rows)
        for row in rows:
            if not has_names:
                row.pop("run_name", None)
            row["labels"] = labels_line(row["labels"])
            row.pop("groups_left_out", None)
            if not shows_sources:
                del row["reward_source"]
    print_rows(rows, as_json)
    for note in notes:
        say(note)
    if not rows and not unreadable:
        say(f"Nothing to list in {logs.path}.")
    fail_if_unreadable(unreadable)
