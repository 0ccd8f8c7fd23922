"""Printing for commands: results go to stdout, and messages and progress to stderr."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from observerbench.recorder.jobs.bar import progress_bar as progress_bar
from observerbench.schemas.errors import UnreadableError

if TYPE_CHECKING:
    from observerbench.inspection.episode import Run

_ROWS_SHOWN = 20
_RETURNS_BY_POLICY = "select policy, avg(total_reward) from episodes group by 1"


def say(message: str) -> None:
    click.echo(message, err=True)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def labels_line(labels: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in labels.items()
    )


def keep_stdout_for_json(ctx: click.Context, parameter: click.Parameter, as_json: bool) -> bool:
    """Keep stdout for the result of --json. What libraries, environments and policies print goes to stderr."""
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


def print_run(run: Run, store_flag: str, as_json: bool, query: str = _RETURNS_BY_POLICY) -> None:
    """Print the episodes of a run that a command has just made, and what to do next, such as that `query`."""
    rows: list[dict[str, Any]] = [
        {
            "episode_id": episode.episode_id,
            "seed": episode.seed,
            "split": episode.split,
            "steps": len(episode),
            "total_reward": episode.total_reward,
            "end_reason": episode.end_reason,
        }
        for episode in run.episodes
    ]
    if as_json:
        print_json({"run_id": run.run_id, "store": str(run.store.path), "episodes": rows})
        return
    print_rows(rows[:_ROWS_SHOWN])
    steps = counted(sum(row["steps"] for row in rows), "step")
    say(f"\nRun {run.run_id} has {counted(len(rows), 'episode')} and {steps}, in {run.store.path}. Next:")
    say(f"  obench replay {run.run_id} --verify{store_flag}")
    say(f'  obench sql "{query}"{store_flag}')


def fail_if_unreadable(errors: Sequence[UnreadableError], status: int = 1) -> None:
    """End a command that went on without some runs."""
    for error in errors:
        say(f"Error: {error}")
    if errors:
        say(f"The result leaves out {counted(len(errors), 'log')} that could not be read.")
        raise click.exceptions.Exit(status)


@contextmanager
def offering_resume(flags: str) -> Iterator[None]:
    """Add to an error that stops a run the command that resumes it, followed by `flags`."""
    try:
        yield
    except BaseException as error:
        if command := getattr(error, "resume_command", None):
            error.add_note(f"To go on: {command}{flags}")
        raise
