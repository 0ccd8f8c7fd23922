"""The newest frame of what an Atari agent observed before each step."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import cast

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import spaces_of
from observerbench.replay.atari.agent import agent_simulator, agent_steps
from observerbench.replay.atari.stored_agent import stored_pairs
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.simulators.base import Frame
from observerbench.replay.simulators.console.stages import Image
from observerbench.schemas.environment import AgentView
from observerbench.schemas.errors import DivergedError

NOTHING = np.zeros((1, 1, 3), np.uint8)
"""The picture for a step that the agent's wrappers took, at which the agent observed nothing."""
_LEAST_SIDE = 16  # a stack of RAMs has two axes too


def has_agent_pictures(episode: EpisodeLog) -> bool:
    """Return whether wrappers made the screen into another picture, in a way that the log knows."""
    if (view := kind_of(episode).agent_view) is None:
        return False
    if view.stored:
        shape = spaces_of(kind_of(episode).environment).observation.shape or ()
        return len(shape) >= 2 and sorted(shape)[-2] >= _LEAST_SIDE
    return view.screen != "ram" and (view.screen, view.stages, view.skip) != ("rgb", (), 1)


def agent_pictures(episode: EpisodeLog, steps: range) -> Generator[Frame]:
    """Yield a picture before each of the steps, and one after the last."""
    view = cast(AgentView, kind_of(episode).agent_view)
    for observation in _stored(episode, steps) if view.stored else _replayed(episode, steps, view):
        yield NOTHING if observation is None else _newest_frame(observation, view)


def _stored(episode: EpisodeLog, steps: range) -> Iterator[Image | None]:
    """Yield the newest frames that are stored. Those for an agent's step are in its row or in its last one before."""
    by_agent = np.flatnonzero(list(episode.column("by_agent", 0, steps.start)))
    rows, last = range(by_agent[-1] if len(by_agent) else 0, min(steps.stop + 1, len(episode))), None
    for step, (first, after) in zip(rows, stored_pairs(episode, rows), strict=True):
        if step >= steps.start:
            before = first or last
            yield None if after is None or before is None else before.as_seen()
        last = after or last
    if steps.stop == len(episode):
        yield None if last is None else last.as_seen()


def _replayed(episode: EpisodeLog, steps: range, view: AgentView) -> Iterator[Image | None]:
    """Replay the observations from a little earlier, as frame stacks forget, or from the start if digests differ."""
    memory = 2 + sum(settings.get("size", 0) for _, settings in (*view.stages, *view.vector_stages))
    observations = _observations(episode, steps, begin=0, checked_from=0)
    if steps.start > 2 * memory:
        with suppress(DivergedError):
            near = _observations(episode, steps, begin=steps.start - 2 * memory, checked_from=steps.start - memory)
            observations = chain(list(islice(near, 1)), near)
    return observations


def _observations(episode: EpisodeLog, steps: range, *, begin: int, checked_from: int) -> Iterator[Image | None]:
    simulator, stop, last = agent_simulator(episode, begin), min(steps.stop + 1, len(episode)), None
    for step, first, after in agent_steps(episode, simulator, stop, checked_from=checked_from):
        before = last if first is None else first
        if step.step >= steps.start:
            yield before if step.by_agent else None
        last = after
    if steps.stop == len(episode):
        yield last


def _newest_frame(observation: Image, view: AgentView) -> Frame:
    gray = view.screen == "grayscale" or any(name.endswith("gray") for name, _ in (*view.stages, *view.vector_stages))
    image = np.asarray(observation)
    if image.dtype != np.uint8:
        image = np.nan_to_num(image.astype(np.float64))
        low, high = min(image.min(), 0), max(image.max(), 1)  # normalised frames have no fixed range
        image = np.round((image - low) / (high - low) * 255).astype(np.uint8)
    while image.ndim > 3:
        image = image[-1]
    if image.ndim == 3 and image.shape[0] < image.shape[2]:
        image = np.moveaxis(image, 0, -1)
    image = np.atleast_3d(image)
    gray = image.shape[2] % 3 != 0 if view.stored else gray
    return np.repeat(image[..., -1:], 3, axis=2) if gray else np.ascontiguousarray(image[..., -3:])
