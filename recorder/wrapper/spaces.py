"""Gymnasium's standard spaces as plain data, and back."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from observerbench.schemas.errors import DamagedError, InputError

Space = spaces.Space[Any]


class Spaces(NamedTuple):
    observation: Space
    action: Space


def describe_space(space: spaces.Space[Any], name: str) -> dict[str, Any]:
    """The class's name and its constructor's arguments. `name` is for the message that refuses it."""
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
    raise InputError(
        f"Cannot store {name}: {type(space).__qualname__} is not one of Gymnasium's standard spaces. "
        "Wrap the environment so that it has one."
    )


def build_space(description: dict[str, Any]) -> spaces.Space[Any]:
    arguments = dict(description)
    kind = arguments.pop("type")
    if kind not in _STANDARD:
        raise DamagedError(f"The recording names an unknown space, {kind!r}.")
    if "dtype" in arguments:
        arguments["dtype"] = np.dtype(arguments["dtype"]).type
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
