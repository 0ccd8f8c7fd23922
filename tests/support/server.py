"""`obench browse`, run as a user runs it."""

import json
import re
import signal
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from observerbench.browser.overview import Overview
from observerbench.browser.queries import ChartQuery, OfRuns
from observerbench.browser.workers import WorkerSetup
from observerbench.replay.options import ReplayOptions
from observerbench.storage.sources.opening import open_source
from tests.support.cli import COMMAND


class Server:
    """A client that has followed the printed `link`. `address` is the first page's, and `home` is its path."""

    def __init__(self, link):
        self.link = link
        self.port = urlsplit(link).port
        self.origin = f"http://127.0.0.1:{self.port}"
        response, text = self.send(link.removeprefix(self.origin))
        self.cookie = response.getheader("Set-Cookie").partition(";")[0]
        self.home = re.search('<a href="(.*?)"', text)[1]
        self.address = self.origin + self.home

    def send(self, path, method="GET", body=None, **headers):
        """Send just this, with no cookie, and return the response and its text."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
            response = connection.getresponse()
            return response, response.read().decode()

    def request(self, path, method="GET", body=None, **headers):
        """Ask for a path below `home` with the cookie, and return the status and the text."""
        response, text = self.send(self.home + path[1:], method, body, Cookie=self.cookie, **headers)
        return response.status, text

    def admit(self, page):
        """Follow the link in a page of Playwright's."""
        page.goto(self.link, wait_until="commit")
        page.wait_for_url(self.address)

    def ask(self, name, **values):
        return self.request(f"/data/{name}?{urlencode(values)}")

    def data(self, name, **values):
        status, text = self.ask(name, **values)
        assert status == 200, text
        return json.loads(text)


@contextmanager
def browsing(store, *flags, port=0, opening=False):
    """It must stop at Ctrl-C, with no traceback and no token in what it logged."""
    command = [*COMMAND, "browse", "--port", str(port), "--store", store, *flags, *([] if opening else ["--no-open"])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().strip()
            assert link, process.stderr.read()
            yield Server(link)
        finally:
            process.send_signal(signal.SIGINT)
            said = "".join(process.communicate(timeout=60))
    assert process.returncode == 0
    assert "Traceback" not in said, said
    assert link.partition("token=")[2] not in said


def drawn_returns(store):
    """Return the run's row in the browser's list, and each chart of its returns with the `dots` that it draws."""
    overview = Overview(WorkerSetup(open_source(store), ReplayOptions(), "scratch", "/"))
    listed = json.loads(overview.runs(OfRuns()))
    (run,), charts = listed["runs"], [chart for chart in listed["charts"] if chart["name"] == "return"]
    for chart in charts:
        (line,) = json.loads(overview.chart(ChartQuery(chart["id"], run["run_id"], 0, 100)))["lines"]
        chart["dots"] = line["dots"]
    return run, charts
