"""What keeps the server safe to leave running beside a browser that visits other sites."""

import re

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_ADDRESS_BYTES = 32_000
# Any port, as `ssh -L` may give it another. Other names are refused because their owners can point them here.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; "
        b"form-action 'self'; frame-ancestors 'self'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


def guarded(app: ASGIApp) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = _refusal(scope) if scope["type"] == "http" else None
        await (refusal or app)(scope, receive, with_headers)

    return checked


def _refusal(scope: Scope) -> PlainTextResponse | None:
    headers = Headers(scope=scope)
    if not _OWN_HOST.fullmatch(host := headers.get("host", "")):
        return PlainTextResponse("This server answers only as 127.0.0.1 or localhost.", 403)
    own = f"http://{host}"
    if headers.get("origin", own) != own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return PlainTextResponse("Another site led here. To open this, paste its address into a new tab.", 403)
    if len(scope["raw_path"]) + len(scope["query_string"]) > MOST_ADDRESS_BYTES:
        return PlainTextResponse(f"The address is over {MOST_ADDRESS_BYTES:,} bytes. Choose fewer runs, or all.", 414)
    if scope["method"] != "GET" or "transfer-encoding" in headers or headers.get("content-length", "0") != "0":
        return PlainTextResponse("This server only reads, and takes only GET requests with no body.", 405)
    return None
