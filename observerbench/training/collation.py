"""Letting PyTorch's `DataLoader` batch transitions that hold text or other objects."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from observerbench.schemas.trees import Tree, leaves, map_leaves


class MixedTransition(dict[str, Any]):
    """A transition in which some values are objects. `objects` has its shape, and is true at each of those.

    PyTorch judges a column by its first value. It refuses None and arrays of objects, and gives dictionaries only the
    keys that the first has.
    """

    objects: Tree


def single_transitions(batch: dict[str, Any]) -> list[dict[str, Any]]:
    """Take a batch apart into transitions that a `DataLoader` can put together again."""
    transitions = [map_leaves(itemgetter(place), batch) for place in range(len(batch["steps"]))]
    objects = map_leaves(lambda values: not isinstance(values, list) and values.dtype == object, batch)
    if not any(leaves(objects)):
        return transitions
    # This is PyTorch's documented way to collate a type of one's own. Whoever has a loader has imported it.
    if (torch_collate := sys.modules.get("torch.utils.data._utils.collate")) is not None:
        torch_collate.default_collate_fn_map[MixedTransition] = partial(_collate, torch_collate.default_collate)
    mixed = [MixedTransition(transition) for transition in transitions]
    for transition in mixed:
        transition.objects = objects
    return list(mixed)


def _collate(collate_numbers: Callable[[Any], Any], batch: Sequence[MixedTransition], **_: object) -> Tree:
    """Make a list of each column of objects, and leave the other columns to PyTorch."""

    def joined(objects: Tree, values: Sequence[Any]) -> Tree:
        if isinstance(objects, dict):
            return {key: joined(inner, [value[key] for value in values]) for key, inner in objects.items()}
        if isinstance(objects, tuple):  # which PyTorch turns into a list
            return [joined(inner, [value[place] for value in values]) for place, inner in enumerate(objects)]
        return list(values) if objects else collate_numbers(values)

    return joined(batch[0].objects, batch)
