"""One picture as a PNG file."""

from pathlib import Path

from observerbench.pictures.headless import render_without_display
from observerbench.pictures.pillow import Image
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.options import MakeEnv
from observerbench.replay.replayers.choice import replayer_of
from observerbench.storage.disk import replacing


def write_png(episode: EpisodeLog, step: int, path: Path, make_env: MakeEnv | None = None) -> None:
    """Write the exact picture before `step`."""
    render_without_display()
    image = Image.fromarray(replayer_of(episode, make_env).frame(step))
    with replacing(path) as temporary:
        image.save(temporary, "PNG")
