"""`obench compare`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from observerbench.cli import options
from observerbench.cli.output import fail_if_unreadable, print_json, print_rows, say
from observerbench.schemas.errors import InputError

if TYPE_CHECKING:
    from observerbench.compare.result import Comparison


@click.command()
@options.selection_options
@click.option(
    "--metric", "metrics", metavar="NAME", multiple=True, help="Only this metric, or sum of an extra. Repeatable."
)
@click.option("--html", metavar="FILE", help="Also write a page with plots.")
@click.option(
    "--store", "stores", metavar="PATH", multiple=True, help=f"{options.STORE_HELP} Repeat it to read several."
)
@options.json_option
def compare(
    ids: tuple[str, ...],
    where: str | None,
    everything: bool,
    metrics: tuple[str, ...],
    html: str | None,
    stores: tuple[str, ...],
    as_json: bool,
) -> None:
    """Set policies or observers side by side. The first run is the baseline."""
    from observerbench.compare import runs
    from observerbench.compare.page import save_comparison
    from observerbench.compare.reading import read_runs

    if everything and ids:
        raise InputError("Give ids or --all, not both.")
    logs = [options.open_logs(path) for path in stores or [None]]
    if not (ids or where or everything):
        ids = tuple(run_id for store in logs for run_id in store.runs_by_age()[-1:])
        if ids:
            which = "the latest run of each store" if len(logs) > 1 else "the latest run"
            say(f"Taking {which}, {', '.join(ids)}.")
    reading = read_runs(logs, ids, where, metrics)
    if not reading.runs:
        fail_if_unreadable(reading.unreadable)
    comparison = runs.compare(reading, metrics)
    if html is not None:
        save_comparison(comparison, Path(html))
        say(f"Wrote {html}.")
    if as_json:
        print_json(asdict(comparison))
    else:
        _print(comparison)
    fail_if_unreadable(reading.unreadable)


def _print(comparison: Comparison) -> None:
    from observerbench.compare.wording import by_ending, score_cells
    from observerbench.query.formats import printable

    print_rows(
        [
            {
                "arm": arm.label,
                "task": arm.task,
                "runs": arm.run_ids[0] + (f" and {len(arm.run_ids) - 1} more" if len(arm.run_ids) > 1 else ""),
                "finished": arm.finished,
                "unfinished": arm.unfinished,
            }
            for arm in comparison.arms
        ]
    )
    held = {(score.metric, score.arm) for score in comparison.scores if score.n}
    for heading, scores in by_ending(comparison).items():
        click.echo(f"\n{heading}")
        shown = (score for score in scores if (score.metric, score.arm) in held)
        print_rows([{"metric": score.metric, "arm": score.arm, **score_cells(score)} for score in shown])
    # The verdict is part of the result: a table sent to a file must not lose it.
    remarks = [f"Not comparable: {reason}" for reason in comparison.reasons] + comparison.notes
    if remarks:
        click.echo("\n" + "\n".join(map(printable, remarks)))
