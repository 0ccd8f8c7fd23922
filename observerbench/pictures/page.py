"""An episode as one HTML file that needs no server, written in pieces so that memory stays flat."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from observerbench.inspection.episode import Episode, log_of, store_of
from observerbench.pictures.about import about_episode
from observerbench.pictures.agent_pictures import agent_pictures
from observerbench.pictures.drawing import chosen_steps, screen_pictures, until_fault
from observerbench.pictures.frame_blocks import frame_blocks_of
from observerbench.pictures.page_steps import marks_of, rows_of
from observerbench.pictures.series import series_of
from observerbench.pictures.templates import EPISODE_SCRIPTS, Page, asset, episode_page
from observerbench.pictures.wire import deflated, to_json
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.options import MakeEnv
from observerbench.replay.simulators.base import Frame
from observerbench.replay.steps import check_step
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import InputError, warn
from observerbench.schemas.redaction import export_notes
from observerbench.storage.disk import replacing
from observerbench.storage.sources.source import Source

_BLOCK_STEPS = 256


def save_page(
    episode: Episode,
    path: str | os.PathLike[str],
    *,
    step: int | None = None,
    steps: slice | None = None,
    make_env: MakeEnv | None = None,
) -> None:
    """Write the page of `obench view`, which opens at `step`.

    Args:
        episode: The episode to show.
        path: The HTML file, which needs no other.
        step: Where the player starts. By default, at the page's first step.
        steps: The part to show, such as `slice(100, 200)`. By default, all.
        make_env: Makes the wrapped environment with `render_mode="rgb_array"`, where Gymnasium's registry cannot.

    Raises:
        InputError: The episode has no such step.
        DamagedError: A file of it is altered or missing.

    Example:
        >>> episodes = record("atari", game="breakout", max_steps=10).episodes
        >>> save_page(episodes[0], "game.html", step=5)
    """
    write_page(store_of(episode), log_of(episode), Path(path), step=step, steps=steps, make_env=make_env)


def write_page(
    store: Source,
    episode: EpisodeLog,
    path: Path,
    *,
    step: int | None = None,
    steps: slice | None = None,
    make_env: MakeEnv | None = None,
    progress: Callable[[int], None] = lambda steps: None,
) -> str | None:
    """Write the page, and return why it lacks some or all of its pictures, if it does."""
    chosen = chosen_steps(episode, steps)
    redaction = Redaction(homes=True)
    about = about_episode(store, episode, chosen, redaction)
    about["opening_step"] = _opening_step(episode, chosen, step)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace") as page:
        page.write(_page(about).head)
        about["pictures"] |= _write_pictures(
            page, "screen", chosen, screen_pictures(episode, chosen, make_env), progress
        )
        if about["agent_pictures"]:
            about["agent"] = _write_pictures(page, "agent", chosen, agent_pictures(episode, chosen), lambda more: None)
        # A step's RAM is shown against that of the step before, and its score counts all the earlier ones.
        for block in _step_blocks(max(0, chosen.start - 1), chosen.stop):
            _write_block(page, "rows", block, to_json(_shareable_rows(episode, block, redaction)).encode())
        for block in _step_blocks(0, chosen.stop):
            _write_block(page, "marks", block, to_json(marks_of(episode, block)).encode())
        _write_block(page, "series", chosen, to_json(series_of(episode, chosen)).encode())
        for pictures in (about["pictures"], about.get("agent", {})):
            if pictures.get("fault"):
                pictures["fault"] = redaction.message(pictures["fault"], "error")
        page.write(_page(about).tail)
    for note in export_notes(redaction):
        warn(note)
    fault: str | None = about["pictures"].get("fault") or about.get("agent", {}).get("fault")
    return fault


def _shareable_rows(episode: EpisodeLog, steps: range, redaction: Redaction) -> list[dict[str, Any]]:
    """Return the steps' rows. Only their predictions hold settings: the names of a policy and of a model."""
    rows = rows_of(episode, steps)
    for row in rows:
        if "predictions" in row:
            row["predictions"] = redaction.value(row["predictions"], "predictions")
    return rows


def _opening_step(episode: EpisodeLog, chosen: range, step: int | None) -> int:
    step = chosen.start if step is None else check_step(episode, step)
    if not chosen.start <= step <= chosen.stop:
        raise InputError(f"The page cannot open at step {step}: choose from {chosen.start} to {chosen.stop}.")
    return step


def _page(about: dict[str, Any]) -> Page:
    style, script = asset("base.css", "page.css"), asset(*EPISODE_SCRIPTS, "saved.js")
    return episode_page(about, style=f"<style>\n{style}</style>", script=f'<script type="module">\n{script}</script>')


def _step_blocks(first: int, last: int) -> Iterator[range]:
    return (range(start, min(start + _BLOCK_STEPS, last + 1)) for start in range(first, last + 1, _BLOCK_STEPS))


def _write_pictures(
    page: TextIO, kind: str, steps: range, pictures: Iterable[Frame], progress: Callable[[int], None]
) -> dict[str, Any]:
    """Write the pictures in blocks, and return their count and the fault that stopped them."""
    found: dict[str, Any] = {"count": 0}
    for block in frame_blocks_of(until_fault(pictures, found)):
        first = steps.start + block.first
        _write_block(page, kind, range(first, first + block.count), block.pack())
        found["count"] += block.count
        progress(block.count)
    return found


def _write_block(page: TextIO, kind: str, steps: range, data: bytes) -> None:
    attributes = f'type="text/plain" data-kind="{kind}" data-first="{steps.start}" data-count="{len(steps)}"'
    page.write(f"<script {attributes}>{deflated(data)}</script>\n")
