"""Asking Jev through the official SDK, within a budget, of one model throughout."""

import os
import time
import weakref
from typing import Any

from observerbench.policies.pong.jev.answers import Reply, check_model
from observerbench.policies.pong.jev.questions import Questions
from observerbench.policies.pong.jev.sdk import httpx2, typesafe_sdk
from observerbench.policies.pong.jev.transport import GuardedTransport
from observerbench.schemas.errors import InputError, ObenchError

_KEY, _BASE_URL = "TYPESAFE_API_KEY", "TYPESAFE_BASE_URL"
_TIMEOUT_SECONDS = 10.0


class JevClient:
    """Asks Jev at most `max_requests` times. `answered_by` is the model behind the run's earlier answers."""

    def __init__(self, model: str | None, max_requests: int | None, answered_by: str | None = None) -> None:
        if max_requests is None:
            raise InputError("Jev is a paid service: set --max-requests (max_requests in Python) to cap its requests.")
        if not (key := os.environ.get(_KEY, "").strip()):
            raise InputError(f"Jev needs an API key in the environment variable {_KEY}.")
        url = _base_url()
        defaults = typesafe_sdk.constants
        self.model = model or os.environ.get(defaults.DEFAULT_MODEL_ENV, "").strip() or defaults.DEFAULT_MODEL
        self._answered_by = answered_by
        self._transport = GuardedTransport(url, key, max_requests)
        weakref.finalize(self, self._transport.close)
        try:
            self._sdk = typesafe_sdk.TypeSafeClient(
                api_key=key,
                model=self.model,
                base_url=str(url),
                timeout=_TIMEOUT_SECONDS,
                transport=self._transport,
                compression=False,
            )
        except typesafe_sdk.TypeSafeError as error:
            raise InputError(f"{_KEY} is not usable. {error}") from None

    def ask(self, state: dict[str, Any], questions: Questions) -> Reply:
        start = time.monotonic()
        response = self._send(state, questions)
        if isinstance(response, str):
            raise ObenchError(response)
        answers = {name: answer.model_dump() for name, answer in response.answers.items()}
        model, usage = self._transport.hide(response.model), response.usage
        check_model(model, self._answered_by)
        self._answered_by = model
        return Reply(model, answers, usage.input_tokens, usage.output_tokens, time.monotonic() - start)

    def _send(self, state: dict[str, Any], questions: Any) -> typesafe_sdk.SystemOneResponse | str:
        """Send one request, and return the response or a description of its failure.

        An error of the SDK's holds the key in its frames, so it must not become the context of one of ours.
        """
        try:
            return self._sdk.system_one(state, questions)
        except typesafe_sdk.TypeSafeAPIResponseValidationError as error:
            message = f"Jev's answer is invalid: it lacks a valid {error.field_path or 'JSON object'}."
        except typesafe_sdk.TypeSafeAuthenticationError as error:
            message = f"Jev refused the key: check {_KEY}. {error}"
        except typesafe_sdk.TypeSafeError as error:
            message = f"The request to Jev failed. {error}"
        # The server's words must not steer the terminal.
        return "".join(letter if letter.isprintable() else " " for letter in self._transport.hide(message)[:500])


def _base_url() -> httpx2.URL:
    """Return the service's address. A blank one is refused, as the SDK would take it for the hosted, paid service."""
    try:
        url = httpx2.URL(os.environ.get(_BASE_URL, typesafe_sdk.constants.DEFAULT_BASE_URL).strip())
        if url.scheme in ("http", "https") and url.host:
            return url
    except httpx2.InvalidURL:
        pass
    raise InputError(f"{_BASE_URL} is set, but not to an http or https address. To use the hosted service, unset it.")
