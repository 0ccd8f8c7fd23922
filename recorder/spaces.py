"""Gymnasium's standard spaces as plain data, and back."""

import struct
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from gymnasium import spaces
from xxhash import xxh3_64_intdigest

from observerbench.recorder.steps import PerCopy, Values
from observerbench.schemas.environment import Environment
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.values import encode, storable

Space = spaces.Space[Any]


ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Spaces(NamedTuple):
    observation: Space
    action: Space


class CustomSpace(spaces.Space[Any]):
    """Stands for a space that is not one of Gymnasium's own. Its values are stored as they come."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomSpace) and other.name == self.name

    def __repr__(self) -> str:
        return self.name


def describe_space(space: spaces.Space[Any], name: str) -> dict[str, Any]:
    """Describe a space by its class's name and its constructor's arguments."""
    match space:
        case spaces.Box():
            return {"type": "Box", "low": space.low, "high": space.high, "dtype": np.dtype(space.dtype).str}
        case spaces.Discrete():
            return {
                "type": "Discrete",
                "n": space.n,
                "start": space.start,
                "dtype": np.dtype(space.dtype).str,
            }
        case spaces.MultiDiscrete():
            dtype = np.dtype(space.dtype).str
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start, "dtype": dtype}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case spaces.Text():
            lengths = {"min_length": space.min_length, "max_length": space.max_length}
            return {"type": "Text", **lengths, "charset": space.characters}
        case spaces.Dict():
            named = [(key, describe_space(item, f"{name}[{key!r}]")) for key, item in space.spaces.items()]
            return {"type": "Dict", "spaces": named}
        case spaces.Tuple() | spaces.OneOf():
            items = [describe_space(item, f"{name}[{index}]") for index, item in enumerate(space.spaces)]
            return {"type": "Tuple" if isinstance(space, spaces.Tuple) else "OneOf", "spaces": items}
        case spaces.Sequence():
            return {
                "type": "Sequence",
                "space": describe_space(space.feature_space, name),
                "stack": space.stack,
            }
        case spaces.Graph():
            edges = None if space.edge_space is None else describe_space(space.edge_space, name)
            return {
                "type": "Graph",
                "node_space": describe_space(space.node_space, name),
                "edge_space": edges,
            }
    return {
        "type": "Custom",
        "name": getattr(space, "name", None) if isinstance(space, CustomSpace) else type(space).__qualname__,
    }


def build_space(description: dict[str, Any]) -> spaces.Space[Any]:
    """Make a space from what `describe_space` returned."""
    arguments = dict(description)
    kind = arguments.pop("type")
    if kind == "Custom":
        return CustomSpace(arguments["name"])
    if kind not in _STANDARD:
        raise DamagedError(f"The recording names an unknown space, {kind!r}.")
    if "dtype" in arguments:
        arguments["dtype"] = np.dtype(arguments["dtype"]).type
    if kind == "Discrete" and arguments.get("dtype") is np.int64:
        del arguments["dtype"]  # Gymnasium 1.2.0 has no such argument
    if kind == "Dict":
        arguments["spaces"] = [(key, build_space(item)) for key, item in arguments["spaces"]]
    elif "spaces" in arguments:
        arguments["spaces"] = [build_space(item) for item in arguments["spaces"]]
    for key in ("space", "node_space", "edge_space"):
        if arguments.get(key) is not None:
            arguments[key] = build_space(arguments[key])
    space: spaces.Space[Any] = getattr(spaces, kind)(**arguments)
    return space


_STANDARD = {
    "Box",
    "Discrete",
    "MultiDiscrete",
    "MultiBinary",
    "Text",
    "Dict",
    "Tuple",
    "OneOf",
    "Sequence",
    "Graph",
}


def item_of(space: Space, batch: Any, index: int) -> Any:
    """Return one copy's value in a vector environment's batch."""
    if isinstance(space, spaces.Dict) and isinstance(batch, Mapping):
        return {key: item_of(space.spaces.get(key, space), part, index) for key, part in batch.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(item_of(item, part, index) for item, part in zip(space.spaces, batch, strict=True))
    return batch[index]


def widest_box(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Space:
    """Return the space of arrays of this form, with no bounds but those of their type."""
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, shape, dtype.type)
    if dtype.kind == "b":
        return spaces.Box(0, 1, shape, dtype.type)
    return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)


def batch_values(space: Space, batch: Any, size: int) -> Values:
    """Return a vector environment's batch as NumPy arrays or, where its space has no such form, copy by copy."""
    if _is_of_arrays(space):
        return _numpy_batch(space, batch)
    return PerCopy(item_of(space, batch, row) for row in range(size))


def _is_of_arrays(space: Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(_is_of_arrays, space.values() if isinstance(space, spaces.Dict) else space.spaces))
    return isinstance(space, ARRAY_SPACES)


def _numpy_batch(space: Space | None, batch: Any) -> Any:
    if isinstance(batch, Mapping):
        known = space.spaces if isinstance(space, spaces.Dict) else {}
        return {key: _numpy_batch(known.get(key), part) for key, part in batch.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_numpy_batch, space.spaces, batch))
    return np.asarray([as_numpy(item) for item in batch] if isinstance(batch, list | tuple) else as_numpy(batch))


def space_bytes(space: Space, value: Any) -> bytes:
    """Return the value's bytes as a vector environment would hold it, in its space's types."""
    if isinstance(space, spaces.Dict):
        return b"".join(space_bytes(item, value[key]) for key, item in space.items())
    if isinstance(space, spaces.Tuple):
        return b"".join(map(space_bytes, space.spaces, value))
    if isinstance(space, ARRAY_SPACES):
        return np.asarray(value, space.dtype).tobytes()
    return encode(storable(value, lambda name, kind: None))


def env_digest(spaces_: tuple[Space, Space], own: Any, seen: Any, agent_reward: float = 0.0) -> int:
    """Return format 2's digest of a copy's `own` observation, the one that the agent had `seen`, and its reward."""
    data = space_bytes(spaces_[0], own) + space_bytes(spaces_[1], seen) + struct.pack("<d", agent_reward)
    return xxh3_64_intdigest(data) & 0xFFFFFFFF


def spaces_of(described: Environment) -> Spaces:
    """Return the spaces that the agent had."""
    return _built(described)[1]


@cached(LRUCache(64), key=id, lock=threading.Lock())  # building a space costs as much as reading a short episode
def _built(described: Environment) -> tuple[Environment, Spaces]:
    """Return the description with its spaces. An entry of the cache thus keeps it, and so its id, alive."""
    return described, Spaces(build_space(described.observation_space), build_space(described.action_space))
