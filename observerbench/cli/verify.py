"""Reporting `obench replay --verify`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import click

from observerbench.cli.output import counted, fail_if_unreadable, print_json, say

if TYPE_CHECKING:
    from observerbench.schemas.events.checks import Verification
    from observerbench.store.selection import Selection


def report_verification(
    results: list[Verification], selection: Selection, store_flag: str, *, as_json: bool, unchecked_runs: int
) -> None:
    """Ends the command, unless all matched."""
    from msgspec.structs import asdict

    from observerbench.replay.verdict import verdict_of

    if as_json:
        print_json([asdict(result) for result in results])
    for result in [] if as_json else sorted(results, key=lambda result: not result.ok):  # faults stay in sight
        click.echo(_report(result, store_flag))
    outcomes = Counter(result.outcome for result in results)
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
    status = 1 if found & {"diverged", "damaged"} else 0 if found == {"match"} else 3
    fail_if_unreadable(selection.unreadable, status)
    if status:
        raise click.exceptions.Exit(status)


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
