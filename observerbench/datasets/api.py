"""`export_episodes` and `import_dataset`."""

import os
import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import Any

from observerbench.datasets.d4rl import D4rlOptions
from observerbench.datasets.exporting import Request, export_logs
from observerbench.datasets.importing import import_path
from observerbench.datasets.results import Exported, Imported
from observerbench.inspection.episode import Episode, given_episodes, store_of, transient_log_of
from observerbench.recorder.jobs.execution import Execution
from observerbench.replay.arrays.one_agent import of_agent
from observerbench.replay.episodes.index import index_episodes
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.storage.disk import user_path
from observerbench.storage.sources.source import StorePath
from observerbench.storage.urls import as_url


def export_episodes(
    episodes: Iterable[Episode],
    out: str | os.PathLike[str] | None = None,
    *,
    format: str = "archive",
    observations: str | None = None,
    dataset_id: str | None = None,
    images: bool = False,
    license: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    executor: Executor | None = None,
    make_env: MakeEnv | None = None,
    agent: Any = None,
) -> Exported:
    """Write episodes as an `archive` (zipped if `out` ends in .zip), as flat `parquet`, or as a `minari` dataset.

    Args:
        episodes: The episodes to write.
        out: A path or a URL. A Minari dataset goes under it, or else under Minari's own folder.
        format: `archive`, `parquet` or `minari`.
        observations: For `parquet` and `minari`, the kind to write, as in `obench export`.
        dataset_id: The name of a Minari dataset, such as `breakout/random-v0`.
        images: For `parquet`: write pictures in the type that Hugging Face `datasets` loads as an `Image`.
        license: For an archive's card, as the Hugging Face Hub names it: `mit`, `cc-by-4.0`.
        overwrite: Replace an earlier export.
        workers: Processes that regenerate pixels, or the width of `executor`.
        make_env: Makes the environment, for a Minari dataset's `env_spec` or for a replay that `env` needs, where
            Gymnasium's registry cannot.
        agent: For `parquet` and `minari`, whose transitions to write, in episodes of several agents.

    Returns:
        The path, the counts, and notes on what the format could not hold.

    Raises:
        InputError: The destination exists, or the arguments do not suit the format or the episodes.

    Example:
        >>> episodes = record("atari", game="breakout", max_steps=10).episodes
        >>> export_episodes(episodes, "breakout.zip").steps
        10
    """
    path = None if out is None else as_url(out) or user_path(out)
    request = Request(
        format=format,
        out=path,
        observations=of_agent(observations, agent),
        dataset_id=dataset_id,
        overwrite=overwrite,
        make_env=ReplayOptions(make_env).make_env,
        license=license,
        images=images,
    )
    chosen = given_episodes(episodes)
    stores = {store.location: store for store in dict.fromkeys(map(store_of, chosen))}
    indexes = list(index_episodes(map(transient_log_of, chosen)))
    return export_logs(list(stores.values()), indexes, request, Execution(workers, executor))


def import_dataset(
    path: str | os.PathLike[str],
    *,
    store: StorePath | None = None,
    make_env: MakeEnv | None = None,
    env_id: str | None = None,
    policy: str | None = None,
    max_episode_steps: int | None = None,
) -> Imported:
    """Add to a store what it lacks of an archive, a Minari dataset, or an HDF5 file in D4RL's layout.

    It warns of each Minari episode that does not reproduce.

    Args:
        path: The archive's folder or zip file, the Minari dataset's folder or id, or the HDF5 file. An archive or a
            Minari dataset can be at a URL.
        store: By default `OBENCH_STORE`, else `data/store`.
        make_env: Makes the dataset's environment, where Gymnasium's registry cannot.
        env_id: For an HDF5 file, the name of its environment.
        policy: For an HDF5 file, the name of whatever chose the actions. By default `external`.
        max_episode_steps: For an HDF5 file without `timeouts`, the time limit of its episodes, or 0 for none.

    Returns:
        The ids of the episodes that were added, extended or there already, and `notes` on what the source lacked.

    Raises:
        InputError: The path is none of the three, or a value is not in its space.
        DamagedError: The archive fails its checksums, or a file cannot be read.

    Example:
        >>> episodes = record("atari", game="breakout", max_steps=10).episodes
        >>> archive = export_episodes(episodes, "breakout.zip").path
        >>> len(import_dataset(archive, store="colleague").added)
        1
    """
    options = D4rlOptions(env_id=env_id, policy=policy, max_episode_steps=max_episode_steps)
    done = import_path(path, store, make_env=ReplayOptions(make_env).make_env, options=options)
    for fault in done.not_reproduced.values():
        warnings.warn(fault, stacklevel=2)
    return done
