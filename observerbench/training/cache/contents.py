"""What a table holds for each slot: a transition, or the extras that were logged for it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np
from xxhash import xxh3_128_hexdigest

from observerbench.recorder.runs.extras import stored_extras
from observerbench.recorder.wrapper.spaces import Spaces, describe_space
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.arrays.inputs import Shown, shown_space
from observerbench.replay.arrays.parts import Part
from observerbench.replay.arrays.reading import AGENT, Outcome, observation_kind
from observerbench.replay.arrays.stacking import in_lists, stacked, stacked_outcomes
from observerbench.replay.arrays.stacks import FrameStack
from observerbench.schemas.errors import InputError, suggestion
from observerbench.schemas.values import encode
from observerbench.training.cache.layout import OBJECTS, Leaf, Tree, layout_of, leaves, widened

_CHUNK_BYTES = 8 * 2**20
_CHUNK_SLOTS = 1024

Slot = tuple[Any, Outcome, int]


class Contents(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def layout(self) -> Tree: ...

    @property
    def stack(self) -> FrameStack | None: ...

    @property
    def name(self) -> str:
        """Of the table. It covers all that the bytes depend on, apart from the episodes."""

    def chunks(self, parts: Iterable[Part]) -> Iterator[Tree]:
        """Arrays that fit the layout. A part's last slot has its last observation, and else repeats the one before."""


class TooNarrowError(Exception):
    """Its argument is contents that also have room for what was just met."""


@dataclass(frozen=True, slots=True)
class Transitions:
    """Of an observation that is a `stack`, only the newest frame is held. `screen` is a whole one, for Atari."""

    kind: str
    layout: Tree
    spaces: Spaces
    screen: Leaf | None
    stack: FrameStack | None

    @property
    def name(self) -> str:
        spaces = encode([describe_space(space, "") for space in self.spaces])
        return "steps-" + xxh3_128_hexdigest(repr((self.kind, self.layout, self.screen, self.stack)).encode() + spaces)

    def chunks(self, parts: Iterable[Part]) -> Iterator[Tree]:
        length = min(_CHUNK_SLOTS, _CHUNK_BYTES // slot_bytes(self) + 1)
        for slots in in_lists(chain.from_iterable(map(self._slots, parts)), length):
            yield _fitting(self, _arrays(self.spaces, slots))

    def _slots(self, part: Part) -> Iterator[Slot]:
        episode = part.episode
        if part.number == 0 and (contents_of(episode).spaces() != self.spaces or _screen_of(part) != self.screen):
            raise InputError(
                f"Episode {episode.id} ({episode.start.game}) and the first one have different observation or action "
                "spaces. Choose episodes of one kind."
            )
        if part.kind == "objects":
            observation_kind(episode, part.kind)
        if self.stack not in (None, part.stack):
            raise TooNarrowError(replace(self, layout=self.layout | {"observations": self.screen}, stack=None))
        return _slots(part, self.stack)


@dataclass(frozen=True, slots=True)
class Extras:
    kind: str
    layout: Tree
    stack: None = None

    @property
    def name(self) -> str:
        return "extras-" + xxh3_128_hexdigest(repr((self.kind == AGENT, self.layout)).encode())

    def chunks(self, parts: Iterable[Part]) -> Iterator[Tree]:
        for part in parts:
            found, slots = stored_extras(part.episode, part.steps.tolist()), np.r_[: len(part), -1]
            arrays = {
                name: found[name][slots] if name in found else _absent(leaf, len(slots))
                for name, leaf in self.layout.items()
            }
            yield _fitting(self, arrays)


def transitions_like(part: Part) -> Transitions:
    """Nothing is replayed to learn the form of a game's observations."""
    spaces, screen = contents_of(part.episode).spaces(), _screen_of(part)
    if screen is None:
        return Transitions(part.kind, layout_of(_arrays(spaces, islice(_slots(part, None), 2))), spaces, None, None)
    blank = np.zeros(screen.shape, screen.dtype)
    slot = blank if part.stack is None else part.stack.newest(blank), Outcome(0, 0.0, False, False), 0
    return Transitions(part.kind, layout_of(_arrays(spaces, [slot])), spaces, screen, part.stack)


def extras_like(parts: Iterable[Part], names: Sequence[str] | None, kind: str) -> Extras:
    """With the form that each has where it first appears. Without `names`, it has all that the parts do."""
    found: dict[str, Leaf] = {}
    for part in parts:
        found = layout_of(stored_extras(part.episode, part.steps.tolist())) | found
        if names is not None and found.keys() >= set(names):
            break
    for name in names or ():
        if name not in found:
            hint = suggestion(name, found) if found else "They have none at all."
            raise InputError(f"None of these episodes has the extra {name!r}. {hint}")
    if not found:
        raise InputError("None of these episodes has any extras. Log some with run.log, or leave out extras=.")
    return Extras(kind, {name: found[name] for name in sorted(names or found)})


def slot_bytes(contents: Contents) -> int:
    return max(1, sum(leaf.bytes for leaf in leaves(contents.layout)))


def _screen_of(part: Part) -> Leaf | None:
    if part.episode.atari is None:
        return None
    space = part.spaces.observation if part.kind == AGENT else shown_space(part.episode, Shown(part.kind))
    return Leaf(np.dtype(space.dtype), space.shape or ())


def _slots(part: Part, stack: FrameStack | None) -> Iterator[Slot]:
    observations = part.observations() if stack is None else map(stack.newest, part.observations())
    for step, outcome in zip(part.steps.tolist(), part.outcomes(), strict=True):
        yield next(observations), outcome, step
    yield from ((last, outcome, step) for last in observations)


def _arrays(spaces: Spaces, slots: Iterable[Slot]) -> Tree:
    observations, outcomes, steps = zip(*slots, strict=True)
    return {
        "observations": stacked(spaces.observation, observations),
        **stacked_outcomes(spaces.action, outcomes),
        "steps": np.array(steps),
    }


def _fitting(contents: Transitions | Extras, arrays: Tree) -> Tree:
    if (layout := widened(contents.layout, layout_of(arrays))) != contents.layout:
        raise TooNarrowError(replace(contents, layout=layout))
    return arrays


def _absent(leaf: Leaf, length: int) -> Any:
    if leaf == OBJECTS:
        return np.full(length, None)
    return np.full((length, *leaf.shape), np.nan, leaf.dtype if leaf.dtype.kind == "f" else np.float64)
