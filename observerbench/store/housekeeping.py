"""Keeping a store tidy."""

from observerbench.storage.compact import Compaction, compact_source
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath


def compact_store(store: StorePath | None = None) -> Compaction:
    """Seal what dead writers left, and merge small segments. It is safe to kill, and safe beside live writers.

    Args:
        store: By default `OBENCH_STORE`, else `data/store`.

    Returns:
        What was done. A damaged run is named in `damage`, and left as it is.

    Raises:
        StorageError: The store is read-only, or the disk refused a write.

    Example:
        >>> compact_store(record("atari", game="breakout", max_steps=10).store).damage
        []
    """
    return compact_source(open_source(store))
