"""A loopback server that speaks the TypeSafe wire format. Its answers depend only on the request."""

import json
import random
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "ts-made-up/key_0123456789"
MODEL = "jev-1.13.0"


def good_answer(request):
    chance = random.Random(json.dumps(request["state"]))
    answers = {}
    for name, question in request["questions"].items():
        criteria = question["criteria"]
        weights = [chance.random() for _ in criteria]
        shares = [round(weight / sum(weights), 2) for weight in weights]
        if question["type"] == "score":
            levels = "012"
            answer = {"score": round(shares[1] + 2 * shares[2], 2), "legend": dict(zip(levels, criteria, strict=True))}
        else:
            levels = list(criteria)
            answer = {"choice": levels[shares.index(max(shares))]}
        probabilities = dict(zip(levels, shares, strict=True))
        answers[name] = {"type": question["type"], "confidence": 0.5, "probabilities": probabilities, **answer}
    return {"model": MODEL, "answers": answers, "usage": {"input_tokens": 900, "output_tokens": 12}}


def edited(edit):
    """A reply that is good until `edit(body)` changes it."""

    def reply(request):
        edit(body := good_answer(request))
        return 200, {}, body

    return reply


def failing(status, detail="No.", **headers):
    return lambda request: (status, {"retry-after": "0", **headers}, {"detail": detail})


GOOD = edited(lambda body: None)


class JevServer(ThreadingHTTPServer):
    """Each request takes the next of `replies`, or else `default`: a function giving status, headers and body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.default = GOOD
        self.requests = []
        self.stopping = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def after(self, seconds):
        """A good reply that keeps the client waiting."""
        return lambda request: (self.stopping.wait(seconds), GOOD(request))[1]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append(request)
        known = self.path == "/v1/systemone" and self.headers["authorization"] == f"Bearer {KEY}"
        reply = (server.replies.pop(0) if server.replies else server.default) if known else failing(401)
        status, headers, body = reply(request)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(status)
            for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass
