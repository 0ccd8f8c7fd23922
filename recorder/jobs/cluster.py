"""Running jobs on a Dask cluster. No other module imports Dask."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from observerbench.recorder.jobs.pool import Workers
from observerbench.schemas.errors import ObenchError, needs_extra

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


def cluster_workers(address: str) -> AbstractContextManager[Workers]:
    """Connect to a Dask scheduler at once, so that a wrong address fails before anything is written."""
    with needs_extra("dask", "--scheduler"):
        import distributed
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ObenchError(f"Cannot reach a Dask scheduler at {address}: {error}.") from None
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError:
        client.close()
        raise ObenchError(f"The scheduler at {address} has no workers. Start one: dask worker {address}") from None
    return _using(client, distributed.KilledWorker)


@contextmanager
def _using(client: Any, killed: type[Exception]) -> Iterator[Workers]:
    with client:
        try:
            yield Workers(client.get_executor(pure=False), sum(client.nthreads().values()), local=False)
        except killed as error:
            raise ObenchError(f"A job lost its worker too many times, and what was finished is kept. {error}") from None
