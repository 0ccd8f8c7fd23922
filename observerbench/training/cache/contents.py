"""What a table holds for each slot: a transition, or the extras that were logged for it.

A part has a slot for each step, and one more. That has its last observation, and otherwise repeats the slot before.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import Spaces, describe_space
from observerbench.replay.arrays.assembly import assemble, observation_kind
from observerbench.replay.arrays.atari import GamePart, agent_stack, game_parts
from observerbench.replay.arrays.contents import ATARI_SPACES
from observerbench.replay.arrays.one_agent import OneAgent
from observerbench.replay.arrays.spaces import as_arrays, representatives, shared_spaces, stacking_spaces
from observerbench.replay.arrays.stored_steps import stored_positions, stored_transitions
from observerbench.replay.arrays.transitions import Transitions, opening_steps
from observerbench.replay.arrays.unwrapped import kept_transitions
from observerbench.replay.arrays.views import ENV, VIEWS
from observerbench.replay.episodes.extras import NUMBER_TYPES, ExtraForm, ExtrasReader, extra_forms
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.stacks import FrameStack
from observerbench.replay.options import MakeEnv
from observerbench.schemas.errors import InputError, suggestion
from observerbench.schemas.trees import Tree, leaves
from observerbench.schemas.values import encode
from observerbench.storage.scan import Integers
from observerbench.training.cache.layout import OBJECTS, Leaf, item_types, widened

_CHUNK_BYTES = 8 * 2**20


class Slots(NamedTuple):
    """Consecutive slots, as arrays that fit the layout.

    For each part that ends among them, `places` has the place of its episode and `lengths` has its steps.
    """

    arrays: Tree
    steps: int
    places: Integers
    lengths: Integers


class Contents(Protocol):
    @property
    def layout(self) -> Tree: ...

    @property
    def stack(self) -> FrameStack | None: ...

    @property
    def name(self) -> str:
        """The table's name, which covers all that its bytes depend on, apart from the episodes."""

    def slots(self, episodes: EpisodeIndex, make_env: MakeEnv | None) -> Iterator[Slots]:
        """Yield the slots of episodes whose steps are in one table, in order."""


class TooNarrowError(Exception):
    """A value did not fit the cache's contents. The argument is contents that have room for it."""


@dataclass(frozen=True, slots=True)
class StepContents:
    """Transitions. Only the newest frame of an observation that is a `stack` is held. `screen` is a whole one."""

    kind: str
    layout: Tree
    spaces: Spaces
    screen: Leaf | None
    stack: FrameStack | None

    @property
    def name(self) -> str:
        spaces = encode([describe_space(space, "") for space in self.spaces])
        return "steps-" + xxh3_128_hexdigest(repr((self.kind, self.layout, self.screen, self.stack)).encode() + spaces)

    def slots(self, episodes: EpisodeIndex, make_env: MakeEnv | None) -> Iterator[Slots]:
        for episode in representatives([episodes]):
            self._check(episode)
        for chunk in assemble(episodes, self.kind, self._observe, _CHUNK_BYTES, make_env):
            arrays = _fitting(self, _step_arrays(self.spaces, chunk))
            yield Slots(arrays, len(chunk), chunk.places[chunk.is_last], chunk.ages[chunk.is_last] + 1)

    def _observe(self, part: GamePart) -> Iterator[Any]:
        return part.observations() if self.stack is None else map(self.stack.newest, part.observations())

    def _check(self, episode: EpisodeLog) -> None:
        """Raise unless the table suits this episode and those that it stands for."""
        screen, spaces = None, stacking_spaces(episode, self.kind)
        if spaces is ATARI_SPACES:
            if not any(parts := game_parts(episode, self.kind if self.screen else "ram")):
                return
            screen = _screen_of(parts[0])
        if spaces != self.spaces or screen != self.screen:
            raise InputError(
                f"Episode {episode.id} ({episode.start.game}) and the first one have different observation or action "
                "spaces. Choose episodes of one kind."
            )
        if self.kind == "objects":
            observation_kind(episode, self.kind)
        if self.stack not in (None, agent_stack(episode, self.kind)):
            raise TooNarrowError(replace(self, layout=self.layout | {"observations": self.screen}, stack=None))


@dataclass(frozen=True, slots=True)
class ExtraContents:
    """The extras of the transitions that have this `kind` of observation."""

    kind: str
    layout: Tree
    stack: None = None

    @property
    def name(self) -> str:
        has_own_steps = self.kind in VIEWS or isinstance(self.kind, OneAgent)
        return "extras-" + xxh3_128_hexdigest(repr((self.kind if has_own_steps else None, self.layout)).encode())

    def slots(self, episodes: EpisodeIndex, make_env: MakeEnv | None) -> Iterator[Slots]:
        reader = ExtrasReader(episodes)
        at_once = max(1, _CHUNK_BYTES // slot_bytes(self))
        for positions in _step_positions(episodes, self.kind):
            for first in range(0, positions.shape[1], at_once):
                places, steps, ages, last, opens = positions[:, first : first + at_once]
                found, rows = reader.arrays(places, steps, opens > 0), _rows_of_slots(last > 0)
                arrays = {
                    name: found[name][rows] if name in found else _absent(leaf, len(rows))
                    for name, leaf in self.layout.items()
                }
                yield Slots(_fitting(self, arrays), len(steps), places[last > 0], ages[last > 0] + 1)


def step_contents(indexes: Sequence[EpisodeIndex], kind: str, make_env: MakeEnv | None) -> StepContents:
    """Return contents in the form of the first transition. Nothing is replayed to learn that of a game."""
    for episode in (episode for index in indexes for episode in index if len(episode)):
        if (spaces := stacking_spaces(episode, kind)) is not ATARI_SPACES:
            if (first := _first_transitions(episode, kind, make_env)) is None:
                continue
            shared_spaces([episode, *representatives(indexes)], kind)
            return StepContents(kind, item_types(_step_arrays(spaces, first)), spaces, screen=None, stack=None)
        for part in game_parts(episode, kind):
            screen, stack = _screen_of(part), agent_stack(episode, kind)
            blank = np.zeros(screen.shape, screen.dtype)
            frame = blank if stack is None else stack.newest(blank)
            layout = {"observations": Leaf(frame.dtype, frame.shape), **_GAME_OUTCOMES}
            return StepContents(kind, layout, spaces, screen, stack)
    raise InputError("These episodes have no steps, so there are no transitions.")


def extra_contents(indexes: Sequence[EpisodeIndex], names: Sequence[str] | None, kind: str) -> ExtraContents:
    """Return contents in the form that each name has where it first appears. Without `names`, they have all."""
    found: dict[str, Leaf] = {}
    for name, form in extra_forms(indexes):
        found.setdefault(name, _leaf_of(form))
        if names is not None and found.keys() >= set(names):
            break
    for name in names or ():
        if name not in found:
            hint = suggestion(name, found) if found else "They have none at all."
            raise InputError(f"None of these episodes has the extra {name!r}. {hint}")
    if not found:
        raise InputError("None of these episodes has any extras. Log some with run.log, or leave out extras=.")
    return ExtraContents(kind, {name: found[name] for name in sorted(names or found)})


def slot_bytes(contents: Contents) -> int:
    return max(1, sum(leaf.bytes for leaf in leaves(contents.layout)))


_GAME_OUTCOMES = {
    "actions": Leaf(np.dtype(np.int64)),
    "rewards": Leaf(np.dtype(np.float64)),
    "terminations": Leaf(np.dtype(bool)),
    "truncations": Leaf(np.dtype(bool)),
    "steps": Leaf(np.dtype(np.int64)),
}


def _first_transitions(episode: EpisodeLog, kind: str, make_env: MakeEnv | None) -> Transitions | None:
    alone = EpisodeIndex.of([episode])
    if kind in VIEWS or isinstance(kind, OneAgent):
        return next(assemble(alone, kind, chunk_bytes=_CHUNK_BYTES, make_env=make_env), None)
    return next(stored_transitions(alone, kind, range(1)), None)


def _screen_of(part: GamePart) -> Leaf:
    space = part.observation_space
    return Leaf(np.dtype(space.dtype), space.shape)


def _leaf_of(form: ExtraForm) -> Leaf:
    return Leaf(np.dtype(form.dtype), form.shape) if form.dtype in NUMBER_TYPES else OBJECTS


def _rows_of_slots(is_last: NDArray[np.bool_]) -> Integers:
    """Return the step that each slot holds."""
    return np.arange(len(is_last)).repeat(1 + is_last)


def _step_arrays(spaces: Spaces, chunk: Transitions) -> Tree:
    rows = _rows_of_slots(chunk.is_last)
    return {
        "observations": as_arrays(spaces.observation, chunk.frames.take(slice(len(rows)))),
        "actions": as_arrays(spaces.action, chunk.actions.take(rows)),
        "rewards": chunk.rewards[rows],
        "terminations": chunk.terminations[rows],
        "truncations": chunk.truncations[rows],
        "steps": chunk.steps[rows],
    }


def _step_positions(episodes: EpisodeIndex, kind: str) -> Iterator[Integers]:
    """Yield each transition's place, step and age, whether it is last, and whether it opens its row.

    Nothing is replayed.
    """
    if not episodes.is_atari.any():
        if kind == ENV or isinstance(kind, OneAgent):
            read = kept_transitions if kind == ENV else partial(assemble, kind=kind)
            for own in read(episodes, chunk_bytes=_CHUNK_BYTES):
                yield np.stack([own.places, own.steps, own.ages, own.is_last, own.opens_row])
        else:
            for some in stored_positions(episodes, kind):
                yield np.stack([some.places, some.steps, some.ages, some.is_last, np.ones(len(some.steps), bool)])
        return
    for place, episode in enumerate(episodes):
        for part in filter(len, game_parts(episode, kind)):
            ages, places = np.arange(len(part)), np.full(len(part), place)
            yield np.stack([places, part.steps, ages, ages == len(part) - 1, opening_steps(part.steps)])


def _fitting(contents: StepContents | ExtraContents, arrays: Tree) -> Tree:
    if (layout := widened(contents.layout, item_types(arrays))) != contents.layout:
        raise TooNarrowError(replace(contents, layout=layout))
    return arrays


def _absent(leaf: Leaf, length: int) -> Any:
    if leaf == OBJECTS:
        return np.full(length, None)
    return np.full((length, *leaf.shape), np.nan, leaf.dtype if leaf.dtype.kind == "f" else np.float64)
