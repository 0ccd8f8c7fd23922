"""What the viewer asks of an episode, a few steps at a time."""

import shlex
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from observerbench.browser.pages import served_episode_page
from observerbench.browser.queries import EpisodeQuery, PairQuery, PictureQuery, StepsQuery
from observerbench.browser.workers import WorkerSetup
from observerbench.inspection.selection import find_episode
from observerbench.pictures.about import about_episode
from observerbench.pictures.agent_pictures import agent_pictures, has_agent_pictures
from observerbench.pictures.drawing import screen_pictures, until_fault
from observerbench.pictures.frame_blocks import frame_blocks_of
from observerbench.pictures.page_steps import marks_of, rows_of
from observerbench.pictures.series import series_of
from observerbench.pictures.wire import deflated, to_json
from observerbench.recorder.runs.reader import EpisodeLog, episode_of
from observerbench.replay.diff import diff_logs, differing_settings
from observerbench.replay.simulators.base import Frame
from observerbench.replay.steps import check_step
from observerbench.schemas.errors import InputError, UnreadableError
from observerbench.schemas.events.episodes import episode_id_of
from observerbench.schemas.values import as_lists

_REPLAY_STEPS = 2048
_MOST_CHARACTERS = 160
_SALVAGE = "Put the file back from a copy, or keep the sound episodes: obench export RUN --salvage --out sound.zip"


@dataclass
class _Replay:
    """One that was left open, so that playing on does not begin again. `left` are the pictures still to come."""

    episode: EpisodeLog
    left: range
    pictures: Generator[Frame]


class EpisodeReader:
    def __init__(self, setup: WorkerSetup) -> None:
        self._store = setup.store
        self._home = setup.home
        self._make_env = setup.options.make_env
        self._opened = lru_cache(maxsize=2)(self._open)
        self._replays: dict[str, _Replay] = {}

    def page(self, query: EpisodeQuery) -> str:
        self._opened.cache_clear()
        try:
            episode = find_episode(self._store, query.episode)
            about = about_episode(self._store, episode, range(len(episode)))
        except UnreadableError as error:
            raise type(error)(f"{error} {_SALVAGE} --store {shlex.quote(str(self._store.path))}") from None
        others = (episode_id_of(about["run_id"], episode.start.index + away) for away in (-1, 1))
        about["neighbours"] = [name if episode_of(episode.log, name) else None for name in others]
        return served_episode_page(about, str(self._store.path), self._home)

    def timeline(self, query: StepsQuery) -> str:
        episode = self._opened(query.episode, query.last)
        return to_json({"marks": marks_of(episode, range(query.last + 1)), **series_of(episode, range(query.last))})

    def rows(self, query: StepsQuery) -> str:
        return to_json(rows_of(self._episode(query), query.steps))

    def pictures(self, query: PictureQuery) -> str:
        found: dict[str, Any] = {}
        pictures = until_fault(self._pictures(self._episode(query), query.kind, query.steps), found)
        blocks = [{"count": block.count, "data": deflated(block.pack())} for block in frame_blocks_of(pictures)]
        return to_json({"blocks": blocks, **found})

    def diff(self, query: PairQuery) -> str:
        a, b = (find_episode(self._store, name) for name in (query.a, query.b))
        found = diff_logs(a, b)
        partings = sorted(found.channels.values(), key=lambda parting: parting.step) if found else []
        return to_json(
            {
                "episodes": [a.id, b.id],
                "partings": [vars(one) | {"a": _brief(one.a), "b": _brief(one.b)} for one in partings],
                "settings": [[name, *map(_brief, pair)] for name, pair in differing_settings(a, b).items()],
            }
        )

    def _episode(self, query: StepsQuery) -> EpisodeLog:
        if not query.steps:
            raise InputError(f"There is no step {query.first}: choose from 0 to {query.last}.")
        return self._opened(query.episode, query.last)

    def _open(self, name: str, last: int) -> EpisodeLog:
        episode = find_episode(self._store, name)
        check_step(episode, last)
        return episode

    def _pictures(self, episode: EpisodeLog, kind: str, steps: range) -> Iterator[Frame]:
        if kind == "agent" and not has_agent_pictures(episode):
            raise InputError(f"The agent of episode {episode.id} has no frames of its own.")
        replay = self._replays.pop(kind, None)
        if not (replay and replay.episode is episode and replay.left.start == steps.start and steps[-1] in replay.left):
            if replay is not None:
                replay.pictures.close()
            span = range(steps.start, min(steps.start + _REPLAY_STEPS - 1, len(episode)))
            source = (
                agent_pictures(episode, span) if kind == "agent" else screen_pictures(episode, span, self._make_env)
            )
            replay = _Replay(episode, range(span.start, span.stop + 1), source)
        yield from islice(replay.pictures, len(steps))
        replay.left = replay.left[len(steps) :]
        self._replays[kind] = replay


def _brief(value: object) -> str:
    if value is None:
        return "unset"
    text = value.hex() if isinstance(value, bytes) else str(as_lists(value))
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 1] + "…"
