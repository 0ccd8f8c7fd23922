"""`obench replay`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from observerbench.cli import options
from observerbench.cli.output import counted, progress_bar, say
from observerbench.cli.verify import report_verification
from observerbench.schemas.errors import InputError

if TYPE_CHECKING:
    from observerbench.inspection.selection import Selection
    from observerbench.pictures.video import Video
    from observerbench.recorder.runs.reader import EpisodeLog


@click.command()
@options.selection_options
@click.option("--verify", is_flag=True, help="Compare every channel at every step, and log the result.")
@options.steps_option
@click.option("--video", "video_path", metavar="FILE", help="Render one episode to an .mp4 or a .gif.")
@click.option("--scale", type=int, metavar="N", help="Enlarge the video. Default: 1, or for Atari with --overlay, 3.")
@click.option("--overlay", is_flag=True, help="Draw what the actor saw, and the requested and executed action.")
@click.option("--lossless", is_flag=True, help="Keep the video's pixels exact. Browsers may not play it.")
@options.replay_options
@options.worker_options
@options.store_option
@options.json_option
def replay(
    ids: tuple[str, ...],
    where: str | None,
    everything: bool,
    verify: bool,
    steps: slice | None,
    video_path: str | None,
    scale: int | None,
    overlay: bool,
    lossless: bool,
    workers: int | None,
    scheduler: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Re-execute episodes: by default, those of the latest run.

    Without --verify the episodes are compared just the same, but the result is not logged.
    With --video alone, only the frames are compared, as they are rendered.
    """
    from observerbench.inspection.checks import verify_in_store

    video = _video(video_path, scale, overlay, lossless)
    logs, given = options.open_logs(store), options.given_replay()
    selection = options.choose(logs, ids, where, everything)
    rendered = None if video is None else _only_episode(selection)
    if video is None or verify or as_json:
        execution = options.execution(workers, scheduler)
        results = verify_in_store(logs, selection.indexes, execution, options=given, steps=steps, save=verify)
        unchecked = 0 if ids or where or everything else len(logs.run_ids()) - 1
        report_verification(results, selection, options.store_flag(store), as_json=as_json, unchecked_runs=unchecked)
    if video is not None and rendered is not None:
        _write_video(rendered, video, steps, given.make_env)


def _video(path: str | None, scale: int | None, overlay: bool, lossless: bool) -> Video | None:
    if path is None:
        if scale is not None or overlay or lossless:
            raise InputError("--scale, --overlay and --lossless are for a video. Add --video FILE.")
        return None
    from observerbench.pictures.video import Video

    return Video(Path(path), scale, overlay, lossless)


def _only_episode(selection: Selection) -> EpisodeLog:
    first, *others = selection.whole()
    if others:
        raise InputError(f"A video shows one episode, and {1 + len(others)} were chosen. Name one, such as {first.id}.")
    return first


def _write_video(episode: EpisodeLog, video: Video, steps: slice | None, make_env: Callable[[], object] | None) -> None:
    from observerbench.pictures.video import write_video
    from observerbench.replay.steps import step_range

    total = len(step_range(episode, steps))
    with progress_bar("Rendering", total) as advance:
        write_video(episode, video, steps, make_env, progress=advance)
    say(f"Wrote {video.path}: {counted(total, 'step')} of {episode.id}.")
