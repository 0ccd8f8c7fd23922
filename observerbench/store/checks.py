"""Verifying a store's episodes in the light of its history of checks, and adding to that."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import HERE, Execution
from observerbench.replay.options import ReplayOptions
from observerbench.replay.verify import verify_logs
from observerbench.schemas.errors import UnreadableError
from observerbench.schemas.events.checks import Verification
from observerbench.storage.checks import save_checks
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source

_ELSEWHERE = (
    "It matched in an environment that make_env made. A difference in the registry's is no evidence against that. "
    "Name the function again: --make-env MODULE:NAME, or make_env= in Python."
)


def verify_in_store(
    store: Source,
    episodes: Sequence[EpisodeLog],
    execution: Execution = HERE,
    *,
    options: ReplayOptions,
    steps: slice | None = None,
    save: bool = True,
) -> list[Verification]:
    options = dataclasses.replace(options, store=store if save and store.writable else None)
    results = verify_logs(episodes, execution, steps=steps, options=options)
    results = [_in_context(store, result) if result.outcome == "diverged" else result for result in results]
    if save:
        save_checks(store, results)
    return results


def standing_check(store: Source, episode_id: str) -> Verification | None:
    return standing_among(store.checks(), episode_id)


def standing_among(checks: Log, episode_id: str) -> Verification | None:
    """The latest check that found something.

    One that could not verify, or matched in part, undoes no earlier finding.
    """
    standing = None
    for check in sorted(checks.events(Verification, episode_id), key=lambda check: check.checked_at):
        standing = stronger_check(standing, check)
    return standing


def stronger_check(earlier: Verification | None, later: Verification) -> Verification:
    if earlier is None or earlier.outcome == "cannot_verify":
        return later
    partial_match = later.ok and "Only steps" in (later.detail or "")
    return earlier if later.outcome == "cannot_verify" or partial_match else later


def _in_context(store: Source, result: Verification) -> Verification:
    with suppress(UnreadableError):  # whoever reads the history is told
        earlier = standing_check(store, result.episode_id)
        if earlier and earlier.used_make_env and not result.used_make_env and result.channel not in ("start", "end"):
            return Verification(
                result.episode_id, result.checked_at, "cannot_verify", 0, result.finished, detail=_ELSEWHERE
            )
    return result
