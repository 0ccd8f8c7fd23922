"""Gathering transitions from the cache, with their stacks, returns and windows."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.replay.episodes.stacks import FrameStack, StackOffsets
from observerbench.schemas.errors import InputError
from observerbench.schemas.trees import Tree, map_leaves
from observerbench.training.arguments import check_count
from observerbench.training.cache.columns import Array, Take
from observerbench.training.cache.opening import Cached

SlotNumbers = NDArray[np.intp]

_MOST = {"frame_stack": 1024, "n_step": 2**20, "window": 2**20}
_GAMMA = 0.99
_BLOCK_BITS = 8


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
    """Makes observations from single frames: the agent's `own` stack of them, within the stack that was asked for."""

    def __init__(self, own: FrameStack | None, frame_stack: int | None, *, zeros: bool) -> None:
        self.own = own
        asked = None if frame_stack is None else FrameStack(int(frame_stack), zeros=zeros)
        stacks = [stack for stack in (asked, own) if stack is not None]
        self._offsets = StackOffsets(stacks)
        self.reach = self._offsets.reach
        self.is_plain = not stacks

    def take(self, frames_at: Take, slots: SlotNumbers, ages: SlotNumbers) -> Tree:
        """Return the observations whose newest frames are in `slots`, and that follow `ages` steps of their episode."""
        places = self._offsets.places(slots, ages)
        frames = frames_at(places)
        if (blank := self._offsets.blank(ages)) is not None:
            _blank(frames, blank)
        return frames if self.own is None else self.own.joined(frames, places.ndim - 1)


class _Owners:
    """Finds the part that owns each transition, in a byte for each: how many parts have begun within its block."""

    def __init__(self, firsts: SlotNumbers, count: int) -> None:
        size = 2**_BLOCK_BITS
        self._of_blocks = firsts.searchsorted(np.arange(0, count, size), "right") - 1
        begun = np.zeros((len(self._of_blocks), size), np.uint8)
        begun.put(firsts, 1)
        begun[:, 0] = 0
        self._within = begun.cumsum(axis=1, dtype=np.uint8, out=begun).ravel()[:count]

    def of(self, indices: SlotNumbers) -> tuple[SlotNumbers, SlotNumbers]:
        """Return the indices as counted from the start, and their owners. One out of range raises `IndexError`."""
        within = self._within.take(indices)
        indices = indices % len(self._within)
        return indices, self._of_blocks.take(indices >> _BLOCK_BITS) + within


class Sampler:
    """Gathers batches. It keeps a byte for each step, and a few numbers for each part."""

    def __init__(self, steps: Cached, extras: Cached | None, ids: Array, sampling: Sampling) -> None:
        self._made_from = steps, extras, ids, sampling
        firsts, self._count = steps.steps.cumsum() - steps.steps, int(steps.steps.sum())
        self._owners, self._to_slots = _Owners(firsts, self._count), steps.begins - firsts
        self._ids, self._begins, self._lasts = ids, steps.begins, steps.begins + steps.steps - 1
        self._take = {name: _taker(columns) for name, columns in steps.columns().items()}
        self._stacks = Stacks(steps.contents.stack, sampling.frame_stack, zeros=sampling.padding == "zero")
        self._extras = None if extras is None else (_taker(extras.columns()), extras.begins - steps.begins)
        self._window = None if sampling.window is None else np.arange(sampling.window)
        self._powers = None
        if (sampling.n_step, sampling.gamma) != (None, None):
            gamma = _GAMMA if sampling.gamma is None else float(sampling.gamma)
            self._powers = gamma ** np.arange(min(sampling.n_step or 1, steps.steps.max()) + 1)
        self._before_and_after = np.arange(2).reshape((2, 1) if sampling.window is None else (2, 1, 1))

    def __reduce__(self) -> tuple[object, ...]:
        return Sampler, self._made_from

    def __len__(self) -> int:
        return self._count

    def batch(self, indices: SlotNumbers) -> dict[str, Any]:
        indices, owners = self._owners.of(indices)
        slots = indices + self._to_slots.take(owners)
        if self._window is None:
            batch = self._transitions(slots, owners)
        else:
            wanted, lasts = slots[:, None] + self._window, self._lasts.take(owners)[:, None]
            batch = self._transitions(np.minimum(wanted, lasts), owners[:, None])
            _blank(batch, wanted > lasts)
            batch["mask"] = wanted <= lasts
        batch["episode_ids"] = self._ids.take(owners).tolist()
        return batch

    def _transitions(self, slots: SlotNumbers, owners: SlotNumbers) -> dict[str, Any]:
        take = self._take
        if self._powers is None:
            lasts, rewards, both = slots, take["rewards"](slots), slots + self._before_and_after
        else:
            lasts, rewards = self._returns(slots, owners, self._powers[:-1])
            both = np.stack([slots, lasts + 1])
        if self._stacks.is_plain:  # either way both come as one block, which malloc reuses
            seen = take["observations"](both)
        else:
            seen = self._stacks.take(take["observations"], both, both - self._begins.take(owners))
        plain = type(seen) is np.ndarray
        batch = {
            "observations": seen[0] if plain else map_leaves(itemgetter(0), seen),
            "next_observations": seen[1] if plain else map_leaves(itemgetter(1), seen),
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

    def _returns(self, slots: SlotNumbers, owners: SlotNumbers, powers: Array) -> tuple[SlotNumbers, Array]:
        """Return the last slot that each return covers, and the returns."""
        wanted, lasts = slots[..., None] + np.arange(len(powers)), self._lasts.take(owners)[..., None]
        covered = np.minimum(wanted, lasts)
        return covered[..., -1], (np.where(wanted > lasts, 0.0, self._take["rewards"](covered)) * powers).sum(axis=-1)


def _taker(columns: Tree) -> Take:
    return columns if callable(columns) else lambda slots: map_leaves(lambda take: take(slots), columns)


def _blank(arrays: Tree, where: NDArray[np.bool_]) -> None:
    map_leaves(partial(_blank_array, where), arrays)


def _blank_array(where: NDArray[np.bool_], array: Array) -> None:
    array[where] = None if array.dtype == object else 0
