"""What web servers, S3 and the Hub answer besides the data: redirects, conflicts, rate limits and refusals."""

import os
import time
from email.utils import formatdate
from itertools import chain, product, repeat
from pathlib import Path

import httpx2
import pytest
from fsspec import config

from observerbench import export_episodes, open_store, sync_store
from observerbench.storage.urls import as_url
from tests.support.buckets import contents
from tests.support.services import S3, Hub, Service, serving, xml_error
from tests.support.stores import cartpole_run

VIEWS = ["episodes", "steps"]


@pytest.fixture(autouse=True)
def run_id():
    return cartpole_run()


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait before another try. None of them takes any time."""
    seconds = []
    monkeypatch.setattr("observerbench.storage.remote.bucket.sleep", seconds.append)
    return seconds


@pytest.fixture
def web():
    export_episodes(open_store().episodes(), "runs.zip")
    with serving(Service()) as service:
        service.objects["runs.zip"] = Path("runs.zip").read_bytes()
        yield service


@pytest.fixture
def s3(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with serving(S3()) as service:
        for name, value in service.environment().items():
            monkeypatch.setenv(name, value)
        yield service


@pytest.fixture
def hub(monkeypatch):
    export_episodes(open_store().episodes(), folder := Path("archive"))
    with serving(Hub()) as service:
        files = filter(Path.is_file, folder.rglob("*"))
        service.objects = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
        monkeypatch.setitem(config.conf, "hf", {"endpoint": service.endpoint, "token": False})
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)  # which asks the real Hub
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)  # as an earlier test may have set it
        send = httpx2.HTTPTransport.handle_request

        def send_only_to_the_mock(transport, request):
            if not str(request.url).startswith(f"{service.endpoint}/"):
                pytest.fail(f"A request was about to go to {request.url}")
            return send(transport, request)

        monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", send_only_to_the_mock)
        yield service


def answer_first(service, responses, matching=lambda method, target: True):
    """Give these responses to the first matching requests, and the usual ones from then on."""
    pending = iter(responses)
    service.intercept = lambda method, target: next(pending, None) if matching(method, target) else None


@pytest.mark.parametrize(
    ("location", "sent"),
    [
        *((f"/runs.zip?name=UTF-8{escape}a&Signature=SIGNED",) * 2 for escape in ("%27%27", "%2F", "%7E", "%3a", "'")),
        ("/runs.zip?name=a b%27&Signature=SIGNED", "/runs.zip?name=a%20b%27&Signature=SIGNED"),
    ],
)
@pytest.mark.parametrize("redirected", [True, False])
def test_a_signed_link_is_requested_as_it_was_signed(web, obench, location, sent, redirected):
    def intercept(method, target):
        if target == "/latest.zip":
            return 302, {"Location": web.endpoint + location}, b""
        return None if target == sent else (403, {}, b"")

    web.intercept = intercept
    link = web.endpoint + ("/latest.zip" if redirected else location)
    assert "Imported 2 episodes" in obench("import", link, "--store", "new").out


@pytest.mark.parametrize("start", ["/a.zip", "{endpoint}/a.zip", "ftp://127.0.0.1/a.zip", "http://[/a.zip"])
def test_no_query_of_a_redirect_is_printed(web, obench, start):
    for name, status in product(["%27%27a", "''a", '"a"', "a b"], [403, 500, 302]):
        headers = {"Location": start.format(endpoint=web.endpoint) + f"?name={name}&Signature=SIGNED"}
        answer_first(web, chain([(302, headers, b"")], repeat((status, headers, b""))))
        (line,) = obench("import", f"{web.endpoint}/latest.zip", "--store", "new", status=1).err.splitlines()
        assert "latest.zip" in line and "SIGNED" not in line and "name=" not in line


def test_a_message_loses_every_user_and_query_and_keeps_the_rest():
    message = "Not found for url: https://me:it's@host/a.zip?x='1'&sig=SIGNED and more"
    assert as_url("s3://lab").without_secrets(message) == "Not found for url: https://host/a.zip and more"


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_busy_server_is_tried_again_when_it_says(web, obench, waits, status):
    answer_first(web, [(status, {"Retry-After": "7"}, b""), (status, {}, b""), (status, {"Retry-After": "soon"}, b"")])
    assert "Imported 2 episodes" in obench("import", f"{web.endpoint}/runs.zip", "--store", "new").out
    assert waits == [7, 0.5, 1]


def test_a_long_wait_is_announced_and_may_be_given_as_a_date(web, obench, waits):
    answer_first(web, [(429, {"Retry-After": formatdate(time.time() + 290, usegmt=True)}, b"")])
    assert "asks for a wait" in obench("import", f"{web.endpoint}/runs.zip", "--store", "new").err
    assert len(waits) == 1 and 10 < waits[0] <= 290


@pytest.mark.parametrize(
    ("response", "requests", "message"),
    [
        ((429, {}, b""), 6, "the service is busy"),
        ((429, {"Retry-After": "3600"}, b""), 1, "try again in 3,600 seconds"),
        ((409, {}, b""), 1, "409"),
        ((403, {"Retry-After": "1"}, b""), 1, "credentials were refused"),
    ],
)
def test_trying_again_has_an_end(web, obench, waits, response, requests, message):
    web.intercept = lambda method, target: response
    assert message in obench("import", f"{web.endpoint}/runs.zip", "--store", "new", status=1).err
    assert len(web.requests) == requests == len(waits) + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("response", "method", "name"),
    [
        (xml_error(409, "ConditionalRequestConflict"), "PUT", "manifest.json"),
        (xml_error(409, "OperationAborted"), "PUT", "env_steps"),
        (xml_error(429, "TooManyRequests"), "GET", "list-type"),
        (xml_error(429, "TooManyRequests"), "GET", "env_steps"),
    ],
)
def test_s3_is_tried_again_after_a_conflict_or_a_rate_limit(s3, store, waits, response, method, name):
    answer_first(s3, [response] * 4, lambda verb, target: verb == method and name in target)
    assert sync_store("s3://lab/store").failures == []
    assert contents("s3://lab/store") == contents(store) and waits


def test_a_conflict_that_another_copy_won_is_not_written_over(s3, waits):
    sync_store("s3://lab/store")
    (key,) = [key for key in s3.objects if key.endswith("manifest.json")]
    manifest = s3.objects.pop(key)

    def overtake(method, target):
        if method == "PUT" and target.endswith("manifest.json") and not waits:
            return xml_error(409, "ConditionalRequestConflict")
        if waits:
            s3.objects.setdefault(key, manifest + b" ")
        return None

    s3.intercept = overtake
    sync_store("s3://lab/store")
    assert waits and s3.objects[key] == manifest + b" "


def test_a_service_that_overwrites_when_asked_to_create_gets_no_run(s3, obench):
    s3.honours_conditions = False
    for _ in range(2):
        assert "create only if absent" in obench("sync", "s3://lab/store", status=1).err
    assert s3.keys("store/runs") == []


def test_the_hub_is_listed_recursively_and_not_by_folder(hub, store, obench):
    hub.objects |= {f"media/{number}/picture.png": b"" for number in range(20)}
    obench("import", "hf://datasets/lab/pong", "--store", "new")
    assert contents("new", views=VIEWS) == contents(store, views=VIEWS)
    listings = [target.lower() for _, target in hub.requests if "/tree/" in target]
    assert len([target for target in listings if "/tree/main?recursive=true" in target]) == 1
    assert not [target for target in listings if "media" in target or "train" in target]


def test_a_store_on_the_hub_is_read_with_no_listing_for_each_run(hub, store):
    cartpole_run()
    sync_store("file://backup")
    files = filter(Path.is_file, Path("backup").rglob("*"))
    hub.objects = {path.relative_to("backup").as_posix(): path.read_bytes() for path in files}
    assert contents("hf://datasets/lab/pong@main", views=VIEWS) == contents(store, views=VIEWS)
    assert not [target for _, target in hub.requests if "/tree/" in target and "segment" in target]


@pytest.mark.parametrize("command", [["import"], ["ls", "--store"]])
@pytest.mark.parametrize("name", ["", "/runs.zip"])
def test_a_private_repository_gives_the_hint_to_log_in(hub, obench, command, name):
    hub.token = "dummy-token"
    (line,) = obench(*command, f"hf://datasets/lab/pong{name}", status=2).err.splitlines()
    assert "private" in line and "hf auth login" in line


def test_a_private_repository_is_read_with_its_token_and_a_wrong_revision_is_named(hub, obench):
    hub.token = config.conf["hf"]["token"] = "dummy-token"
    assert len(open_store("hf://datasets/lab/pong").episodes()) == 2
    assert "no such revision" in obench("import", "hf://datasets/lab/pong@absent", status=2).err


def test_the_hub_is_tried_again_after_a_rate_limit(hub, waits):
    answer_first(hub, [(429, {"Retry-After": "3"}, b"")])
    assert len(open_store("hf://datasets/lab/pong").episodes()) == 2 and waits == [3]


def test_many_commits_to_the_hub_are_refused_before_any_request(hub, obench):
    export = ["export", "--all", "--out", url := "hf://datasets/lab/pong"]
    for command in (["sync", url], export, [*export, "--format", "minari", "--dataset-id", "left-v0"]):
        assert "hf upload" in obench(*command, status=2).err
    assert hub.requests == []
