"""An episode's transitions in short stretches, in a random order wherever that costs no replay."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from observerbench.recorder.atari.emulator import HIDDEN_STATE
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.values import stored_observations
from observerbench.replay.arrays.parts import Part, parts_of
from observerbench.replay.arrays.reading import AGENT, Outcome
from observerbench.replay.arrays.stacking import in_lists
from observerbench.replay.atari.screens import PIXELS, screens, split_inputs
from observerbench.replay.atari.seek import RecordedInputs, read_inputs
from observerbench.schemas.errors import DamagedError, DivergedError
from observerbench.training.held import shared_frames, unshared
from observerbench.training.patches import patched_screens

_STRETCH_STEPS = 64
_LONGEST_STRETCH = 1024  # as it is held whole


class Transition(NamedTuple):
    """`frames` are the stacked observations, oldest first, and then the next one. Neighbours share them.

    RGB screens are `Patched`, and an agent's own stacks are `Framed`.
    """

    episode_id: str
    step: int
    frames: tuple[Any, ...]
    outcome: Outcome


def divisible(episode: EpisodeLog, kind: str) -> bool:
    """Whether any of its stretches can be had without replaying the others."""
    if (atari := episode.atari) is None or kind not in (*PIXELS, AGENT):
        return True
    return kind != AGENT and not atari.origin.in_order and episode.start.game not in HIDDEN_STATE


def stretches_of(
    episode: EpisodeLog, kind: str, depth: int, share: slice, random: np.random.Generator
) -> Iterator[list[Transition]]:
    """The `share` of its stretches, with `depth` observations in each stack. One that is not divisible gives all."""
    for part in parts_of(episode, kind):
        if not divisible(episode, kind):
            yield from _in_order(part, depth)
        elif episode.atari is None:
            yield from _from_values(part, depth, share, random)
        elif kind in PIXELS:
            yield from _from_checkpoints(part, depth, share, random)
        else:
            held = list(_in_order(part, depth))[share]
            yield from (held[index] for index in random.permutation(len(held)))


def _in_order(part: Part, depth: int) -> Iterator[list[Transition]]:
    seen = _screens(read_inputs(part.episode), part.kind) if part.kind in PIXELS else part.observations()
    seen = seen if part.stack is None else shared_frames(seen, part.stack)
    return in_lists(_transitions(part, 0, seen, part.outcomes(), depth), _STRETCH_STEPS)


def _from_values(part: Part, depth: int, share: slice, random: np.random.Generator) -> Iterator[list[Transition]]:
    firsts, outcomes = range(0, len(part), _STRETCH_STEPS)[share], list(part.outcomes())
    for first in random.permutation(firsts).tolist():
        stop = min(first + _STRETCH_STEPS, len(part))
        seen = map(unshared, stored_observations(part.episode, max(0, first + 1 - depth), stop))
        yield list(_transitions(part, first, seen, outcomes[first:stop], depth))


def _from_checkpoints(part: Part, depth: int, share: slice, random: np.random.Generator) -> Iterator[list[Transition]]:
    """A checkpoint is only a cache. If one fails its digests, what is left comes from one replay of the inputs."""
    stretches = split_inputs(part.episode, _STRETCH_STEPS, depth, any_game=True)[share]
    left, outcomes = [stretches[index] for index in random.permutation(len(stretches))], list(part.outcomes())

    def steps_of(inputs: RecordedInputs) -> range:  # the steps before them fill the stack
        return range(0 if inputs.checkpoint is None else inputs.begin + depth, inputs.stop)

    with suppress(DivergedError, DamagedError):
        while left and len(steps := steps_of(left[-1])) <= _LONGEST_STRETCH:
            seen = _screens(left[-1], part.kind)
            yield list(_transitions(part, steps.start, seen, outcomes[steps.start : steps.stop], depth))
            left.pop()
    wanted = {step for inputs in left for step in steps_of(inputs)}
    for stretch in _in_order(part, depth) if wanted else ():
        yield [transition for transition in stretch if transition.step in wanted]


def _screens(inputs: RecordedInputs, kind: str) -> Iterator[Any]:
    return patched_screens(inputs) if kind == "rgb" else screens(inputs, kind)


def _transitions(
    part: Part, first: int, observations: Iterator[Any], outcomes: Iterable[Outcome], depth: int
) -> Iterator[Transition]:
    """`observations` begin with the stack of step `first`. Before an episode's start, its first one fills that."""
    stack = list(islice(observations, min(depth, first + 1)))
    frames = deque(stack[:1] * (depth - len(stack)) + stack, maxlen=depth + 1)
    for place, (observation, outcome) in enumerate(zip(observations, outcomes, strict=True), first):
        frames.append(observation)
        yield Transition(part.episode.id, part.steps[place], tuple(frames), outcome)
