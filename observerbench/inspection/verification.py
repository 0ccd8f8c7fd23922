"""Verifying episodes, and keeping the results."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from itertools import groupby

from observerbench.inspection.checks import verify_in_store
from observerbench.inspection.episode import Episode, given_episodes, log_of, store_of
from observerbench.recorder.jobs.execution import Execution
from observerbench.recorder.runs.labels import checked_keys
from observerbench.replay.episodes.index import index_episodes
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.schemas.events.checks import Verification


def verify_episodes(
    episodes: Iterable[Episode],
    *,
    make_env: MakeEnv | None = None,
    ignore_info: Sequence[str] = (),
    workers: int | None = None,
    executor: Executor | None = None,
) -> list[Verification]:
    """Re-execute several episodes, and log the results in their stores.

    Args:
        episodes: As from `store.episodes()`.
        make_env: Makes the environment that was wrapped, where Gymnasium's registry cannot.
        ignore_info: Keys of `info` to leave out. Each result names them.
        workers: Processes to use, or the width of `executor`.

    Returns:
        A result for each episode, in order. A bad episode raises nothing: its result is false. If all of a run's
        episodes are given and it has lost some, a `damaged` result follows for each stretch of those.

    Raises:
        InputError: An argument is not valid.

    Example:
        >>> all(verify_episodes(record("atari", game="breakout", max_steps=10).episodes))
        True
    """
    options, execution = ReplayOptions(make_env, checked_keys(ignore_info)), Execution(workers, executor)
    by_store = groupby(given_episodes(episodes, may_be_empty=True), store_of)
    return [
        result
        for store, some in by_store
        for result in verify_in_store(store, list(index_episodes(map(log_of, some))), execution, options=options)
    ]
