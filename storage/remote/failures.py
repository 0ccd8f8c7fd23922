"""Reading the errors of fsspec's file systems: which are worth another try, and what to tell the user of the rest.

Each file system raises the errors of its own client library, often as the cause of an `OSError`. They are told apart by
type, HTTP status and the service's error code.
"""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from observerbench.schemas.errors import InputError, ObenchError, StorageError
from observerbench.storage.urls import Url

_Types = Mapping[str, tuple[str, ...]]
"""Exception classes, by module and name. The libraries are optional, so they are not imported here."""

_NO_CREDENTIALS: _Types = {
    "botocore.exceptions": ("NoCredentialsError", "PartialCredentialsError", "CredentialRetrievalError"),
    "azure.core.exceptions": ("ClientAuthenticationError",),
    "google.auth.exceptions": ("DefaultCredentialsError",),
}
_CONNECTION_FAILED: _Types = {
    "builtins": ("ConnectionError", "TimeoutError"),
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
    "azure.core.exceptions": ("ServiceRequestError", "ServiceResponseError", "IncompleteReadError"),
    "httpx": ("TransportError",),
    "httpx2": ("TransportError",),
    "requests": ("ConnectionError", "Timeout"),
}
_BAD_REDIRECT: _Types = {"aiohttp": ("RedirectClientError",)}
_NO_HUB_REPOSITORY: _Types = {"huggingface_hub.errors": ("RepositoryNotFoundError", "BucketNotFoundError")}
_NO_HUB_REVISION: _Types = {"huggingface_hub.errors": ("RevisionNotFoundError",)}

_NO_BUCKET_CODES = ("NoSuchBucket", "ContainerNotFound")
_BUSY_STATUSES = (429, 502, 503, 504)
_CONFLICT_CODES = ("ConditionalRequestConflict", "OperationAborted")  # S3's 409s for two writes to a key at once


class RefusedError(StorageError):
    """The credentials do not allow the request."""


@dataclass(frozen=True, slots=True)
class _Response:
    """An HTTP error response. Its `headers` have lower-case names, and `code` is the service's name for the error."""

    status: int
    headers: Mapping[str, str]
    code: str | None = None


def is_absent(error: Exception) -> bool:
    """Return whether the error means that an object is missing, and not the bucket or repository that would hold it."""
    if _is_missing_bucket(error) or _is_any(error, _NO_HUB_REPOSITORY) or _is_any(error, _NO_HUB_REVISION):
        return False
    return isinstance(error, FileNotFoundError | NotADirectoryError)


def requested_wait(error: Exception) -> float | None:
    """Return the seconds that a busy service asks for before another try (0 if it names none), or None if not busy."""
    response = _response_of(error)
    if response is None or not (response.status in _BUSY_STATUSES or response.code in _CONFLICT_CODES):
        return None
    retry_after = response.headers.get("retry-after", "").strip()
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0


def explain(error: Exception, action: str, url: Url) -> ObenchError:
    """Translate a file system's error into ours, with no credential in its text. `action` is a verb, such as "read"."""
    failed = f"Cannot {action} {url}"
    detail = url.without_secrets(" ".join(str(error).split()) or type(error).__name__).rstrip(".")
    response, advice = _response_of(error), credentials_advice(url)
    if _is_missing_bucket(error):
        return InputError(f"{failed}: there is no such bucket. Check its name and the endpoint, or create it first.")
    if _is_any(error, _NO_HUB_REPOSITORY):
        return InputError(f"{failed}: the Hub has no such repository, or it is private or gated. {advice}")
    if _is_any(error, _NO_HUB_REVISION):
        return InputError(f"{failed}: the repository has no such revision.")
    if _is_any(error, _BAD_REDIRECT):  # its text is the address, whose query cannot be found if it is malformed
        return StorageError(f"{failed}: the server redirects to something that is not an HTTP address.")
    if isinstance(error, PermissionError) and url.scheme == "file":
        return RefusedError(f"{failed}: it is closed to this user. Check its permissions.")
    if isinstance(error, PermissionError) or (response is not None and response.status in (401, 403)):
        return RefusedError(f"{failed}: the credentials were refused ({detail}). {advice}")
    if _is_any(error, _NO_CREDENTIALS):
        return RefusedError(f"{failed}: no credentials were found. {advice}")
    if (wait := requested_wait(error)) is not None:
        when = f"in {wait:,.0f} seconds" if wait >= 1 else "later"
        return StorageError(f"{failed}: the service is busy ({detail}). It is safe to try again {when}.")
    if _is_any(error, _CONNECTION_FAILED):
        return StorageError(f"{failed}: the connection failed or was dropped ({detail}). It is safe to try again.")
    return StorageError(f"{failed}: {detail}.")


def credentials_advice(url: Url) -> str:
    """Return a sentence that says where the URL's service looks for credentials."""
    if url.is_s3:
        return "Give valid ones where the AWS CLI looks, such as AWS_ACCESS_KEY_ID or ~/.aws/credentials."
    if url.is_http:
        return "Give valid ones in ~/.netrc, or use a signed link that has not expired."
    if url.scheme == "hf":
        return "Log in to an account that can read it, with: hf auth login, or set HF_TOKEN."
    return f"Give valid ones where fsspec's package for {url.scheme}:// looks for them."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and then each error that it was raised from."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _is_instance(error: BaseException, module: str, name: str) -> bool:
    """Check for a class of an optional library. One that nothing has imported cannot have raised the error."""
    return isinstance(error, getattr(sys.modules.get(module), name, ()))


def _is_any(error: Exception, types: _Types) -> bool:
    """Return whether the error, or one of its causes, is of one of these types."""
    classes = [(module, name) for module, names in types.items() for name in names]
    return any(_is_instance(cause, module, name) for cause in _causes(error) for module, name in classes)


def _is_missing_bucket(error: Exception) -> bool:
    response = _response_of(error)
    return response is not None and response.code in _NO_BUCKET_CODES


def _response_of(error: Exception) -> _Response | None:
    """Find the HTTP response behind an error, which each client library keeps in its own way."""
    cause: Any
    for cause in _causes(error):
        if _is_instance(cause, "aiohttp", "ClientResponseError"):
            return _Response(cause.status, _lower_case(cause.headers or {}))
        if _is_instance(cause, "botocore.exceptions", "ClientError"):
            metadata, code = cause.response.get("ResponseMetadata", {}), cause.response.get("Error", {}).get("Code")
            return _Response(metadata.get("HTTPStatusCode", 0), _lower_case(metadata.get("HTTPHeaders", {})), code)
        if hasattr(getattr(cause, "response", None), "status_code"):  # httpx, requests and Azure's SDK
            headers = _lower_case(cause.response.headers)
            return _Response(cause.response.status_code, headers, headers.get("x-ms-error-code"))
    return None


def _lower_case(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}
