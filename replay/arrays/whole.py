"""A whole episode as arrays."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.arrays.parts import Part, parts_of
from observerbench.replay.arrays.reading import AGENT, observation_kind
from observerbench.replay.arrays.stacking import stacked, stacked_outcomes
from observerbench.schemas.errors import InputError


def episode_arrays(episode: EpisodeLog, observations: str | None) -> dict[str, Any]:
    kind, spaces = observation_kind(episode, observations), contents_of(episode).spaces()
    if not (parts := parts_of(episode, kind)):
        raise InputError(f"Episode {episode.id} stopped before its agent took a step, so it has no 'agent' arrays.")
    finals: list[Any] = []
    stream, lengths = _chosen_on(parts, finals), [len(part) for part in parts]
    if episode.atari is None:
        seen = stacked(spaces.observation, list(stream))
    else:  # filled in place, as a list of the screens would double the memory
        first = next(stream)
        seen = np.fromiter(chain([first], stream), np.dtype((first.dtype, first.shape)), sum(lengths) + 1)
    outcomes = [outcome for part in parts for outcome in part.outcomes()]
    arrays = {"observations": seen, **stacked_outcomes(spaces.action, outcomes)}
    if kind == AGENT:
        arrays["steps"] = np.concatenate([part.steps for part in parts])
        arrays["episode_lengths"] = np.array(lengths)
        arrays["final_observations"] = stacked(spaces.observation, finals)
    return arrays


def _chosen_on(parts: list[Part], finals: list[Any]) -> Iterator[Any]:
    """The observation before each step, and the last of all. Each part's own last one is added to `finals`."""
    for part in parts:
        observations = part.observations()
        yield from islice(observations, len(part))
        finals.extend(observations)
    yield finals[-1]
