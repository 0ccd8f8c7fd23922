"""Optional dependencies: a missing one gives the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from observerbench.schemas.errors import InputError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the import of an optional dependency in this."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {extra} extra ({error}). "
            f'Install it from your clone of ObserverBench: pip install ".[{extra}]"'
        ) from None
