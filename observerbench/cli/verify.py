"""Reporting `obench replay --verify`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from observerbench.cli.output import counted, fail_if_unreadable, print_json, say

if TYPE_CHECKING:
    from observerbench.inspection.selection import Selection
    from observerbench.schemas.events.checks import Verification

_LINES_AT_ONCE = 1024
_MOST_SHOWN_APART = 3  # of episodes with one cause
_PARTICULARS = re.compile(
    r"\b\w{10}-\d{4,}\b|\b(?:steps?|ordinal|copy) \d[\d,:]*|\d[\d,]* earlier episodes?|\[[\d, ]+\]"
)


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
    by_cause = defaultdict(list)
    for result in faults:
        by_cause[_cause_of(result)].append(result)
    for alike in by_cause.values():
        if len(alike) > _MOST_SHOWN_APART:
            click.echo(_report(alike[0], store_flag, others=len(alike) - 1))
        else:
            click.echo("\n".join(_report(result, store_flag) for result in alike))
    if any(len(alike) > _MOST_SHOWN_APART for alike in by_cause.values()):
        say("Episodes of a run with one cause are counted together. To list each one, add --json.")
    return outcomes


def _cause_of(result: Verification) -> tuple[str | None, ...]:
    """Return a value that is equal for results of one run that differ in the same field, or give the same reason."""
    reason = _PARTICULARS.sub("", result.field or result.detail or "")
    return result.episode_id.partition("-")[0], result.outcome, result.channel, reason


def _report(result: Verification, store_flag: str, others: int = 0) -> str:
    from observerbench.query.formats import printable

    more = f" and {others:,} more" if others else ""
    head = f"{result.episode_id}{more}  {result.outcome.replace('_', ' ')}"
    if result.ok:
        lines = [f"{head}  {counted(result.steps_checked, 'step')}  {result.detail or ''}".rstrip()]
    elif result.step is None:
        lines = [f"{head}  {result.detail}"]
    else:
        lines = [
            f"{head}{', the first' if others else ''} at step {result.step}, channel {result.channel}",
            f"  {result.field}: recorded {result.recorded}, replayed {result.replayed}",
            *([f"  {result.detail}"] if result.detail else []),
            f"  Look at it: obench show {result.episode_id} --step {result.step}{store_flag}",
        ]
    return "\n".join(map(printable, lines))
