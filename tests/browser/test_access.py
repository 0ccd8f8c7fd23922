"""Only who has the printed link can read a store through `obench browse`."""

import os
import socket
import stat
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from observerbench.browser import pages
from observerbench.browser.access import access_to
from observerbench.schemas.errors import ObenchWarning
from observerbench.storage.sources.opening import open_source
from tests.support.browser import Tab
from tests.support.server import browsing
from tests.support.users import as_nobody, needs_second_user

REFUSAL = "This needs a token. Open the link that `obench browse` printed."
_GET = (
    r'exec 3<>/dev/tcp/127.0.0.1/$1; printf "GET %s HTTP/1.0\r\nHost: localhost\r\n%s\r\n\r\n" "$2" "$3" >&3; cat <&3'
)


def token_of(server):
    return server.link.partition("token=")[2]


def test_every_address_gives_the_same_refusal_without_the_token(server, sweep):
    data = [f"{source}{part}" for source in ("runs", "scalars", "steps") for part in ("", "/chart")]
    data += ["playing", "branches", "episodes", "diff", "timeline", "rows", "pictures/a", "pictures/b"]
    files = [*pages.fixed_files("", "/"), *pages.chart_library()]
    paths = [*files, *(f"data/{name}" for name in data), f"episode/{sweep.poles[0]}", "nowhere"]
    name = server.cookie.partition("=")[0]
    for path in paths:
        for home in ("/", server.home):
            for wrong in ("", token_of(server)[:-1], token_of(server) + "0", "%C3%A9"):
                response, text = server.send(f"{home}{path}?token={wrong}", Cookie=f"{name}={wrong}")
                assert (response.status, text, response.getheader("Set-Cookie")) == (403, REFUSAL, None)


@needs_second_user
def test_a_second_user_reads_nothing_unless_given_the_token(server, sweep):
    def fetched(path, header="Accept: */*"):
        return as_nobody("bash", "-c", _GET, "get", server.port, path, header).stdout.decode()

    for path in ("/", "/data/runs", server.home, f"{server.home}data/runs"):
        assert fetched(path).endswith(f"\r\n\r\n{REFUSAL}")
    assert server.cookie in fetched(f"/?token={token_of(server)}")
    assert sweep.poles[0] in fetched(f"{server.home}data/runs", f"Cookie: {server.cookie}")


def test_a_link_is_for_one_store_and_one_key(sweep, pong_run, tmp_path):
    (alias := tmp_path / "alias").symlink_to(sweep.store.path)
    first = access_to(open_source(sweep.store.path))
    assert access_to(open_source(alias)) == first
    assert set(access_to(open_source(pong_run.store.path))).isdisjoint(first)
    key = Path(os.environ["XDG_STATE_HOME"], "observerbench/browser-key")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (key.parent, key)] == [0o700, 0o600]
    key.unlink()
    assert set(access_to(open_source(sweep.store.path))).isdisjoint(first)


def test_with_nowhere_to_keep_the_key_each_link_is_new(sweep, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with pytest.warns(ObenchWarning, match="Bookmarks will not outlast"):
        assert access_to(open_source(sweep.store.path)) != access_to(open_source(sweep.store.path))


def test_the_browser_is_started_without_the_token_and_its_bookmark_survives_a_restart(
    browser, sweep, tmp_path, monkeypatch
):
    (program := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/new\nmv {tmp_path}/new "$0.given"')
    program.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(program))
    page = Tab(browser, "").page
    with browsing(sweep.store.path, opening=True) as server:
        while not (given := tmp_path / "browser.given").exists():
            time.sleep(0.01)
        argument = given.read_text().strip()
        launcher = Path(urlsplit(argument).path)
        assert token_of(server) not in argument
        assert [stat.S_IMODE(path.stat().st_mode) for path in (launcher.parent, launcher)] == [0o700, 0o600]
        page.goto(argument, wait_until="commit")
        page.wait_for_selector(".chart")
        page.reload()
        page.click("#to-runs")
        page.wait_for_selector(".listing")
        bookmark = page.url
        page.goto("about:blank")
    assert token_of(server) not in bookmark and not launcher.exists()
    with browsing(sweep.store.path, port=server.port) as again:
        assert again.link == server.link
        page.goto(bookmark)
        page.wait_for_selector(".listing")
        stranger = Tab(browser, "").page
        assert stranger.goto(bookmark).status == 403
    page.close()
    stranger.close()


def test_a_server_on_another_port_gets_neither_cookie_nor_referrer(browser, server):
    heard = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<p id=neighbour>Hello")

    page = Tab(browser, "").page
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        server.admit(page)
        page.evaluate("document.cookie = 'plain=shared; path=/'")
        page.evaluate(f"location.assign('http://127.0.0.1:{neighbour.server_port}/')")
        page.wait_for_selector("#neighbour")
        page.close()
        neighbour.shutdown()
    assert "plain=shared" in heard[0], "an ordinary cookie does cross ports"
    assert token_of(server) not in str(heard) and server.home.strip("/") not in str(heard)


@pytest.mark.slow
@pytest.mark.parametrize(("length", "status"), [(20_000, 200), (33_000, 414), (2**21 - 100, 414)])
def test_a_long_address_that_comes_in_pieces_meets_only_the_stated_limit(server, length, status):
    head = f"GET {server.home}?find={'a' * length} HTTP/1.0\r\nHost: localhost\r\nCookie: {server.cookie}\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as link, link.makefile("rb") as stream:
        link.sendall(head.encode())
        assert server.request("/")[0] == 200  # by now the server has read the first piece
        link.sendall(b"\r\n")
        answer = stream.read().decode()
    assert int(answer.split()[1]) == status
    assert ("over 32,000 bytes" in answer) == (status == 414)
