"""Verifying a store's episodes in the light of its history of checks, and adding to that."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

from observerbench.recorder.jobs.execution import HERE, Execution
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.options import ReplayOptions
from observerbench.replay.verify import verify_indexes
from observerbench.schemas.errors import UnreadableError
from observerbench.schemas.events.checks import Verification
from observerbench.schemas.events.episodes import run_id_of
from observerbench.storage.checks import save_checks
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source

_LOG_CHANNELS = ("start", "end", "tie")  # the channels whose differences owe nothing to an environment
_MATCHED_WITH_MAKE_ENV = (
    "It matched in an environment that make_env made. A difference in the registry's is no evidence against that. "
    "Name the function again: --make-env MODULE:NAME, or make_env= in Python."
)


def verify_in_store(
    store: Source,
    indexes: Sequence[EpisodeIndex],
    execution: Execution = HERE,
    *,
    options: ReplayOptions,
    steps: slice | None = None,
    save: bool = True,
) -> Sequence[Verification]:
    """Verify the episodes and, with `save`, add the results to the store's history."""
    options = dataclasses.replace(options, store=store if save and store.writable else None)
    results = verify_indexes(indexes, execution, steps=steps, options=options)
    logs = {index.run_id: index.log for index in indexes}
    for position, result in results.held.items():
        if result.outcome == "diverged":
            episode = EpisodeLog(logs[run_id_of(result.episode_id)], result.episode_id)
            results.held[position] = _given_earlier_match(store, episode, result)
    if save:
        save_checks(store, results)
    return results


def standing_check(store: Source, episode: EpisodeLog) -> Verification | None:
    return standing_among(store.checks(), episode.id, len(episode))


def standing_among(checks: Log, episode_id: str, length: int) -> Verification | None:
    """Return the latest check that found something, for an episode of `length` steps."""
    standing = None
    for check in sorted(checks.events(Verification, episode_id), key=lambda check: check.checked_at):
        standing = stronger_check(standing, check, length)
    return standing


def stronger_check(earlier: Verification | None, later: Verification, length: int) -> Verification:
    """Return the check that stands, of two of an episode that has `length` steps.

    One that could not verify undoes no earlier finding. One that matched in part undoes only a match of fewer steps.
    """
    if earlier is None or earlier.outcome == "cannot_verify":
        return later
    if later.outcome == "cannot_verify":
        return earlier
    if later.ok and later.steps_checked < length:
        return later if earlier.ok and earlier.steps_checked < later.steps_checked else earlier
    return later


def _given_earlier_match(store: Source, episode: EpisodeLog, result: Verification) -> Verification:
    """Turn a divergence into `cannot_verify` if the episode was last checked with a `make_env` that this one lacks."""
    with suppress(UnreadableError):  # damage to the history is reported when that is read
        earlier = standing_check(store, episode)
        if earlier and earlier.used_make_env and not result.used_make_env and result.channel not in _LOG_CHANNELS:
            return Verification(
                result.episode_id,
                result.checked_at,
                "cannot_verify",
                steps_checked=0,
                finished=result.finished,
                detail=_MATCHED_WITH_MAKE_ENV,
            )
    return result
