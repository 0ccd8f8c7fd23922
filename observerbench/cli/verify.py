"""Reporting `obench replay --verify`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

import click

from observerbench.cli.output import counted, fail_if_unreadable, print_json, say

if TYPE_CHECKING:
    from observerbench.inspection.selection import Selection
    from observerbench.schemas.events.checks import Verification

_READ_AT_ONCE = 1024
_MOST_SHOWN_APART = 3  # more matches than this, or more failures with one cause, are counted on one line
_PARTICULARS = re.compile(
    r"\b\w{10}-\d{4,}\b|\b(?:steps?|ordinal|copy) \d[\d,:]*|\d[\d,]* earlier episodes?|\[[\d, ]+\]"
    r"|Replayed in order, after [\d,]+ of its copy's episodes\."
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


@dataclass
class _ResultGroup:
    """Episodes that are reported together: how many, their checked steps, and the results of the first few."""

    count: int = 0
    steps: int = 0
    first: list[Verification] = field(default_factory=list)

    def add(self, result: Verification) -> None:
        self.count += 1
        self.steps += result.steps_checked
        if self.count <= _MOST_SHOWN_APART:
            self.first.append(result)


def _print_reports(results: Sequence[Verification], store_flag: str) -> Counter[str]:
    """Print the matches and then the others, so that those stay in sight. Return how many there are of each outcome."""
    groups, outcomes = defaultdict[tuple[str | None, ...], _ResultGroup](_ResultGroup), Counter[str]()
    for first in range(0, len(results), _READ_AT_ONCE):
        for result in results[first : first + _READ_AT_ONCE]:
            groups[_cause_of(result)].add(result)
    for group in groups.values():
        outcomes[group.first[0].outcome] += group.count

    def is_counted(group: _ResultGroup) -> bool:
        return (outcomes["match"] if group.first[0].ok else group.count) > _MOST_SHOWN_APART

    for group in sorted(groups.values(), key=lambda group: not group.first[0].ok):
        if is_counted(group):
            click.echo(_report(group.first[0], store_flag, group.steps, others=group.count - 1))
        else:
            click.echo("\n".join(_report(result, store_flag, result.steps_checked) for result in group.first))
    if any(map(is_counted, groups.values())):
        say("Episodes with the same result are counted together. To list each one, add --json.")
    return outcomes


def _cause_of(result: Verification) -> tuple[str | None, ...]:
    """Return a value that is equal for matches that cover the same, and for other results of a run with one cause."""
    reason = result.field or result.detail
    run_id = None if result.ok else result.episode_id.partition("-")[0]
    return run_id, result.outcome, result.channel, _without_particulars(reason or "")


@lru_cache(maxsize=256)
def _without_particulars(reason: str) -> str:
    return " ".join(_PARTICULARS.sub("", reason).split())


def _report(result: Verification, store_flag: str, steps: int, others: int = 0) -> str:
    from observerbench.query.formats import printable

    more = f" and {others:,} more" if others else ""
    head = f"{result.episode_id}{more}  {result.outcome.replace('_', ' ')}"
    if result.ok:
        detail = f"The first: {result.detail}" if others and result.detail else result.detail or ""
        lines = [f"{head}  {counted(steps, 'step')}  {detail}".rstrip()]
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
