"""The options that commands share, each spelt once, and what they come to."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from observerbench.cli.output import counted, keep_stdout_for_json, progress_bar, say
from observerbench.schemas.errors import InputError

if TYPE_CHECKING:
    from observerbench.inspection.selection import Selection
    from observerbench.recorder.jobs.execution import Execution
    from observerbench.replay.options import ReplayOptions
    from observerbench.storage.sources.source import Source

F = TypeVar("F", bound=Callable[..., Any])

STORE_HELP = "The store. Default: $OBENCH_STORE, else data/store."
store_option = click.option("--store", metavar="PATH", help=STORE_HELP)
json_option = click.option(
    "--json", "as_json", is_flag=True, is_eager=True, callback=keep_stdout_for_json, help="Print JSON."
)


def selection_options(command: F) -> F:
    """Add IDS, --where and --all to a command, as the parameters `ids`, `where` and `everything`."""
    command = click.option("--all", "everything", is_flag=True, help="Take the whole store.")(command)
    command = click.option("--where", metavar="SQL", help="Filter the episodes view.")(command)
    return click.argument("ids", nargs=-1)(command)


def worker_options(command: F) -> F:
    """Add --workers and --scheduler to a command."""
    command = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")(command)
    default = "Processes to use. Default: the cores, if the job gains."
    return click.option("--workers", type=click.IntRange(1), metavar="N", help=default)(command)


def _remember(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
    """Keep a replay option for `given_replay`.

    Modules are imported at once, so that what they register is there for whatever the command does.
    """
    ctx.meta[f"replay.{parameter.name}"] = value
    if parameter.name == "imports" and value:
        from observerbench.replay.options import ReplayOptions

        ReplayOptions(imports=value).import_modules()


_remembered = partial(click.option, expose_value=False, callback=_remember)
import_option = _remembered(
    "--import", "imports", metavar="MODULE", multiple=True, help="Import this first, to register its environments."
)
make_env_option = _remembered(
    "--make-env", metavar="MODULE:NAME", help="A function that makes the recorded environment."
)
ignore_info_option = _remembered(
    "--ignore-info", metavar="KEY", multiple=True, help="Leave this key of info out of the comparison."
)


def replay_options(command: F) -> F:
    """Add --import, --make-env and --ignore-info to a command, which reads them with `given_replay`."""
    decorated: F = import_option(make_env_option(ignore_info_option(command)))
    return decorated


def given_replay() -> ReplayOptions:
    """Return the current command's --import, --make-env and --ignore-info."""
    from observerbench.replay.options import NamedFunction, ReplayOptions

    given = click.get_current_context().meta
    make_env = None if given["replay.make_env"] is None else NamedFunction(given["replay.make_env"])
    if make_env is not None and not callable(make_env.find()):
        raise InputError(f"--make-env must name a function, and {make_env.name} is not one.")
    return ReplayOptions(make_env, given.get("replay.ignore_info", ()), given["replay.imports"])


def _parse_steps(ctx: click.Context, parameter: click.Parameter, text: str | None) -> slice | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d*):(\d*)", text.strip())):
        raise click.BadParameter(f"expected A:B, as in 100:200, found {text!r}")
    return slice(*(int(bound) if bound else None for bound in found.groups()))


steps_option = click.option(
    "--steps", metavar="A:B", callback=_parse_steps, help="Only steps A up to, not including, B."
)


label_option = click.option(
    "--label", "labels", metavar="KEY=VALUE", multiple=True, help="Label the run. Repeat it for several."
)


def parse_labels(pairs: Iterable[str]) -> dict[str, Any]:
    """Read labels from words of the form KEY=VALUE.

    A value that is a JSON number, truth value or string is read as that. An empty one is None, and any other is text.
    """
    labels = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise InputError(f"A label is KEY=VALUE, as in sweep=lr, found {pair!r}.")
        if name in labels:
            raise InputError(f"The label {name} is given twice.")
        labels[name] = _label_value(text)
    return labels


def _label_value(text: str) -> Any:
    import msgspec

    try:
        return msgspec.json.decode(text, type=bool | int | float | str)
    except (msgspec.DecodeError, UnicodeError):
        return text or None


def open_logs(path: str | None) -> Source:
    from observerbench.storage.sources.opening import open_source

    return open_source(path)


def store_flag(path: str | None) -> str:
    """Return the flag that a suggested command needs in order to reach the same store."""
    from observerbench.storage.urls import as_url

    return "" if path is None else f" --store {shlex.quote(str(as_url(path) or path))}"


def check_selection(ids: Sequence[str], everything: bool) -> None:
    if everything and ids:
        raise InputError("Give ids or --all, not both.")


def choose(
    store: Source, ids: tuple[str, ...], where: str | None, everything: bool, *, scalars: bool = False
) -> Selection:
    """Select the episodes, by default the latest run's. Choosing nothing is an error, unless damage explains it.

    With `scalars`, a run that has only those is something.
    """
    from observerbench.inspection.selection import select
    from observerbench.storage.sources.salvage import SalvagedStore

    check_selection(ids, everything)
    if not (ids or where or everything):
        ids = (store.latest_run(),)
        say(_latest_run_note(ids[0], store.runs_by_age()))
    selection = select(store, ids, where)
    lost = isinstance(store, SalvagedStore) and any(store.losses.values())
    if not (selection.indexes or selection.unreadable or lost or (scalars and selection.only_scalars)):
        raise InputError(f"No episode in {store.path} matches. List them with: obench ls")
    return selection


def _latest_run_note(run_id: str, runs: list[str]) -> str:
    newer = runs[runs.index(run_id) + 1 :]
    note = f"Taking the latest run, {run_id}."
    if newer:
        note = f"The latest run, {newer[-1]}, has no episodes. Taking the latest that has some, {run_id}."
    if len(runs) > 1:
        note += f" That leaves {counted(len(runs) - 1, 'other run')} out: add --all to take them."
    return note


def execution(workers: int | None = None, scheduler: str | None = None) -> Execution:
    from observerbench.recorder.jobs.execution import Execution

    return Execution(workers, scheduler=scheduler, automatic=True, bar=progress_bar)
