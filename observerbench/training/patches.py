"""RGB screens held as their differences from an earlier one, until a batch needs them.

Most of a screen stays as it was. A shuffle buffer of whole ones spent more time moving memory than emulating.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.replay.atari.screens import consoles
from observerbench.replay.atari.seek import RecordedInputs
from observerbench.replay.gray import Picture
from observerbench.schemas.errors import InputError

_PIXEL = np.dtype("V3")
_STRIP = np.dtype("V24")  # eight pixels, whose palette indices compare as one integer
_MOST_CHANGED = 340  # past this many strips, a screen becomes the new base
_NOWHERE = np.empty(0, np.intp), np.empty(0, _STRIP)


class Patched(NamedTuple):
    base: Picture
    places: NDArray[np.intp]
    colours: NDArray[np.void]


def patched_screens(inputs: RecordedInputs) -> Iterator[Patched]:
    """Yield each screen as its differences from an earlier one.

    RGB is a fixed look-up of the palette screen that the digests cover. Colours are learnt as they appear.
    """
    # Few NumPy calls on purpose: the emulator leaves the caches cold, and each then costs 1% of a step.
    palette, known = np.empty(256, _PIXEL), b""
    base: Picture | None = None
    base_indices: NDArray[np.uint64] | None = None
    for console in consoles(inputs):
        if console.steps == 0:  # a restored start has no palette screen
            yield Patched(console.rgb, *_NOWHERE)
            continue
        indices = console.emulator.ale.getScreen().ravel().view(np.uint64)
        if base is None or len(places := (indices != base_indices).nonzero()[0]) > _MOST_CHANGED:
            base, base_indices = console.rgb, indices
            yield Patched(base, *_NOWHERE)
            continue
        changed = indices.take(places).view(np.uint8)
        if new := changed.tobytes().translate(None, known):
            palette[changed] = console.rgb.ravel().view(_STRIP)[places].view(_PIXEL)
            known += bytes(set(new))
        yield Patched(base, places, palette.take(changed).view(_STRIP))


def painted(screens: Sequence[Patched], shape: tuple[int, ...]) -> Picture:
    """Return the screens in one array, with `shape` as its leading axes."""
    size = screens[0].base.shape
    pictures = np.empty((len(screens), *size), np.uint8)
    strips = pictures.reshape(len(screens), -1).view(_STRIP)
    for index, (base, places, colours) in enumerate(screens):
        if base.shape != size:
            raise InputError(f"Screens of the shapes {size} and {base.shape} cannot share a batch. Choose gray84.")
        pictures[index] = base
        strips[index].put(places, colours)
    return pictures.reshape(*shape, *size)
