"""Listening on this machine until Ctrl-C."""

import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress

from observerbench.replay.options import ReplayOptions
from observerbench.schemas.errors import InputError, needs_extra
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath

with needs_extra("view", "Browsing a store"):
    import uvicorn

    from observerbench.browser.app import make_app
    from observerbench.browser.workers import Setup

DEFAULT_PORT = 8642
_HOST = "127.0.0.1"
_MOST_CONNECTIONS = 128


def serve(
    store: StorePath | None, *, port: int | None, options: ReplayOptions, announce: Callable[[str], None]
) -> None:
    """`announce` is given the address, once it takes connections."""
    source = open_source(store)
    with _listening(port) as listener, tempfile.TemporaryDirectory(prefix="obench-") as scratch:
        config = uvicorn.Config(
            make_app(Setup(source, options, scratch)),
            http="h11",
            ws="none",
            log_level="error",
            proxy_headers=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=1,
        )
        with suppress(KeyboardInterrupt):
            announce(f"http://{_HOST}:{listener.getsockname()[1]}/")
            uvicorn.Server(config).run([listener])


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listening(0)
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None
