"""The token that opens a store's pages, which is the same every time that this user serves that store."""

import hmac
import secrets
from pathlib import Path
from typing import NamedTuple

from observerbench.schemas.errors import StorageError, warn
from observerbench.storage import disk, locks, private
from observerbench.storage.sources.source import Source

_KEY_BYTES = 32


class Access(NamedTuple):
    """A `token`, and the `name` of the path that all pages lie under.

    A browser sends a host's cookies to every one of its ports, where other users may listen. So the cookie with the
    token is bound to a path that they cannot guess. That path alone opens nothing, so addresses are safe to show.
    """

    token: str
    name: str

    @property
    def home(self) -> str:
        return f"/{self.name}/"

    @property
    def cookie(self) -> str:
        return f"obench-{self.name}"

    def admits(self, token: str) -> bool:
        return hmac.compare_digest(token.encode(errors="replace"), self.token.encode())


def access_to(store: Source) -> Access:
    """Derive both secrets from the user's key, so that the link to one store opens no other."""
    try:
        key = _user_key()
    except StorageError as error:
        warn(f"Bookmarks will not outlast this server, as its key cannot be saved. {error}")
        key = secrets.token_bytes(_KEY_BYTES)
    # A URL prints without its credentials and signature, which may be renewed.
    place = store.path.resolve() if isinstance(store.path, Path) else store.path
    digest = hmac.digest(key, ascii(str(place)).encode(), "sha256").hex()
    return Access(token=digest[:48], name=digest[48:])


def _user_key() -> bytes:
    """Read the key, or make it if it is missing or cut short."""
    path = private.state_folder() / "browser-key"
    with disk.translated("write", path):
        private.make_folder(path.parent)
        with locks.exclusive(path.with_suffix(".lock")):
            if not path.exists() or path.stat().st_size != _KEY_BYTES:
                private.write_whole(path, secrets.token_bytes(_KEY_BYTES))
            return path.read_bytes()
