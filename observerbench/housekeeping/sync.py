"""Copying a store to object storage."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain

from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import InputError, ObenchError, warn
from observerbench.schemas.events.notes import Label
from observerbench.schemas.events.runs import EnvironmentAttached, RunStarted
from observerbench.schemas.redaction import redacted
from observerbench.storage.remote.bucket import Bucket
from observerbench.storage.sources.folder_store import FolderStore
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath
from observerbench.storage.sync.store import Synced, sync_source
from observerbench.storage.urls import as_url


def sync_store(url: str, *, store: StorePath | None = None, progress: Callable[[int], None] | None = None) -> Synced:
    """Copy what is sealed and new to object storage. It is safe to kill, to repeat, and to run on many machines.

    Args:
        url: A bucket and a prefix, such as `s3://lab/store`, on any file system of fsspec that can be written to.
        store: By default `OBENCH_STORE`, else `data/store`.
        progress: Called with the size of each file that has been sent.

    Returns:
        What was sent. A run that is damaged, or that changed apart from the bucket's copy, is named in `failures`.

    Raises:
        InputError: The URL is not one or names a repository on the Hugging Face Hub, its bucket does not exist, or the
            store is not a folder.
        StorageError: The credentials were refused, the connection failed, or the service cannot create an object only
            if it is absent.

    Example:
        >>> run = record("atari", game="breakout", max_steps=10)
        >>> sync_store("file://backup").runs == [run.run_id]
        True
    """
    if (target := as_url(url)) is None:
        raise InputError("A store is synced to a URL, such as s3://lab/store, or file:///mnt/backup for a folder.")
    bucket, source = Bucket(target), open_source(store)
    if not isinstance(source, FolderStore):
        raise InputError(f"Only a store's folder can be synced, and {source.path} is not one.")
    done = sync_source(source, bucket, progress or (lambda size: None))
    _warn_of_credentials(source, done.runs)
    return done


def _warn_of_credentials(source: FolderStore, run_ids: Sequence[str]) -> None:
    """Warn of credentials that an earlier release stored, which a sync copies with the rest of a file."""
    for run_id in run_ids:
        redaction = Redaction()
        with suppress(ObenchError):  # the run may have been removed since it was sent
            log = source.run(run_id)
            for event in chain(log.events(RunStarted), log.events(EnvironmentAttached), log.events(Label)):
                redacted(event, redaction)
        if redaction.places:
            warn(
                f"Run {run_id} holds what looks like a credential, in: {redaction.named_places()}. The bucket's copy "
                "has it too. Before sharing the run, export it, which leaves credentials out."
            )
