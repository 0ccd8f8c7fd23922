"""Every HTTP attempt passes through here: it is counted, and the key is taken out of what comes back."""

import ipaddress
import json
import time
import urllib.request
from contextlib import closing, suppress

from observerbench.policies.pong.jev.sdk import httpx2
from observerbench.schemas.errors import InputError, ObenchError

_DEADLINE_SECONDS = 30.0
_MAX_BODY_BYTES = 2**20
_HEADERS_KEPT = ("content-type", "retry-after", "retry-after-ms", "x-typesafe-request-id")
# A shorter key could be part of a good answer's own words, so only error bodies lose one.
_DISTINCTIVE_KEY_LENGTH = 12


class GuardedTransport(httpx2.BaseTransport):
    """Counts requests against the budget, and takes the key out of each response.

    It does so before the SDK sees the response, which covers the SDK's own logs and errors too.
    """

    def __init__(self, url: httpx2.URL, key: str, max_requests: int) -> None:
        try:
            self._inner = httpx2.HTTPTransport(proxy=proxy_for(url))
        except (ValueError, httpx2.InvalidURL):  # its text could hold the proxy's password
            raise InputError(f"{url.scheme.upper()}_PROXY or ALL_PROXY is not the address of a proxy.") from None
        except ImportError as error:
            raise InputError(f"The environment's proxy cannot be used. {error}") from None
        self._key = key
        self._max_requests = max_requests
        self._requests = 0

    def close(self) -> None:
        self._inner.close()

    def hide(self, text: str) -> str:
        return text.replace(json.dumps(self._key)[1:-1], "***").replace(self._key, "***")

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if self._requests >= self._max_requests:
            raise ObenchError(
                f"The request budget is spent: --max-requests allowed {self._max_requests:,}, retries included. "
                "Resume with a new --max-requests."
            )
        self._requests += 1
        deadline = time.monotonic() + _DEADLINE_SECONDS
        with closing(self._inner.handle_request(request)) as response:
            text = _read(response, deadline).decode(errors="replace")
        with suppress(ValueError, RecursionError):
            text = json.dumps(json.loads(text))  # JSON has many ways to escape a key, and this leaves one
        if len(self._key) >= _DISTINCTIVE_KEY_LENGTH or not response.is_success:
            text = self.hide(text)
        headers = {name: self.hide(response.headers[name]) for name in _HEADERS_KEPT if name in response.headers}
        return httpx2.Response(response.status_code, headers=httpx2.Headers(headers, "utf-8"), content=text.encode())


def proxy_for(url: httpx2.URL) -> str | None:
    """Return the environment's proxy for `url`. The HTTP library leaves that to whoever brings a transport."""
    with suppress(ValueError):
        if url.host == "localhost" or ipaddress.ip_address(url.host).is_loopback:
            return None
    proxies = urllib.request.getproxies()
    if urllib.request.proxy_bypass(url.host) or not (proxy := proxies.get(url.scheme) or proxies.get("all")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _read(response: httpx2.Response, deadline: float) -> bytes:
    """Read a body within a deadline and a size limit. The SDK's time-out is for each read, so a trickle escapes it."""
    body = b""
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise ObenchError(f"Jev's answer is invalid: it is over the limit of {_MAX_BODY_BYTES:,} bytes.")
        if time.monotonic() > deadline:
            raise httpx2.ReadTimeout("The response took too long.")
    return body
