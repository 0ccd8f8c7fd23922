"""An episode as a video: one frame for each raw frame, at the game's own rate."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from observerbench.inspection.episode import Episode, log_of
from observerbench.pictures.drawing import chosen_steps
from observerbench.pictures.headless import render_without_display
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.options import MakeEnv
from observerbench.replay.replayers.choice import replayer_of
from observerbench.replay.simulators.base import Frame
from observerbench.schemas.errors import InputError
from observerbench.storage.disk import replacing

MAX_SCALE = 16
_LARGEST_SIDE = 8192
_OVERLAY_WIDTH = 480  # enough for legible captions, and for outlines thinner than a game's pixel


@dataclass(frozen=True, slots=True)
class Video:
    """A video to write. Without a `scale` it has the pictures' own size, unless an overlay needs more room."""

    path: Path
    scale: int | None = None
    overlay: bool = False
    lossless: bool = False

    def __post_init__(self) -> None:
        if self.path.suffix.lower() not in (".mp4", ".gif"):
            raise InputError(f"A video's name must end in .mp4 or .gif, found {str(self.path)!r}.")
        if self.is_gif and self.lossless:
            raise InputError("A GIF cannot be lossless: it holds at most 50 frames a second. Write an .mp4.")
        if self.scale is not None and (type(self.scale) is not int or not 1 <= self.scale <= MAX_SCALE):
            raise InputError(f"The scale must be an integer from 1 to {MAX_SCALE}, found {self.scale!r}.")

    @property
    def is_gif(self) -> bool:
        return self.path.suffix.lower() == ".gif"


def save_video(
    episode: Episode,
    path: str | os.PathLike[str],
    *,
    steps: slice | None = None,
    scale: int | None = None,
    overlay: bool = False,
    lossless: bool = False,
    make_env: MakeEnv | None = None,
) -> None:
    """Write an `.mp4` or a `.gif`, as `obench replay --video` does.

    Args:
        episode: The episode to show.
        path: The file. Its suffix chooses the format.
        steps: The part to show, such as `slice(100, 200)`. By default, all.
        scale: How many times to enlarge the screen.
        overlay: Draw what was logged on each frame.
        lossless: Keep every pixel of an MP4 exact.
        make_env: Makes the wrapped environment with `render_mode="rgb_array"`, where Gymnasium's registry cannot.

    Raises:
        InputError: The suffix, the steps or the scale is not valid.
        DivergedError: The episode does not replay as it was recorded.

    Example:
        >>> episodes = record("atari", game="breakout", max_steps=10).episodes
        >>> save_video(episodes[0], "game.gif", steps=slice(2, 5))
    """
    write_video(log_of(episode), Video(Path(path), scale, overlay, lossless), steps, make_env)


def write_video(
    episode: EpisodeLog,
    video: Video,
    steps: slice | None = None,
    make_env: MakeEnv | None = None,
    progress: Callable[[int], None] = lambda steps: None,
) -> None:
    """Write a video that appears whole or not at all, so that a divergence leaves no file behind."""
    if not (chosen := chosen_steps(episode, steps)):
        raise InputError(f"Episode {episode.id} has no steps, so there is nothing to film.")
    render_without_display()
    replayer = replayer_of(episode, make_env)
    with closing(replayer.frames(chosen)) as source, replacing(video.path) as temporary:
        (first,) = next(source)
        scale = _scale_for(video, first)
        by_step = _enlarged(source, first.shape, scale, progress)
        if video.overlay:
            from observerbench.pictures.overlay import overlaid

            by_step = overlaid(episode, chosen, by_step, scale)
        _encode((frame for frames in by_step for frame in frames), temporary, video, replayer.fps)


def _scale_for(video: Video, picture: Frame) -> int:
    height, width, _ = picture.shape
    scale = video.scale or (max(1, round(_OVERLAY_WIDTH / width)) if video.overlay else 1)
    if scale * max(height, width) > _LARGEST_SIDE:
        raise InputError(
            f"A scale of {scale} makes the {width}×{height} pictures more than {_LARGEST_SIDE} pixels long."
        )
    return scale


def _enlarged(
    by_step: Iterable[list[Frame]], shape: tuple[int, ...], scale: int, progress: Callable[[int], None]
) -> Iterator[list[Frame]]:
    for frames in by_step:
        if any(frame.shape != shape for frame in frames):
            raise InputError("The episode's pictures change size, which a video cannot. Choose fewer steps.")
        yield [frame.repeat(scale, axis=1).repeat(scale, axis=0) for frame in frames] if scale > 1 else frames
        progress(1)


def _encode(frames: Iterable[Frame], path: Path, video: Video, fps: float) -> None:
    if video.is_gif:
        from observerbench.pictures.gif import write_gif

        write_gif(frames, path, fps)
    else:
        from observerbench.pictures.mp4 import write_mp4

        write_mp4(frames, path, fps, lossless=video.lossless)
