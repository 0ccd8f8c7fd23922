"""Listening on this machine until Ctrl-C."""

import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path

from observerbench.replay.options import ReplayOptions
from observerbench.schemas.errors import InputError, needs_extra
from observerbench.storage import private
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath

with needs_extra("view", "Browsing a store"):
    import uvicorn

    from observerbench.browser.access import access_to
    from observerbench.browser.app import make_app
    from observerbench.browser.pages import forwarding_page
    from observerbench.browser.workers import WorkerSetup

    distribution("bokeh")  # whose scripts are served, and which is never imported

DEFAULT_PORT = 8642
_HOST = "127.0.0.1"
_MOST_CONNECTIONS = 128
# h11 gives a bare 400 once it holds this much of an unfinished request. No browser sends an address of over 2 MiB, so
# any that is too long gets as far as the guard, which states the limit.
_MOST_HEAD_BYTES = 2**21 + 2**16


def serve(
    store: StorePath | None, *, port: int | None, options: ReplayOptions, announce: Callable[[str, Path], None]
) -> None:
    """Serve a store until Ctrl-C.

    Once it takes connections, `announce` is given the link and a private file that leads there. A browser is to be
    started on that file, since every user can read the arguments of a process.
    """
    source = open_source(store)
    access = access_to(source)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the scratch folder is removed then too
    with _listening(port) as listener, tempfile.TemporaryDirectory(prefix="obench-") as scratch:
        config = uvicorn.Config(
            make_app(WorkerSetup(source, options, scratch, access.home), access),
            http="h11",
            h11_max_incomplete_event_size=_MOST_HEAD_BYTES,
            ws="none",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=1,
        )
        link = f"http://{_HOST}:{listener.getsockname()[1]}/?token={access.token}"
        launcher = Path(scratch, "open.html")
        private.write_whole(launcher, forwarding_page(link).encode())
        with suppress(KeyboardInterrupt):
            announce(link, launcher)
            uvicorn.Server(config).run([listener])


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listening(0)
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None
