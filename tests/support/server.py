"""`obench browse`, run as a user runs it."""

import json
import signal
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from tests.support.cli import COMMAND


class Server:
    def __init__(self, address):
        self.address = address
        self.port = urlsplit(address).port

    def request(self, path, method="GET", body=None, **headers):
        """The status and the text."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def ask(self, name, **values):
        return self.request(f"/data/{name}?{urlencode(values)}")

    def data(self, name, **values):
        status, text = self.ask(name, **values)
        assert status == 200, text
        return json.loads(text)


@contextmanager
def browsing(store, *flags):
    """It must stop at Ctrl-C, with no traceback on the way."""
    command = [*COMMAND, "browse", "--no-open", "--port", "0", "--store", store, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield Server(address)
        finally:
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=60)[1]
    assert process.returncode == 0
    assert "Traceback" not in said, said
