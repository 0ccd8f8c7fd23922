"""An episode's transitions in short stretches, in a random order wherever that costs no replay."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.reading import Outcome, observations_of, outcomes_of
from observerbench.replay.arrays.stacking import in_lists
from observerbench.replay.screens.regenerate import screens, split_script
from observerbench.replay.seek import Script, read_script, splittable
from observerbench.replay.simulators.console.simulator import PIXELS
from observerbench.replay.simulators.environment.simulator import VALUES
from observerbench.training.patches import patched_screens

_STRETCH_STEPS = 64


class Transition(NamedTuple):
    """`frames` are the stacked observations, oldest first, and then the next one. Neighbours share them.

    RGB screens are `Patched`.
    """

    episode_id: str
    step: int
    frames: tuple[Any, ...]
    outcome: Outcome


def divisible(episode: EpisodeLog, kind: str) -> bool:
    """Whether a share of its stretches can be had without replaying the others."""
    return kind not in PIXELS or splittable(episode)


def stretches_of(
    episode: EpisodeLog, kind: str, depth: int, share: slice, random: np.random.Generator
) -> Iterator[list[Transition]]:
    """The `share` of its stretches, with `depth` observations in each stack."""
    if kind in PIXELS and splittable(episode):
        yield from _from_checkpoints(episode, kind, depth, share, random)
        return
    seen = _screens(read_script(episode), kind) if kind in PIXELS else observations_of(episode, kind)
    transitions = _transitions(episode.id, 0, seen, outcomes_of(episode), depth)
    stretches = islice(in_lists(transitions, _STRETCH_STEPS), share.start, None, share.step)
    if kind == VALUES or kind in PIXELS:  # of any size, so never held whole
        yield from stretches
    else:
        held = list(stretches)
        yield from (held[index] for index in random.permutation(len(held)))


def _from_checkpoints(
    episode: EpisodeLog, kind: str, depth: int, share: slice, random: np.random.Generator
) -> Iterator[list[Transition]]:
    scripts, outcomes = split_script(episode, _STRETCH_STEPS, depth)[share], list(outcomes_of(episode))
    for index in random.permutation(len(scripts)):
        script = scripts[index]
        first = 0 if script.checkpoint is None else script.begin + depth  # the steps before fill the stack
        yield list(_transitions(episode.id, first, _screens(script, kind), outcomes[first : script.stop], depth))


def _screens(script: Script, kind: str) -> Iterator[Any]:
    return patched_screens(script) if kind == "rgb" else screens(script, kind)


def _transitions(
    episode_id: str, first: int, observations: Iterator[Any], outcomes: Iterable[Outcome], depth: int
) -> Iterator[Transition]:
    """At an episode's start, its first observation fills the stack."""
    frames = deque(islice(observations, depth) if first else [next(observations)] * depth, maxlen=depth + 1)
    for step, (observation, outcome) in enumerate(zip(observations, outcomes, strict=True), first):
        frames.append(observation)
        yield Transition(episode_id, step, tuple(frames), outcome)
