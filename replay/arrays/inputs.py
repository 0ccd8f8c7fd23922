"""What the actor of an Atari episode was given, as far as its log knows."""

import json
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from observerbench.recorder.atari.console import Console
from observerbench.recorder.runs.copies import description_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.wrapper.spaces import spaces_of
from observerbench.replay.atari import objects
from observerbench.replay.atari.screens import PIXELS
from observerbench.replay.gray import SIDE
from observerbench.replay.simulators.console.stages import Stages
from observerbench.schemas.environment import AgentView
from observerbench.schemas.errors import InputError

_KIND_OF_AXES = {1: "ram", 2: "grayscale", 3: "rgb"}


class Shown(NamedTuple):
    """A kind of observation that the console gives. In a stack, the first one fills the places before it."""

    kind: str
    frame_stack: int | None = None


def shown_to_actor(episode: EpisodeLog) -> Shown:
    """For an episode that had no preprocessing wrappers."""
    assert episode.atari is not None
    if (described := description_of(episode)) is not None:
        if episode.run.task == "gymnasium":
            return Shown(_KIND_OF_AXES[len(spaces_of(described).observation.shape or ())])
        raise _unknown(episode, "it was imported")
    settings = json.loads(episode.run.settings)
    asked, depth = settings.get("observation"), settings.get("frame_stack")
    if asked in PIXELS:
        return Shown(asked, depth)
    if asked in ("ram", "vision") and episode.atari.setup.objects is not None:
        return Shown("objects", depth)
    if asked == "ram" and episode.run.task == "atari":
        return Shown("ram", depth)
    raise _unknown(episode, "its actor saw objects that have no fixed form as an array")


def shown_space(episode: EpisodeLog, shown: Shown) -> Box:
    assert episode.atari is not None
    stack = () if shown.frame_stack is None else (shown.frame_stack,)
    if shown.kind == "objects":
        return Box(-np.inf, np.inf, (*stack, *objects.SHAPE), np.float64)
    if (shape := {"ram": (128,), "gray84": (SIDE, SIDE)}.get(shown.kind)) is None:
        shape = (*Console(episode.atari.setup).emulator.ale.getScreenDims(), *(3,) * (shown.kind == "rgb"))
    return Box(0, 255, (*stack, *shape), np.uint8)


def viewed_space(space: Any, view: AgentView) -> Box:
    """What the view's vector wrappers made of a copy's observation space."""
    if not view.vector_stages:
        return space  # type: ignore[no-any-return]
    shape = Stages(view.vector_stages)(space.low, first=True).shape
    return Box(space.low.min(), space.high.max(), shape, space.dtype.type)


def _unknown(episode: EpisodeLog, reason: str) -> InputError:
    return InputError(
        f"Episode {episode.id} cannot give the observations 'agent', because {reason}. Choose rgb, gray84 or ram."
    )
