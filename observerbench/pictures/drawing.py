"""The picture before each step, and why there is none."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

from observerbench.pictures.headless import render_without_display
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.options import MakeEnv, RebuildError
from observerbench.replay.replayers.choice import replayer_of
from observerbench.replay.replayers.values import RenderError
from observerbench.replay.simulators.base import Frame
from observerbench.replay.steps import step_range
from observerbench.replay.verdict import DivergedAtError
from observerbench.schemas.errors import DivergedError, InputError, ObenchError, StorageError

_FOR_MAKE_ENV = 'For pictures, the function must make it with render_mode="rgb_array".'
_FOR_OPENGL = "Without a display, install OSMesa, which on Debian is libosmesa6."


def chosen_steps(episode: EpisodeLog, steps: slice | None) -> range:
    if steps is not None and (not isinstance(steps, slice) or steps.step not in (None, 1)):
        raise InputError(f"steps must be a slice without a stride, such as slice(100, 200), found {steps!r}.")
    return step_range(episode, steps)


def screen_pictures(episode: EpisodeLog, steps: range, make_env: MakeEnv | None) -> Generator[Frame]:
    """Yield a picture before each of the steps, and one after the last."""
    render_without_display()
    frames: list[Frame] = []
    with closing(replayer_of(episode, make_env).frames(steps)) as by_step:
        for following in by_step:
            frames = following or frames  # a step past game over runs no frame
            yield frames[-1]


def until_fault(pictures: Iterable[Frame], found: dict[str, Any]) -> Iterator[Frame]:
    """Yield the pictures for as long as there is an exact one, and put in `found` what a page says where they stop."""
    try:
        yield from pictures
    except StorageError:
        raise
    except ObenchError as error:
        found.update(_about_fault(error))


def _about_fault(error: ObenchError) -> dict[str, Any]:
    sentences = [str(error)]
    if isinstance(error, RebuildError):
        sentences.append(_FOR_MAKE_ENV)
    if isinstance(error, RenderError) and error.uses_opengl:
        sentences.append(_FOR_OPENGL)
    step = error.step if isinstance(error, DivergedAtError) else 0
    return {"fault": " ".join(sentences), "diverged_at": step if isinstance(error, DivergedError) else None}
