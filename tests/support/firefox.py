"""Debian's Firefox, driven through its Marionette port and kept off the network."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

_PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
}


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.call("NewSession", timeouts={"implicit": 60_000})

    def call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result.get("value")

    def find(self, selector):
        """Waits for it."""
        return next(iter(self.call("FindElement", using="css selector", value=selector).values()))

    def evaluate(self, function, *arguments):
        return self.call("ExecuteScript", script=f"return ({function})(...arguments)", args=arguments)

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))


@contextmanager
def firefox(profile):
    """Skips the test if it is missing."""
    if (program := shutil.which("firefox-esr") or shutil.which("firefox")) is None:
        pytest.skip("Firefox is not on PATH")
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command, port = (
        [program, "--headless", "--marionette", "--no-remote", "--profile", profile],
        profile / "MarionetteActivePort",
    )
    with subprocess.Popen(command) as process:
        try:
            while not (port.exists() and port.read_text()):
                assert process.poll() is None
                time.sleep(0.1)
            with (
                socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as link,
                link.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            process.terminate()
