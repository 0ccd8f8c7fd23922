"""Small servers on 127.0.0.1 that speak enough of HTTP, S3, Azure Blob Storage and the Hugging Face Hub.

They import only the standard library, as `make floors` loads this file alone. The clients are the real ones.
"""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

MODIFIED = "Thu, 01 Jan 2026 00:00:00 GMT"


def aws_environment(endpoint):
    """Return the settings that keep an S3 client on a local server."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "no-aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": "no-aws-credentials",
        "AWS_MAX_ATTEMPTS": "1",
    }


class Service:
    """Serves `objects` by their paths, and keeps each request's method and raw target in `requests`.

    `intercept(method, target)` may return a response of its own, as (status, headers, body).
    """

    endpoint = None

    def __init__(self):
        self.objects, self.requests, self.intercept = {}, [], lambda method, target: None

    def answer(self, method, path, query, headers, body):
        return self.download(path, headers) if path in self.objects else (404, {}, b"")

    def download(self, key, headers):
        data, described = self.objects[key], {"ETag": self.etag(key), "Last-Modified": MODIFIED}
        if not (wanted := headers["Range"] or headers["x-ms-range"]):
            return 200, described, data
        start, _, end = wanted.removeprefix("bytes=").partition("-")
        part = data[int(start) : int(end) + 1 if end else None]
        return 206, described | {"Content-Range": f"bytes {start}-{int(start) + len(part) - 1}/{len(data)}"}, part

    def etag(self, key):
        return f'"{hashlib.md5(self.objects[key]).hexdigest()}"'

    def keys(self, prefix):
        return [key for key in sorted(self.objects) if key.startswith(prefix)]


def xml_error(status, code):
    return status, {"x-ms-error-code": code}, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()


class S3(Service):
    """The bucket `lab`. Unless it `honours_conditions`, it ignores If-None-Match, as some S3 servers do."""

    honours_conditions = True

    def environment(self):
        return aws_environment(self.endpoint) | {"AWS_ENDPOINT_URL_S3": self.endpoint}

    def answer(self, method, path, query, headers, body):
        key = path.removeprefix("lab").removeprefix("/")
        if not key:
            listed = "".join(
                f"<Contents><Key>{key}</Key><Size>{len(self.objects[key])}</Size><ETag>{self.etag(key)}</ETag></Contents>"
                for key in self.keys(query.get("prefix", ""))
            )
            return 200, {}, f"<ListBucketResult>{listed}</ListBucketResult>".encode()
        if method == "PUT":
            if self.honours_conditions and headers["If-None-Match"] == "*" and key in self.objects:
                return xml_error(412, "PreconditionFailed")
            self.objects[key] = body
            return 200, {"ETag": self.etag(key)}, b""
        return self.download(key, headers) if key in self.objects else xml_error(404, "NoSuchKey")


class Azure(Service):
    """The container `lab` of the account `dummy`."""

    def environment(self):
        key = base64.b64encode(b"dummy-secret").decode()
        settings = (
            f"DefaultEndpointsProtocol=http;AccountName=dummy;AccountKey={key};BlobEndpoint={self.endpoint}/dummy"
        )
        return {"AZURE_STORAGE_CONNECTION_STRING": settings}

    def answer(self, method, path, query, headers, body):
        container, _, key = path.removeprefix("dummy/").partition("/")
        if container != "lab":
            return xml_error(404, "ContainerNotFound")
        if not key:
            listed = "".join(
                f"<Blob><Name>{key}</Name><Properties><Etag>{self.etag(key)}</Etag><BlobType>BlockBlob</BlobType>"
                f"<Content-Length>{len(self.objects[key])}</Content-Length></Properties></Blob>"
                for key in self.keys(query.get("prefix", ""))
            )
            page = f'<EnumerationResults ContainerName="lab"><Blobs>{listed}</Blobs></EnumerationResults>'
            return 200, {"Content-Type": "application/xml"}, page.encode()
        if method == "PUT":
            if headers["If-None-Match"] == "*" and key in self.objects:
                return xml_error(409, "BlobAlreadyExists")
            self.objects[key] = body
            return 201, {"ETag": self.etag(key)}, b""
        if key not in self.objects:
            return xml_error(404, "BlobNotFound")
        status, described, data = self.download(key, headers)
        return status, described | {"x-ms-blob-type": "BlockBlob"}, data


class Hub(Service):
    """The dataset repository `lab/pong`. With a `token` it is private."""

    token = None

    def answer(self, method, path, query, headers, body):
        name = path.removeprefix("api/").removeprefix("datasets/")
        if not name.startswith("lab/pong") or (self.token and headers["Authorization"] != f"Bearer {self.token}"):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        _, _, action, revision, key = (*name.split("/", 4), "", "", "")[:5]
        if revision not in ("", "main"):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if action in ("", "revision"):
            return 200, {}, json.dumps({"id": "lab/pong"}).encode()
        if action == "resolve" and key in self.objects:
            return self.download(key, headers)
        if action == "tree" and (entries := self.tree(key, query["recursive"].lower() == "true")):
            return 200, {}, json.dumps(entries).encode()
        return 404, {"X-Error-Code": "EntryNotFound"}, b""

    def tree(self, folder, recursive):
        prefix, entries = f"{folder}/" if folder else "", {}
        for key in self.keys(prefix):
            names = key.removeprefix(prefix).split("/")
            for depth in range(1, len(names) + 1 if recursive else 2):
                path = prefix + "/".join(names[:depth])
                file = {"type": "file", "size": len(self.objects[key]), "oid": self.etag(key)}
                entries[path] = {"path": path} | (file if path == key else {"type": "directory", "oid": "0"})
        return list(entries.values())


@contextmanager
def serving(service):
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self):
            body, target = self.rfile.read(int(self.headers["Content-Length"] or 0)), urlsplit(self.path)
            with lock:
                service.requests.append((self.command, self.path))
                status, headers, data = service.intercept(self.command, self.path) or service.answer(
                    self.command, unquote(target.path[1:]), dict(parse_qsl(target.query)), self.headers, body
                )
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(data)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(data)

        do_GET = do_HEAD = do_POST = do_PUT = respond

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        service.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()
