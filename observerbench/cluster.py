"""The one place that talks to Dask."""

from collections.abc import Iterator
from contextlib import contextmanager

from observerbench.extras import needs_extra
from observerbench.recorder.workers import Workers
from observerbench.schemas.errors import ObenchError

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    with needs_extra("dask", "--scheduler"):
        import distributed
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ObenchError(f"Cannot reach a Dask scheduler at {address}: {error}.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise ObenchError(f"The scheduler at {address} has no workers. Start one: dask worker {address}") from None
        try:
            yield Workers(client.get_executor(pure=False), sum(client.nthreads().values()), local=False)
        except distributed.KilledWorker as error:
            raise ObenchError(f"A job lost its worker too many times, and what was finished is kept. {error}") from None
