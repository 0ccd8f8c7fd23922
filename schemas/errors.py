"""The one error family. The CLI turns each member into its exit status."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from observerbench.schemas.credentials import safe_message


class ObenchError(Exception):
    """Something failed, and the message says what and what to do."""

    exit_status = 1

    def __str__(self) -> str:
        """Return the message, without any credential that it quotes."""
        return safe_message(super().__str__())


class InputError(ObenchError, ValueError):
    """An argument, a setting or a user's file is wrong."""

    exit_status = 2


class StorageError(ObenchError):
    """The disk refused a read or a write."""


class UnreadableError(ObenchError):
    """A stored file cannot be trusted or understood."""


class DamagedError(UnreadableError):
    """A stored file is altered, cut short or missing."""


class NewerFormatError(UnreadableError):
    """A later release wrote the file."""


class DivergedError(ObenchError):
    """Re-execution did not give what was recorded."""


class CannotVerifyError(ObenchError):
    """This installation cannot re-execute the episode."""

    exit_status = 3


class ObenchWarning(UserWarning):
    """Something was left out or not saved, and the call went on."""


def warn(message: str) -> None:
    warnings.warn(safe_message(message), ObenchWarning, stacklevel=3)


def suggestion(found: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or lists them if none is near."""
    names = sorted(known)
    if near := difflib.get_close_matches(found.lower(), names, n=1):
        return f"Did you mean {near[0]!r}?"
    more = f" and {len(names) - 30} more" if len(names) > 30 else ""
    return f"Choose from: {', '.join(names[:30])}{more}."


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the import of an optional dependency in this: a missing one gives the command that installs it."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {extra} extra ({error}). "
            f'Install it from your clone of ObserverBench: pip install ".[{extra}]"'
        ) from None
