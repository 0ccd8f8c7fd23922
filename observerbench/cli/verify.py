"""Reporting `obench replay --verify`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from observerbench.cli.output import counted, fail_if_unreadable, print_json, say

if TYPE_CHECKING:
    from observerbench.inspection.selection import Selection
    from observerbench.schemas.events.checks import Verification

_LINES_AT_ONCE = 1024


def report_verification(
    results: Sequence[Verification], selection: Selection, store_flag: str, *, as_json: bool, unchecked_runs: int
) -> None:
    """Print the results, and end the command unless all matched."""
    from msgspec.structs import asdict

    from observerbench.replay.verdict import verdict_of

    if as_json:
        print_json([asdict(result) for result in results])
        outcomes = Counter[str](result.outcome for result in results)
    else:
        outcomes = _print_reports(results, store_flag)
    say(
        ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in outcomes.items())
        or "Nothing was checked"
    )
    if unchecked_runs:
        say(
            f"{counted(unchecked_runs, 'other run')} left unchecked. To check the whole store: obench replay "
            f"--verify --all{store_flag}"
        )
    found = {*outcomes, *(verdict_of(error).outcome for error in selection.unreadable)}
    if found & {"diverged", "damaged"}:
        status = 1
    elif found == {"match"}:
        status = 0
    else:
        status = 3
    fail_if_unreadable(selection.unreadable, status)
    if status:
        raise click.exceptions.Exit(status)


def _print_reports(results: Sequence[Verification], store_flag: str) -> Counter[str]:
    """Print the matches and then the others, which so stay in sight. Return how many there are of each outcome."""
    outcomes, faults = Counter[str](), []
    for first in range(0, len(results), _LINES_AT_ONCE):
        some = results[first : first + _LINES_AT_ONCE]
        outcomes.update(result.outcome for result in some)
        faults += [result for result in some if not result.ok]
        if lines := [_report(result, store_flag) for result in some if result.ok]:
            click.echo("\n".join(lines))
    for result in faults:
        click.echo(_report(result, store_flag))
    return outcomes


def _report(result: Verification, store_flag: str) -> str:
    from observerbench.query.formats import printable

    head = f"{result.episode_id}  {result.outcome.replace('_', ' ')}"
    if result.ok:
        lines = [f"{head}  {counted(result.steps_checked, 'step')}  {result.detail or ''}".rstrip()]
    elif result.step is None:
        lines = [f"{head}  {result.detail}"]
    else:
        lines = [
            f"{head} at step {result.step}, channel {result.channel}",
            f"  {result.field}: recorded {result.recorded}, replayed {result.replayed}",
            *([f"  {result.detail}"] if result.detail else []),
            f"  Look at it: obench show {result.episode_id} --step {result.step}{store_flag}",
        ]
    return "\n".join(map(printable, lines))
