"""`export_episodes` and `import_dataset`."""

import os
import warnings
from collections.abc import Iterable
from concurrent.futures import Executor

from observerbench.datasets.exporting import Request, export_logs
from observerbench.datasets.importing import import_path
from observerbench.datasets.results import Exported, Imported
from observerbench.recorder.workers.execution import Execution
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.storage.disk import user_path
from observerbench.storage.sources.source import StorePath
from observerbench.storage.urls import as_url
from observerbench.store.episode import Episode, given_episodes, log_of, store_of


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
        make_env: Makes the environment of a Minari dataset's `env_spec`, where Gymnasium's registry cannot.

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
        observations=observations,
        dataset_id=dataset_id,
        overwrite=overwrite,
        make_env=ReplayOptions(make_env).make_env,
        license=license,
        images=images,
    )
    chosen = given_episodes(episodes)
    stores = {store_of(episode).location: store_of(episode) for episode in chosen}
    return export_logs(list(stores.values()), list(map(log_of, chosen)), request, Execution(workers, executor))


def import_dataset(
    path: str | os.PathLike[str], *, store: StorePath | None = None, make_env: MakeEnv | None = None
) -> Imported:
    """Add to a store what it lacks of an archive, or of a local Minari dataset given by its folder or id.

    It warns of each Minari episode that does not reproduce.

    Args:
        path: The archive's folder or zip file, or the Minari dataset. Each can be a URL.
        store: By default `OBENCH_STORE`, else `data/store`.
        make_env: Makes the environment that a Minari dataset is replayed in, where Gymnasium's registry cannot.

    Returns:
        The ids of the episodes that were added, extended or there already.

    Raises:
        InputError: The path is neither an archive nor a Minari dataset.
        DamagedError: The archive fails its checksums.

    Example:
        >>> episodes = record("atari", game="breakout", max_steps=10).episodes
        >>> archive = export_episodes(episodes, "breakout.zip").path
        >>> len(import_dataset(archive, store="colleague").added)
        1
    """
    done = import_path(path, store, make_env=ReplayOptions(make_env).make_env)
    for fault in done.not_reproduced.values():
        warnings.warn(fault, stacklevel=2)
    return done
