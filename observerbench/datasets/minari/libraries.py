"""The one place that imports the minari extra."""

from functools import cache
from typing import Any, NamedTuple

from observerbench.schemas.errors import needs_extra


class Libraries(NamedTuple):
    minari: Any
    serialization: Any
    storage: Any
    h5py: Any
    image: Any


@cache
def libraries() -> Libraries:
    with needs_extra("minari", "A Minari dataset"):
        import h5py
        import minari
        from minari import serialization
        from minari.dataset import minari_storage
        from PIL import Image
    return Libraries(minari, serialization, minari_storage, h5py, Image)
