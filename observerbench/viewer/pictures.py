"""The picture before each step, and why there is none."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.options import MakeEnv
from observerbench.replay.simulators.base import Frame
from observerbench.replay.simulators.choice import simulator_of
from observerbench.replay.verify import step_range
from observerbench.schemas.errors import DivergedError, InputError, ObenchError, StorageError
from observerbench.viewer.headless import render_without_display

_ADVICE = {
    "make_env=": 'For pictures, the function must make it with render_mode="rgb_array".',
    "OpenGL": "Without a display, install OSMesa, which on Debian is libosmesa6.",
}


def chosen_steps(episode: EpisodeLog, steps: slice | None) -> range:
    if steps is not None and (not isinstance(steps, slice) or steps.step not in (None, 1)):
        raise InputError(f"steps must be a slice without a stride, such as slice(100, 200), found {steps!r}.")
    return step_range(episode, steps)


def screen_pictures(episode: EpisodeLog, steps: range, make_env: MakeEnv | None) -> Generator[Frame]:
    """One before each of the steps, and one after the last."""
    render_without_display()
    frames: list[Frame] = []
    with closing(simulator_of(episode, make_env).frames(steps)) as by_step:
        for following in by_step:
            frames = following or frames  # a step past game over runs no frame
            yield frames[-1]


def until_fault(pictures: Iterable[Frame], found: dict[str, Any]) -> Iterator[Frame]:
    """For as long as there is an exact one. What a page says where they stop is put in `found`."""
    try:
        yield from pictures
    except StorageError:
        raise
    except ObenchError as error:
        found.update(_about_fault(error))


def _about_fault(error: ObenchError) -> dict[str, Any]:
    text = str(error)
    found = re.search(r" at step (\d+)", text)
    return {
        "fault": " ".join([text, *(advice for sign, advice in _ADVICE.items() if sign in text)]),
        "diverged_at": (int(found[1]) if found else 0) if isinstance(error, DivergedError) else None,
    }
