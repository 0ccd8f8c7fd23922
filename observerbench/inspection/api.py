"""`open_store`."""

from observerbench.inspection.episode import Store
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath


def open_store(path: StorePath | None = None) -> Store:
    """Open a store or an archive to read.

    Args:
        path: A store's folder, an archive's folder or zip, or the URL of one. By default
            `OBENCH_STORE`, else `data/store`.

    Returns:
        The store. Nothing is read until it is asked for.

    Raises:
        InputError: There is no store or archive at the path.
        StorageError: For a URL, the credentials were refused or the connection failed.

    Example:
        >>> run = record("atari", game="breakout", max_steps=10)
        >>> open_store().sql("select steps from episodes").to_pylist()
        [{'steps': 10}]
    """
    return Store(open_source(path))
