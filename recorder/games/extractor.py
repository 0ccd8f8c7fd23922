"""The interface of an extractor, and the checks of what it returns."""

import reprlib
import struct
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.runs.provenance import checked_name
from observerbench.schemas.errors import InputError, ObenchError

MAX_OBJECTS = 4096

FoundObject = tuple[str, int, int, int, int]
"""An object's name, x, y, width and height."""
ObjectColumns = tuple[tuple[str, ...], tuple[int, ...]]
"""The objects' names, and their boxes end to end.

They are tuples because lists would keep the garbage collector busy while they wait to be written.
"""
Screens = Callable[[str, int], NDArray[np.uint8]]
"""Returns the `rgb` or `gray84` picture before a step. It cannot go back to an earlier step."""


class ConsoleFrame:
    """The console's RAM and screen before one step, as an extractor is given them.

    `ram` has the dtype `int64`, so that arithmetic on a byte does not wrap round.
    """

    __slots__ = ("_rgb", "_screens", "_step", "ram")

    def __init__(self, ram: bytes, screens: Screens, step: int) -> None:
        self.ram = np.frombuffer(ram, np.uint8).astype(np.int64)
        self._screens, self._step = screens, step
        self._rgb: NDArray[np.uint8] | None = None

    @property
    def rgb(self) -> NDArray[np.uint8]:
        """The screen. It is made only when it is read, because in a recording that takes a replay."""
        if self._rgb is None:
            self._rgb = self._screens("rgb", self._step)
        return self._rgb


class Extractor(Protocol):
    """Finds a game's objects. It may also have `reset()`, which is called before each episode."""

    @property
    def name(self) -> str:
        """What the `extractor` column calls it. An extractor that has changed needs a new name."""

    def extract(self, frame: ConsoleFrame, /) -> Iterable[FoundObject]:
        """Return an `(object, x, y, width, height)` for each object found in `frame.ram` or `frame.rgb`."""


def check_extractor(extractor: Any) -> None:
    if isinstance(extractor, type) or not callable(getattr(extractor, "extract", None)):
        raise InputError(f"An extractor is an object with a name and an extract(frame) method, found {extractor!r}.")
    checked_name("extractor", getattr(extractor, "name", None))


def reset_extractor(extractor: Extractor, episode_id: str) -> None:
    try:
        if reset := getattr(extractor, "reset", None):
            reset()
    except Exception as error:
        raise _failed(extractor, f"in its reset before step 0 of {episode_id}", error) from error


def find_objects(extractor: Extractor, frame: ConsoleFrame, episode_id: str, step: int) -> ObjectColumns:
    """Run the extractor on one frame, and raise `InputError` if it fails or returns something other than boxes."""
    try:
        found = list(islice(extractor.extract(frame), MAX_OBJECTS + 1))
    except ObenchError as error:  # the replay behind `frame.rgb` failed
        error.add_note(f"The extractor {extractor.name!r} was at step {step} of {episode_id}.")
        raise
    except Exception as error:
        raise _failed(extractor, f"at step {step} of {episode_id}", error) from error
    if len(found) > MAX_OBJECTS:
        fault = f"more than {MAX_OBJECTS:,} objects"
    elif (columns := _columns(found)) is None:
        fault = f"the bad box {reprlib.repr(next(item for item in found if _columns([item]) is None))}"
    else:
        return columns
    raise InputError(
        f"The extractor {extractor.name!r} gave {fault} at step {step} of {episode_id}. A box is "
        "(object, x, y, width, height): a name and four 16-bit integers, with no negative size."
    )


def _columns(found: list[Any]) -> ObjectColumns | None:
    """Return the objects as columns, or None if any of them is not a box.

    Packing checks all of the numbers in one call, in half the time of a loop.
    """
    try:
        if set(map(len, found)) - {5}:
            return None
        flat = list(chain.from_iterable(found))
        names, layout = _layout(*flat[::5])
        del flat[::5]
        return names, layout.unpack(layout.pack(*flat))
    except (TypeError, ValueError, struct.error):
        return None


@lru_cache(maxsize=256)
def _layout(*names: object) -> tuple[tuple[str, ...], struct.Struct]:
    return tuple(map(_object_name, names)), struct.Struct("=" + "hhHH" * len(names))


@lru_cache(maxsize=MAX_OBJECTS)
def _object_name(name: object) -> str:
    return checked_name("object", name)


def _failed(extractor: Extractor, where: str, error: Exception) -> InputError:
    return InputError(f"The extractor {extractor.name!r} failed {where}: {type(error).__name__}: {error}")
