"""What the viewer asks of an episode, a few steps at a time."""

import shlex
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from observerbench.browser.pages import served_episode_page
from observerbench.browser.queries import EpisodeQuery, PairQuery, PictureQuery, StepsQuery
from observerbench.browser.workers import WorkerSetup
from observerbench.inspection.diff import RunPair, StoredRun, stored_run
from observerbench.inspection.episode import log_of
from observerbench.inspection.selection import find_episode, resolve
from observerbench.pictures.about import about_episode
from observerbench.pictures.agent_pictures import agent_pictures, has_agent_pictures
from observerbench.pictures.drawing import screen_pictures, until_fault
from observerbench.pictures.frame_blocks import frame_blocks_of
from observerbench.pictures.headless import render_without_display
from observerbench.pictures.page_steps import marks_of, rows_of
from observerbench.pictures.series import series_of
from observerbench.pictures.wire import deflated, to_json
from observerbench.recorder.runs.reader import EpisodeLog, episode_of, run_start
from observerbench.replay.diff import diff_logs, differing_settings
from observerbench.replay.simulators.base import Frame
from observerbench.replay.steps import check_step
from observerbench.schemas.errors import InputError, UnreadableError
from observerbench.schemas.events.episodes import episode_id_of, run_id_of
from observerbench.schemas.text import shortened
from observerbench.schemas.values import as_lists

_REPLAY_STEPS = 2048
_MOST_SKIPPED = 64
_MOST_CHARACTERS = 160
_SALVAGE = "Put the file back from a copy, or keep the sound episodes: obench export RUN --salvage --out sound.zip"


@dataclass
class _Replay:
    """A replay that is kept open, so that playing on need not begin again. `left` are the pictures still to come."""

    episode: EpisodeLog
    left: range
    pictures: Generator[Frame]

    def leads_to(self, episode: EpisodeLog, steps: range) -> bool:
        """Return whether going on to these steps is likely to be quicker than beginning again."""
        is_near = 0 <= steps.start - self.left.start <= _MOST_SKIPPED
        return episode is self.episode and is_near and steps[-1] in self.left


class EpisodeReader:
    """Answers for an episode's page. It keeps the last episodes and replays open between requests."""

    def __init__(self, setup: WorkerSetup) -> None:
        render_without_display()
        setup.options.import_modules()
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
        about["run_name"] = episode.run.name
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
        """Find where two runs part, or two episodes, as `obench diff` does."""
        names = [resolve(self._store, name) for name in (query.a, query.b)]
        if all(name == run_id_of(name) for name in names):
            return to_json(_run_difference(*(stored_run(self._store, name) for name in names)))
        a, b = (find_episode(self._store, name) for name in names)
        return to_json(_episode_difference(a, b))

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
        if replay is None or not replay.leads_to(episode, steps):
            if replay is not None:
                replay.pictures.close()
            span = range(steps.start, min(steps.start + _REPLAY_STEPS - 1, len(episode)))
            source = (
                agent_pictures(episode, span) if kind == "agent" else screen_pictures(episode, span, self._make_env)
            )
            replay = _Replay(episode, range(span.start, span.stop + 1), source)
        skipped = steps.start - replay.left.start
        yield from islice(replay.pictures, skipped, skipped + len(steps))
        replay.left = range(steps.stop, replay.left.stop)
        self._replays[kind] = replay


def _episode_difference(a: EpisodeLog, b: EpisodeLog) -> dict[str, Any]:
    """Describe a pair. A branch has an offset: the step of the other episode at which its own first step is."""
    offsets = [_offset(a, b), _offset(b, a)]
    found = None if any(offsets) else diff_logs(a, b)
    differences = sorted(found.channels.values(), key=lambda difference: difference.step) if found else []
    fork = max(offsets)
    return {
        "episodes": [a.id, b.id],
        "offsets": offsets,
        "lengths": [len(a), len(b)],
        "returns": [_return_from(a, fork - offsets[0]), _return_from(b, fork - offsets[1])] if fork else [],
        "differences": [vars(one) | {"a": _brief(one.a), "b": _brief(one.b)} for one in differences],
        "settings": _listed(differing_settings(a, b)),
    }


def _return_from(episode: EpisodeLog, step: int) -> float | None:
    """Return the sum of the environment's rewards from a step on, or None if the log lacks any."""
    rewards = list(islice(episode.column("reward"), step, None))
    return None if None in rewards else float(sum(rewards))


def _offset(episode: EpisodeLog, other: EpisodeLog) -> int:
    start, beside = episode.start, other.start
    if start.parent_episode_id == other.id:
        return start.parent_step or 0
    if start.parent_episode_id is not None and start.parent_episode_id == beside.parent_episode_id:
        return max((start.parent_step or 0) - (beside.parent_step or 0), 0)
    return 0


def _run_difference(a: StoredRun, b: StoredRun) -> dict[str, Any]:
    """Describe two runs, and the pair of episodes in which they part, if both have one there."""
    pair = RunPair(a, b)
    found = pair.diff()
    settings, scalar = (pair.settings(), pair.scalar()) if found is None else (found.settings, found.scalar)
    runs = {"names": [run_start(run.log).name or run.log.name for run in (a, b)], "scalar": scalar and vars(scalar)}
    shown: dict[str, Any] = {"episodes": [], "offsets": [0, 0], "differences": []}
    if found is not None:
        episodes = [log_of(one) for one in (found.episode_a, found.episode_b) if one is not None]
        place = {name: getattr(found, name) for name in ("global_step", "env_index", "moved_first", "step")}
        runs["first_difference"] = place | {"episodes": [episode.id for episode in episodes]}
        if len(episodes) == 2:
            shown = _episode_difference(*episodes)
    return shown | {"runs": runs, "settings": _listed(settings)}


def _listed(settings: Mapping[str, tuple[Any, Any]]) -> list[list[str]]:
    return [[name, *map(_brief, pair)] for name, pair in settings.items()]


def _brief(value: object) -> str:
    if value is None:
        return "unset"
    text = value.hex() if isinstance(value, bytes) else str(as_lists(value))
    return shortened(text, _MOST_CHARACTERS)
