"""Verifying episodes, and keeping the results."""

from collections.abc import Iterable
from concurrent.futures import Executor
from itertools import groupby

from observerbench.recorder.workers.execution import Execution
from observerbench.replay.simulators.base import MakeEnv
from observerbench.replay.verify import verify_logs
from observerbench.schemas.events.checks import Verification
from observerbench.storage.checks import save_checks
from observerbench.store.episode import Episode, log_of, store_of


def verify_episodes(
    episodes: Iterable[Episode],
    *,
    make_env: MakeEnv | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> list[Verification]:
    """Re-execute several episodes, and log the results in their stores.

    Args:
        episodes: As from `store.episodes()`.
        make_env: Makes the environment that was wrapped, where Gymnasium's registry cannot.
        workers: Processes to use, or the width of `executor`.

    Returns:
        A result for each episode, in order. A bad episode raises nothing: its result is false.

    Raises:
        InputError: An argument is not valid.

    Example:
        >>> all(verify_episodes(record("atari", game="breakout", max_steps=10).episodes))
        True
    """
    chosen = list(episodes)
    results = verify_logs(list(map(log_of, chosen)), Execution(workers, executor), make_env=make_env)
    for store, pairs in groupby(zip(chosen, results, strict=True), lambda pair: store_of(pair[0])):
        save_checks(store, [result for _, result in pairs])
    return results
