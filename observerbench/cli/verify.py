"""Running and reporting `obench replay --verify`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from observerbench.cli import options
from observerbench.cli.output import counted, fail_if_unreadable, print_json, progress_bar, say
from observerbench.schemas.errors import StorageError, UnreadableError

if TYPE_CHECKING:
    from observerbench.recorder.log.store import LogStore
    from observerbench.schemas.events.base import Event
    from observerbench.schemas.events.checks import Verification
    from observerbench.selection import Selection


def run_verify(
    logs: LogStore,
    selection: Selection,
    steps: slice | None,
    workers: int | None,
    scheduler: str | None,
    store_flag: str,
    *,
    save: bool,
    as_json: bool,
) -> None:
    from msgspec.structs import asdict

    from observerbench.replay.verify.episodes import verify_logs
    from observerbench.replay.verify.verdict import verdict_of

    total, frames = _size(selection)
    with options.pool_for(workers, scheduler, frames) as pool, progress_bar("Verifying", total) as advance:
        results = list(verify_logs(selection.episodes, pool, steps, progress=advance))
    if as_json:
        print_json([asdict(result) for result in results])
    for result in [] if as_json else results:
        click.echo(_report(result, store_flag))
    outcomes = Counter(result.outcome for result in results)
    say(
        ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in outcomes.items())
        or "Nothing was checked"
    )
    if save and results:
        save_or_say(logs, results)
    found = {*outcomes, *(verdict_of(error).outcome for error in selection.unreadable)}
    status = 1 if found & {"diverged", "damaged"} else 0 if found == {"match"} else 3
    fail_if_unreadable(selection.unreadable, status)
    if status:
        raise click.exceptions.Exit(status)


def save_or_say(logs: LogStore, results: Sequence[Event]) -> None:
    from observerbench.recorder.log.checks import save_checks

    try:
        save_checks(logs, results)
    except StorageError as error:
        say(f"Nothing was saved. {error}")


def _size(selection: Selection) -> tuple[int, int]:
    steps = frames = 0
    for episode in selection.episodes:
        with suppress(UnreadableError):  # verifying it says why
            steps, frames = steps + len(episode), frames + (episode.totals.raw_frames or 0)
    return steps, frames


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
