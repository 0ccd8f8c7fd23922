"""A URL that a user gave, which may have credentials in it."""

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://?")  # a Path keeps only one of the two slashes
# A password may have any character in it. Over HTTP, digits after a colon are a port.
_USER = re.compile(r"(?:[^/]*:.*|[^/]*)@", re.DOTALL)
_HTTP_USER = re.compile(r"(?:(?![^/@]*:\d+/)[^/]*:.*|[^/?]*)@", re.DOTALL)
_SECRET_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_CLIENT_SECRET",
    "AZURE_STORAGE_CONNECTION_STRING",
    "AZURE_STORAGE_SAS_TOKEN",
    "HF_TOKEN",
)


@dataclass(frozen=True, slots=True)
class Url:
    """A URL in parts. As text it lacks its `user` and its `query`, so it is safe to print. Only `whole` has them."""

    scheme: str
    user: str
    place: str
    query: str

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.place}"

    def __truediv__(self, key: str) -> "Url":
        return Url(self.scheme, self.user, f"{self.place}/{key}" if key else self.place, self.query)

    @property
    def whole(self) -> str:
        return f"{self.scheme}://{self.user}{self.place}{self.query}"

    @property
    def name(self) -> str:
        return self.place.rpartition("/")[2]

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def is_s3(self) -> bool:
        return self.scheme in ("s3", "s3a")

    @property
    def is_hub_repository(self) -> bool:
        """Whether it is in a git repository on the Hugging Face Hub, where each write is a commit."""
        return self.scheme == "hf" and not self.place.startswith("buckets/")

    def without_secrets(self, text: str) -> str:
        """Make a library's message safe to print: remove our credentials, and the user and query of any URL in it."""
        own = (self.user, self.user[:-1].partition(":")[2], self.query[1:])
        secrets = {*own, *map(unquote, own), *(os.environ.get(name, "") for name in _SECRET_VARIABLES)}
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        # A quotation mark may be part of a password or a query, so only white space ends a URL.
        return re.sub(r"\w+://\S+", lambda found: str(as_url(found[0])), text)


def as_url(name: str | os.PathLike[str]) -> Url | None:
    """Parse a URL, or return None if `name` is a path."""
    text = os.fspath(name)
    if not (found := _SCHEME.match(text)):
        return None
    scheme, rest = found[1].lower(), text[found.end() :]
    if scheme == "file":
        return Url(scheme, "", (rest if found[0].endswith("//") else f"/{rest}").rstrip("/"), "")
    credentials = (_HTTP_USER if scheme.startswith("http") else _USER).match(rest)
    user = credentials[0] if credentials else ""
    place, mark, query = rest[len(user) :].partition("?")
    return Url(scheme, user, place.rstrip("/"), mark + query)


def read_only(url: Url) -> str:
    """Return the message for a command that would write to a store at a URL."""
    return f"{url} is a URL, and only a folder can be written to. Work in one, and copy it there: obench sync URL"
