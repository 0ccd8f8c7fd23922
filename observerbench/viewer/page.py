"""An episode as one HTML file that needs no server, written in pieces so that memory stays flat."""

import base64
import html
import json
import os
import zlib
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, TextIO

import msgspec

from observerbench.query.formats import plain
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.options import MakeEnv
from observerbench.replay.seek import check_step
from observerbench.replay.simulators.base import Frame
from observerbench.replay.simulators.choice import simulator_of
from observerbench.schemas.errors import DivergedError, ObenchError, StorageError
from observerbench.storage.disk import replacing
from observerbench.storage.sources.source import Source
from observerbench.store.episode import Episode, log_of, store_of
from observerbench.store.reports import describe_episode
from observerbench.viewer.frame_blocks import frame_blocks_of
from observerbench.viewer.page_steps import sheets_of

_ASSETS = files("observerbench.viewer") / "assets"
# They share one scope, and each may use those before it.
_SCRIPTS = ("text.js", "data.js", "screen.js", "timeline.js", "panels.js", "about.js", "player.js")


class _Pictures:
    """The picture before each step, for as long as there is an exact one. Then `fault` says why not."""

    def __init__(self, episode: EpisodeLog, make_env: MakeEnv | None, progress: Callable[[int], None]) -> None:
        self._by_step = simulator_of(episode, make_env).frames(range(len(episode)))
        self._progress = progress
        self.count = 0
        self.fault: ObenchError | None = None

    def __iter__(self) -> Iterator[Frame]:
        frames: list[Frame] = []
        try:
            for following in self._by_step:
                frames = following or frames  # a step past game over runs no frame
                yield frames[-1]
                self.count += 1
                self._progress(1)
        except StorageError:
            raise
        except ObenchError as error:
            self.fault = error


def save_page(
    episode: Episode, path: str | os.PathLike[str], *, step: int = 0, make_env: MakeEnv | None = None
) -> None:
    """Write the page of `obench view`, which opens at `step`.

    Args:
        episode: The episode to show.
        path: The HTML file, which needs no other.
        step: Where the player starts.
        make_env: Makes the wrapped environment with `render_mode="rgb_array"`, where Gymnasium's registry cannot.

    Raises:
        InputError: The episode has no such step.
        DivergedError: It does not replay as it was recorded.

    Example:
        >>> episodes = record("atari_pong", max_steps=10).episodes
        >>> save_page(episodes[0], "pong.html", step=5)
    """
    write_page(store_of(episode), log_of(episode), Path(path), step, make_env)


def write_page(
    store: Source,
    episode: EpisodeLog,
    path: Path,
    step: int = 0,
    make_env: MakeEnv | None = None,
    progress: Callable[[int], None] = lambda steps: None,
) -> ObenchError | None:
    """Returns why the page lacks some or all of its pictures, if it does."""
    about = _about(store, episode) | {"opening_step": check_step(episode, step)}
    pictures = _Pictures(episode, make_env, progress)
    head, tail = _asset("page.html").split("<!-- episode -->")
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace") as page:
        title = html.escape(f"{about['game']} · {about['policy']} · {episode.id}")
        page.write(Template(head).substitute(title=title, style=_asset("page.css")))
        for block in frame_blocks_of(pictures):
            _write_block(page, "frames", block.first, block.count, block.pack())
        for sheet in sheets_of(episode):
            _write_block(page, "rows", sheet.first, len(sheet.rows), msgspec.json.encode(sheet.rows))
            _write_block(page, "marks", sheet.first, len(sheet.rows), msgspec.json.encode(sheet.marks))
        about["pictures"] = _about_pictures(episode, pictures)
        text = json.dumps(plain(about)).replace("<", "\\u003c")  # so that no text can end its element
        page.write(Template(tail).substitute(about=text, script="\n".join(map(_asset, _SCRIPTS))))
    return pictures.fault


def _about(store: Source, episode: EpisodeLog) -> dict[str, Any]:
    about = describe_episode(store, episode)
    atari, names = episode.atari, simulator_of(episode).action_meanings()
    effects = PROFILES[about["game"]].action_effects if about["game"] in PROFILES else {}
    return about | {
        # As text, because JavaScript rounds integers above 2**53.
        "seed": None if about["seed"] is None else str(about["seed"]),
        "settings": {name: _as_text(value) for name, value in about["settings"].items() if value is not None},
        "finished": episode.complete,
        "first_ram": atari and base64.b64encode(atari.ram).decode(),
        "actions": [{"name": name, "effect": effects.get(name)} for name in names],
    }


def _about_pictures(episode: EpisodeLog, pictures: _Pictures) -> dict[str, Any]:
    diverged = isinstance(pictures.fault, DivergedError)
    return {
        "source": simulator_of(episode).picture_source,
        "count": pictures.count,
        "fault": pictures.fault and str(pictures.fault),
        "diverged_at": max(0, pictures.count - 1) if diverged else None,
    }


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2 if isinstance(value, dict) else None)


def _write_block(page: TextIO, kind: str, first: int, count: int, data: bytes) -> None:
    text = base64.b64encode(zlib.compress(data)).decode()
    page.write(f'<script type="text/plain" class="{kind}" data-first="{first}" data-count="{count}">{text}</script>\n')


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
