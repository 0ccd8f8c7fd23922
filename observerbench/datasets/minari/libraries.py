"""The libraries of the minari extra, imported when a dataset first needs them."""

from functools import cache
from typing import Any, NamedTuple

from observerbench.schemas.errors import needs_extra


class Libraries(NamedTuple):
    serialization: Any
    storage: Any
    hdf5: Any
    h5py: Any
    image: Any


@cache
def libraries() -> Libraries:
    with needs_extra("minari", "A Minari dataset"):
        import h5py
        from minari import serialization
        from minari.dataset import minari_storage
        from minari.dataset._storages import hdf5_storage
        from PIL import Image
    return Libraries(serialization, minari_storage, hdf5_storage, h5py, Image)
