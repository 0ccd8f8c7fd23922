"""Gathering transitions from the cache, with their stacks, returns and windows."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.replay.arrays.stacks import FrameStack
from observerbench.schemas.errors import InputError
from observerbench.training.arguments import check_count
from observerbench.training.cache.columns import Array, Take
from observerbench.training.cache.layout import Tree, mapped
from observerbench.training.cache.opening import Cached, runs_from

Slots = NDArray[np.intp]

_MOST = {"frame_stack": 1024, "n_step": 2**20, "window": 2**20}
_GAMMA = 0.99


@dataclass(frozen=True, slots=True)
class Sampling:
    frame_stack: int | None
    padding: str
    n_step: int | None
    gamma: float | None
    window: int | None

    def __post_init__(self) -> None:
        for name, most in _MOST.items():
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), most=most)
        if self.padding not in ("reset", "zero"):
            raise InputError(f"padding must be 'reset' or 'zero', found {self.padding!r}.")
        if self.gamma is not None and not (isinstance(self.gamma, Real) and 0 <= float(self.gamma) <= 1):
            raise InputError(f"gamma must be a number from 0 to 1, found {self.gamma!r}.")


class Stacks:
    """The observations in some slots: the agent's own `stack` of frames, within the stack that was asked for."""

    def __init__(self, frames: Take, stack: FrameStack | None, sampling: Sampling) -> None:
        self._frames, self._stack = frames, stack
        layers = [(sampling.frame_stack, sampling.padding == "zero"), stack and (stack.size, stack.zeros)]
        sizes = [(int(size), zeros) for size, zeros in filter(None, layers) if size]
        # For each number of steps since an episode began, while it matters: the frames, and which are blank.
        ages = places = np.arange(1 + sum(size for size, _ in sizes))
        blank = np.zeros(len(ages), bool)
        for size, zeros in sizes:
            places = places[..., None] + np.arange(1 - size, 1)
            blank, places = blank[..., None] | (zeros & (places < 0)), places.clip(0)
        self._spread = (..., *[None] * len(sizes))
        self._offsets = places - ages[self._spread] if sizes else None
        self._blank = blank if blank.any() else None

    def take(self, slots: Slots, begins: Slots, owners: Array) -> Tree:
        if self._offsets is None:
            return self._frames(slots)
        ages = slots - begins.take(owners)
        places = self._offsets.take(ages, 0, mode="clip")
        places += slots[self._spread]
        frames = self._frames(places)
        if self._blank is not None:
            _blank(frames, self._blank.take(ages, 0, mode="clip"))
        return frames if self._stack is None else self._stack.joined(frames, places.ndim - 1)


class Sampler:
    """It keeps 12 bytes of its own for each step: its slot, and the number of the part that owns it."""

    def __init__(self, steps: Cached, extras: Cached | None, ids: Array, sampling: Sampling) -> None:
        self._made_from = steps, extras, ids, sampling
        self._slots = runs_from(steps.begins, steps.steps)
        self._owners = np.repeat(np.arange(len(steps.steps), dtype=np.int32), steps.steps)
        self._ids, self._begins, self._lasts = ids, steps.begins, steps.begins + steps.steps - 1
        self._take = {name: _taker(columns) for name, columns in steps.columns().items()}
        self._stacks = Stacks(self._take["observations"], steps.contents.stack, sampling)
        self._extras = extras and (_taker(extras.columns()), extras.begins - steps.begins)
        self._window = None if sampling.window is None else np.arange(sampling.window)
        self._powers = None
        if (sampling.n_step, sampling.gamma) != (None, None):
            gamma = _GAMMA if sampling.gamma is None else float(sampling.gamma)
            self._powers = gamma ** np.arange(min(sampling.n_step or 1, steps.steps.max()) + 1)
        self._before_and_after = np.arange(2).reshape(2, 1, *[1] * (sampling.window is not None))

    def __reduce__(self) -> tuple[object, ...]:
        return Sampler, self._made_from

    def __len__(self) -> int:
        return len(self._slots)

    def batch(self, indices: NDArray[np.integer]) -> dict[str, Any]:
        slots, owners = self._slots.take(indices), self._owners.take(indices).astype(np.intp)
        if self._window is None:
            batch = self._transitions(slots, owners)
        else:
            wanted, lasts = slots[:, None] + self._window, self._lasts.take(owners)[:, None]
            batch = self._transitions(np.minimum(wanted, lasts), owners[:, None])
            _blank(batch, wanted > lasts)
            batch["mask"] = wanted <= lasts
        batch["episode_ids"] = self._ids.take(owners).tolist()
        return batch

    def _transitions(self, slots: Slots, owners: Slots) -> dict[str, Any]:
        take = self._take
        if self._powers is None:
            lasts, rewards, both = slots, take["rewards"](slots), slots + self._before_and_after
        else:
            lasts, rewards = self._returns(slots, owners, self._powers[:-1])
            both = np.stack([slots, lasts + 1])
        seen = self._stacks.take(both, self._begins, owners)  # as one block, which malloc reuses
        plain = type(seen) is np.ndarray
        batch = {
            "observations": seen[0] if plain else mapped(itemgetter(0), seen),
            "next_observations": seen[1] if plain else mapped(itemgetter(1), seen),
            "actions": take["actions"](slots),
            "rewards": rewards,
            "terminations": take["terminations"](lasts),
            "truncations": take["truncations"](lasts),
            "steps": take["steps"](slots),
        }
        if self._powers is not None:
            batch["discounts"] = self._powers.take(lasts + 1 - slots) * ~batch["terminations"]
        if self._extras is not None:
            extras, shifts = self._extras
            batch["extras"] = extras(slots + shifts.take(owners))
        return batch

    def _returns(self, slots: Slots, owners: Slots, powers: Array) -> tuple[Slots, Array]:
        """The last slot that each return covers, and the returns."""
        wanted, lasts = slots[..., None] + np.arange(len(powers)), self._lasts.take(owners)[..., None]
        covered = np.minimum(wanted, lasts)
        return covered[..., -1], (np.where(wanted > lasts, 0.0, self._take["rewards"](covered)) * powers).sum(axis=-1)


def _taker(columns: Tree) -> Take:
    return columns if callable(columns) else lambda slots: mapped(lambda take: take(slots), columns)


def _blank(arrays: Tree, where: NDArray[np.bool_]) -> None:
    mapped(partial(_blank_array, where), arrays)


def _blank_array(where: NDArray[np.bool_], array: Array) -> None:
    array[where] = None if array.dtype == object else 0
