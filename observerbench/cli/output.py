"""Results go to stdout. Messages and progress go to stderr."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

from observerbench.schemas.errors import UnreadableError


def say(message: str) -> None:
    click.echo(message, err=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def labels_line(labels: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in labels.items()
    )


def keep_stdout_for_json(ctx: click.Context, parameter: click.Parameter, as_json: bool) -> bool:
    """Whatever a library, an environment or a policy prints then goes to stderr."""
    if as_json:
        ctx.meta["stdout"] = sys.stdout
        ctx.with_resource(redirect_stdout(sys.stderr))
    return as_json


def print_json(value: object) -> None:
    from observerbench.query.formats import plain

    click.echo(json.dumps(plain(value), indent=2), click.get_current_context().meta.get("stdout"))


def print_rows(rows: Sequence[Mapping[str, Any]], as_json: bool = False) -> None:
    from observerbench.query.formats import write_table

    if as_json:
        print_json(list(rows))
    elif rows:
        write_table(sys.stdout, list(rows[0]), [list(row.values()) for row in rows])
        sys.stdout.flush()


def fail_if_unreadable(errors: Sequence[UnreadableError], status: int = 1) -> None:
    """End a command that went on without some runs."""
    for error in errors:
        say(f"Error: {error}")
    if errors:
        say(f"The result leaves out {counted(len(errors), 'log')} that could not be read.")
        raise click.exceptions.Exit(status)


@contextmanager
def progress_bar(doing: str, total: int | None, unit: str = "steps") -> Iterator[Callable[[int], None]]:
    """Yields a function to tell of more work done. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield lambda more: None
        return
    from rich import progress
    from rich.console import Console

    done = 0

    class Bar(progress.Progress):
        def get_renderables(self) -> Any:  # counted here, so that a step costs one addition
            for task in self.task_ids:
                self.update(task, completed=done)
            return super().get_renderables()

    def advance(more: int) -> None:
        nonlocal done
        done += more

    columns = doing, progress.BarColumn(), "{task.completed:,.0f} " + unit, progress.TimeElapsedColumn()
    with Bar(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4, redirect_stdout=False
    ) as bar:
        bar.add_task(doing, total=total)
        yield advance


@contextmanager
def offering_resume(flags: str) -> Iterator[None]:
    """A run that stops within it is told how to go on, with these flags."""
    try:
        yield
    except BaseException as error:
        if command := getattr(error, "resume_command", None):
            error.add_note(f"To go on: {command}{flags}")
        raise
