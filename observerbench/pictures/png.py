"""One picture as a PNG file."""

from pathlib import Path

from observerbench.pictures.pillow import Image
from observerbench.recorder.log.disk import replacing
from observerbench.recorder.log.episode import EpisodeLog
from observerbench.replay.frames import frame_at


def write_png(episode: EpisodeLog, step: int, path: Path) -> None:
    """The exact picture before `step`."""
    image = Image.fromarray(frame_at(episode, step))
    with replacing(path) as temporary:
        image.save(temporary, "PNG")
