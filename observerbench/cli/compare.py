"""`obench compare`."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from observerbench.cli import options
from observerbench.cli.output import fail_if_unreadable, print_json, print_rows, say
from observerbench.schemas.errors import InputError

if TYPE_CHECKING:
    from observerbench.compare.result import Comparison
    from observerbench.compare.tables import TableFormat


@click.command()
@options.selection_options
@click.option(
    "--metric", "metrics", metavar="NAME", multiple=True, help="Only this metric, or sum of an extra. Repeatable."
)
@click.option(
    "--group",
    metavar="KEY",
    multiple=True,
    help="Make an arm of each value of config.KEY, labels.KEY, policy, name or run. Repeatable.",
)
@click.option(
    "--last",
    metavar="N",
    type=click.IntRange(min=1),
    default=100,
    show_default=True,
    help="Score a training run on its last N episodes.",
)
@click.option(
    "--normalize",
    metavar="atari|FILE",
    help="Add the IQM and more across games, on human-normalised scores or by a CSV of game, low and high.",
)
@click.option("--format", "form", type=click.Choice(["markdown", "csv", "latex"]), help="Print one table in this form.")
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
    group: tuple[str, ...],
    last: int,
    normalize: str | None,
    form: TableFormat | None,
    html: str | None,
    stores: tuple[str, ...],
    as_json: bool,
) -> None:
    """Set algorithms, policies or observers side by side. The first run is the baseline."""
    from observerbench.compare import runs
    from observerbench.compare.normalizing import ScoreRanges
    from observerbench.compare.page import save_comparison
    from observerbench.compare.reading import read_runs

    options.check_selection(ids, everything)
    if form and as_json:
        raise InputError("Give --format or --json, not both.")
    ranges = None if normalize is None else ScoreRanges(normalize)
    logs = [options.open_logs(path) for path in stores or [None]]
    if not (ids or where or everything or group or ranges):
        ids = tuple(run_id for store in logs for run_id in store.runs_by_age()[-1:])
        if ids:
            which = "the latest run of each store" if len(logs) > 1 else "the latest run"
            say(f"Taking {which}, {', '.join(ids)}.")
    reading = read_runs(logs, ids, where, metrics, last)
    if not reading.runs:
        fail_if_unreadable(reading.unreadable)
    report = runs.compare(reading, metrics, group, last, ranges)
    comparison = report.comparison
    if html is not None:
        save_comparison(report, Path(html))
        say(f"Wrote {html}.")
    if as_json:
        print_json(asdict(comparison))
    elif form is not None:
        click.echo(comparison.table(form), nl=False)
        if form == "csv":  # the other forms have a place for the remarks
            say(_remarks(comparison))
    else:
        _print(comparison)
    fail_if_unreadable(reading.unreadable)


def _print(comparison: Comparison) -> None:
    from observerbench.compare.tables import by_ending, score_cells, spans_games, statistic_rows
    from observerbench.query.formats import write_table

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
    by_game = spans_games(comparison.scores)
    for heading, scores in by_ending(comparison.scores).items():
        click.echo(f"\n{heading}")
        shown = [score for score in scores if (score.metric, score.arm) in held]
        print_rows(
            [
                {"metric": score.metric, **({"game": score.game} if by_game else {}), "arm": score.arm, **cells}
                for score, cells in zip(shown, score_cells(shown), strict=True)
            ]
        )
    if rows := statistic_rows(comparison.aggregates, comparison.improvements):
        click.echo("\nAcross tasks, on normalised scores" if comparison.aggregates else "\nRun against run")
        labels = [arm.label for arm in comparison.arms]
        cells = [[row.metric, row.title, *(row.cells.get(label, "") for label in labels)] for row in rows]
        write_table(sys.stdout, ["metric", "statistic", *labels], cells)
    # The verdict is part of the result: a table sent to a file must not lose it.
    if remarks := _remarks(comparison):
        click.echo(f"\n{remarks}")


def _remarks(comparison: Comparison) -> str:
    from observerbench.query.formats import printable

    return "\n".join(
        map(printable, [*(f"Not comparable: {reason}" for reason in comparison.reasons), *comparison.notes])
    )
