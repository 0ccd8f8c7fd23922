"""One episode in Minari's HDF5 layout. Its own writer neither compresses nor streams."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from observerbench.datasets.minari.libraries import libraries
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.values import stored_infos
from observerbench.recorder.wrapper.spaces import Spaces
from observerbench.replay.simulators.console.simulator import PIXELS
from observerbench.schemas.errors import InputError
from observerbench.training.reading import observations_of, outcomes_of
from observerbench.training.stacking import in_lists, stacked, stacked_outcomes

_PIECE_STEPS = 256
_CHUNK_BYTES = 2**16


def write_episode(
    group: Any, number: int, episode: EpisodeLog, kind: str, spaces: Spaces, screens: Iterator[bytes]
) -> None:
    start = episode.start
    group.attrs.update(id=number, total_steps=len(episode), episode_id=episode.id, split=start.split)
    if start.seed is not None:
        group.attrs["seed"] = start.seed
    if kind in PIXELS:
        _write_screens(group, spaces.observation.shape or (), len(episode) + 1, screens)
    else:
        for some in in_lists(observations_of(episode, kind), _PIECE_STEPS):
            _append(group, {"observations": stacked(spaces.observation, some)})
    for outcomes in in_lists(outcomes_of(episode), _PIECE_STEPS):
        _append(group, stacked_outcomes(spaces.action, outcomes))
    if start.env is None:
        infos = {"hold_frames": np.array([0, *episode.column("hold_frames")])}
    else:
        infos = _constant_infos(stored_infos(episode))
    _append(group, {"infos": infos})


def _write_screens(group: Any, shape: tuple[int, ...], count: int, screens: Iterator[bytes]) -> None:
    """A screen is one chunk, which has been compressed already, perhaps by a worker."""
    dataset = group.create_dataset("observations", (count, *shape), np.uint8, chunks=(1, *shape), compression="gzip")
    for index, screen in enumerate(islice(screens, count)):
        dataset.id.write_direct_chunk((index, *(0 for _ in shape)), screen)


def _constant_infos(infos: Iterable[Any]) -> dict[str, Any]:
    """Minari's infos cannot be ragged, so these are the numbers that the reset and every step gave."""
    columns: dict[str, list[Any]] | None = None
    for info in infos:
        found = info.items() if isinstance(info, dict) else ()
        numbers = {key: value for key, value in found if isinstance(value, int | float | np.number | np.bool_)}
        columns = {key: [] for key in numbers if _is_name(key)} if columns is None else columns
        columns = {key: column for key, column in columns.items() if key in numbers}
        for key, column in columns.items():
            column.append(numbers[key])
    arrays = {key: np.array(column) for key, column in (columns or {}).items()}
    return {key: array for key, array in arrays.items() if array.dtype != object}


def _append(group: Any, named: dict[str, Any]) -> None:
    for name, values in named.items():
        if not _is_name(name):
            raise InputError(f"The minari format cannot hold the key {name!r}. An archive can: --format archive")
        if isinstance(values, tuple):
            values = {f"_index_{index}": item for index, item in enumerate(values)}
        if isinstance(values, dict):
            _append(group.require_group(name), values)
        else:
            _extend(group, name, values)


def _extend(group: Any, name: str, values: Any) -> None:
    if name in group and not np.can_cast(values.dtype, group[name].dtype):  # the environment changed its dtype
        values = np.concatenate([group.pop(name)[()], values])
    if name not in group:
        item, rows = values.shape[1:], min(len(values), _CHUNK_BYTES // max(1, values[:1].nbytes) + 1)
        dtype = libraries().h5py.string_dtype() if values.dtype == object else values.dtype
        group.create_dataset(name, (0, *item), dtype, maxshape=(None, *item), chunks=(rows, *item), compression="gzip")
    dataset = group[name]
    dataset.resize(len(dataset) + len(values), axis=0)
    dataset[-len(values) :] = values


def _is_name(key: object) -> bool:
    return isinstance(key, str) and key not in ("", ".") and "/" not in key
