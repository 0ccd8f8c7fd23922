"""moto's S3 server on 127.0.0.1, with a record of its requests and a way to stall or drop them."""

import logging
import socket
import threading
from contextlib import contextmanager

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from tests.support.services import aws_environment


class Server:
    """`before(method, path)` is called for each request. If it returns True, the connection is dropped."""

    def __init__(self):
        self.requests, self.before = [], lambda method, path: False
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.http = make_server("127.0.0.1", 0, self, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.http.server_port}"

    def __call__(self, environ, start_response):
        self.requests.append(request := (environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        if self.before(*request):
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionError
        return self._moto(environ, start_response)

    def paths(self, *methods):
        return [path for method, path in self.requests if method in methods]

    def environment(self):
        return aws_environment(self.endpoint)


@contextmanager
def serving():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    threading.Thread(target=server.http.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server.http.shutdown()
