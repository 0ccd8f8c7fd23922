"""Running the doctor's checks, and what they share."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from observerbench.replay.verdict import first_difference
from observerbench.schemas.errors import InputError, ObenchError
from observerbench.schemas.events.base import now
from observerbench.schemas.events.checks import DoctorCheck, Verification

Check = Callable[[], str]
"""A check returns a sentence on what it saw hold, or raises."""


class CheckFailedError(ObenchError):
    """A check saw something other than it expected."""


class CheckSkippedError(ObenchError):
    """A check could not be made, and so has shown nothing."""


def expect_same(where: str, expected: Any, found: Any) -> None:
    if difference := first_difference(where, expected, found):
        raise CheckFailedError(f"{difference.field}: expected {difference.recorded}, found {difference.replayed}")


def expect_match(result: Verification) -> None:
    if not result.ok:
        raise CheckFailedError(f"{result.outcome} at step {result.step}: {result.field or result.detail}")


def run_checks(game: str, checks: Mapping[str, Check]) -> Iterator[DoctorCheck]:
    for name, check in checks.items():
        try:
            yield DoctorCheck(now(), game, name, "pass", check())
        except InputError:
            raise
        except CheckSkippedError as error:
            yield DoctorCheck(now(), game, name, "skip", str(error))
        except ObenchError as error:
            yield DoctorCheck(now(), game, name, "fail", str(error))
        except Exception as error:  # a broken installation can raise anything, and that is the diagnosis
            yield DoctorCheck(now(), game, name, "fail", f"{type(error).__name__}: {error}")
