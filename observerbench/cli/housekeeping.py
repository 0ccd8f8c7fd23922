"""`obench label` and `obench rm`."""

from collections.abc import Iterable
from typing import Any

import click

from observerbench.cli import options
from observerbench.cli.output import counted, print_json
from observerbench.schemas.errors import InputError


def parse_labels(pairs: Iterable[str]) -> dict[str, Any]:
    """Of KEY=VALUE. JSON's numbers, truth values and strings are those, no value is None, and anything else is text."""
    labels = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise InputError(f"A label is KEY=VALUE, as in sweep=lr, found {pair!r}.")
        if name in labels:
            raise InputError(f"The label {name} is given twice.")
        labels[name] = _value(text)
    return labels


def _value(text: str) -> Any:
    import msgspec

    try:
        return msgspec.json.decode(text, type=bool | int | float | str)
    except (msgspec.DecodeError, UnicodeError):
        return text or None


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
    from observerbench.store.housekeeping import label_selection

    ids, labels = [word for word in words if "=" not in word], parse_labels(word for word in words if "=" in word)
    if everything and ids:
        raise InputError("Give ids or --all, not both.")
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
    from observerbench.store.housekeeping import removable_runs, remove_runs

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
