"""What keeps the server safe to leave running on a shared machine, beside a browser that visits other sites."""

import re

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from observerbench.browser.access import Access
from observerbench.browser.pages import forwarding_page

MOST_ADDRESS_BYTES = 32_000
_COOKIE_SECONDS = 400 * 24 * 3600  # the longest that browsers allow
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
]


def guarded(app: ASGIApp, access: Access) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                MutableHeaders(scope=message).setdefault("cache-control", "no-store")
            await send(message)

        answer = _own_answer(HTTPConnection(scope), access) if scope["type"] != "lifespan" else None
        await (answer or app)(scope, receive, with_headers)

    return checked


def _own_answer(request: HTTPConnection, access: Access) -> Response | None:
    """Return a refusal, or the welcome for the printed link. None lets the request through to the pages."""
    scope, headers = request.scope, request.headers
    if not _OWN_HOST.fullmatch(host := headers.get("host", "")):
        return PlainTextResponse("This server answers only as 127.0.0.1 or localhost.", 403)
    if access.admits(request.query_params.get("token", "")):
        return _welcome(access)
    own = f"http://{host}"
    if headers.get("origin", own) != own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return PlainTextResponse("Another site led here. To open this, paste its address into a new tab.", 403)
    if not access.admits(request.cookies.get(access.cookie, "")):
        return PlainTextResponse("This needs a token. Open the link that `obench browse` printed.", 403)
    if len(scope["raw_path"]) + len(scope["query_string"]) > MOST_ADDRESS_BYTES:
        return PlainTextResponse(f"The address is over {MOST_ADDRESS_BYTES:,} bytes. Choose fewer runs, or all.", 414)
    if scope["method"] != "GET" or "transfer-encoding" in headers or headers.get("content-length", "0") != "0":
        return PlainTextResponse("This server only reads, and takes only GET requests with no body.", 405)
    return None


def _welcome(access: Access) -> Response:
    """Move the token from the address into a cookie.

    A page does the forwarding. An HTTP redirect would still count as coming from wherever the link was clicked.
    """
    response = HTMLResponse(forwarding_page(access.home))
    response.set_cookie(
        access.cookie, access.token, max_age=_COOKIE_SECONDS, path=access.home, httponly=True, samesite="strict"
    )
    return response
