"""The newest frame of what an Atari agent observed before each step."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import cast

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.agent import agent_simulator, agent_steps
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.simulators.base import Frame
from observerbench.replay.simulators.console.stages import Image
from observerbench.schemas.environment import AgentView
from observerbench.schemas.errors import DivergedError

NOTHING = np.zeros((1, 1, 3), np.uint8)
"""The picture for a step that the agent's wrappers took, at which the agent observed nothing."""


def has_agent_pictures(episode: EpisodeLog) -> bool:
    """Return whether wrappers made the screen into another picture, in a way that the log knows."""
    view = kind_of(episode).agent_view
    return view is not None and view.screen != "ram" and (view.screen, view.stages, view.skip) != ("rgb", (), 1)


def agent_pictures(episode: EpisodeLog, steps: range) -> Generator[Frame]:
    """Yield a picture before each of the steps, and one after the last.

    Frame stacks forget, so it is enough to start a little earlier. The digests tell whether it was.
    """
    view = cast(AgentView, kind_of(episode).agent_view)
    memory = 2 + sum(settings.get("size", 0) for _, settings in (*view.stages, *view.vector_stages))
    observations = _observations(episode, steps, begin=0, checked_from=0)
    if steps.start > 2 * memory:
        with suppress(DivergedError):
            near = _observations(episode, steps, begin=steps.start - 2 * memory, checked_from=steps.start - memory)
            observations = chain(list(islice(near, 1)), near)
    for observation in observations:
        yield NOTHING if observation is None else _newest_frame(observation, view)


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
    image = observation if observation.dtype == np.uint8 else np.round(observation * 255).astype(np.uint8)
    while image.ndim > 3:
        image = image[-1]
    if image.ndim == 3 and image.shape[0] < image.shape[2]:
        image = np.moveaxis(image, 0, -1)
    image = np.atleast_3d(image)
    return np.repeat(image[..., -1:], 3, axis=2) if gray else np.ascontiguousarray(image[..., -3:])
