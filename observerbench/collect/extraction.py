"""Running an extractor over recorded episodes, and adding the objects that it finds to their logs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from observerbench.inspection.episode import Episode, given_episodes, log_of, store_of
from observerbench.recorder.games.extractor import (
    ConsoleFrame,
    Extractor,
    check_extractor,
    find_objects,
    reset_extractor,
)
from observerbench.recorder.games.registry import PROFILES, tracked_profile_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.seek import atari_start
from observerbench.replay.observations import StoredScreens, no_objects, stored_rams
from observerbench.schemas.events.base import table_of
from observerbench.schemas.events.objects import ObjectsFound
from observerbench.storage.appending import new_segment, taking_turn
from observerbench.storage.folder import LogFolder
from observerbench.storage.sources.source import Source

# A segment is added whole or not at all. It ends with the first episode that takes it past this many steps.
_SEGMENT_STEPS = 20_000
_BYTES_PER_OBJECT = 24


def extract_objects(episodes: Iterable[Episode], extractor: Extractor | None = None) -> int:
    """Run an extractor over recorded Atari episodes, and add what it finds to the view `objects`.

    Args:
        episodes: Recorded episodes. One is replayed only if the extractor reads `frame.rgb`.
        extractor: By default, the one bundled for each episode's game.

    Returns:
        How many steps it added. Those that an extractor of this name has already seen are not added again.

    Raises:
        InputError: The extractor raised, or gave a bad box. No episode is left with a part of its rows.
        DivergedError: An episode does not replay as it was recorded.

    Example:
        >>> class Paddle:
        ...     name = "paddle-v1"
        ...
        ...     def extract(self, frame):
        ...         return [("paddle", frame.ram[72] - 47, 189, 16, 4)]
        >>> episodes = record("atari", game="breakout", max_steps=10).episodes
        >>> extract_objects(episodes, Paddle()), extract_objects(episodes, Paddle())
        (10, 0)
    """
    if extractor is not None:
        check_extractor(extractor)
    runs: defaultdict[tuple[Source, str], dict[str, Extractor]] = defaultdict(dict)
    for episode in given_episodes(episodes):
        runs[store_of(episode), episode.run_id][episode.episode_id] = _extractor_for(log_of(episode), extractor)
    added = 0
    for (store, run_id), chosen in runs.items():
        with taking_turn(folder := store.run_folder(run_id), "extracting"):
            log = store.run(run_id)  # read in our turn, so that it holds what another process has just added
            for group in _groups(_lacking(EpisodeLog(log, name), own) for name, own in chosen.items()):
                added += _add(folder, group)
    return added


class _Extraction(NamedTuple):
    """An extractor to run over an episode, and the steps that lack its objects."""

    episode: EpisodeLog
    extractor: Extractor
    steps: set[int]


def _extractor_for(episode: EpisodeLog, given: Extractor | None) -> Extractor:
    game = atari_start(episode).setup.cartridge.game
    if given is None and game not in PROFILES:
        raise no_objects(game)
    return PROFILES[game].extractor if given is None else given


def _lacking(episode: EpisodeLog, extractor: Extractor) -> _Extraction:
    profile = tracked_profile_of(atari_start(episode).setup)
    steps = set() if profile and profile.extractor.name == extractor.name else set(range(len(episode)))
    for rows in episode.log.rows(table_of(ObjectsFound), episode.id, columns=["step", "extractor"]):
        found = zip(rows["step"].to_pylist(), rows["extractor"].to_pylist(), strict=True)
        steps -= {step for step, name in found if name == extractor.name}
    return _Extraction(episode, extractor, steps)


def _groups(jobs: Iterable[_Extraction]) -> Iterator[list[_Extraction]]:
    group: list[_Extraction] = []
    steps = 0
    for job in jobs:
        if job.steps:
            group.append(job)
            steps += len(job.steps)
        if steps >= _SEGMENT_STEPS:
            yield group
            group, steps = [], 0
    if group:
        yield group


def _add(folder: LogFolder, jobs: Sequence[_Extraction]) -> int:
    with new_segment(folder) as segment:
        for job in jobs:
            for found in _found(*job):
                segment.write_events((found,), _BYTES_PER_OBJECT * len(found.objects))
    return sum(len(job.steps) for job in jobs)


def _found(episode: EpisodeLog, extractor: Extractor, steps: set[int]) -> Iterator[ObjectsFound]:
    """Yield the objects of `steps`. The extractor sees the earlier steps too, as it may remember them."""
    screens, episode_id, name = StoredScreens(episode), episode.id, extractor.name
    reset_extractor(extractor, episode_id)
    for step, ram in enumerate(islice(stored_rams(episode), max(steps) + 1)):
        objects, boxes = find_objects(extractor, ConsoleFrame(ram, screens, step), episode_id, step)
        if step in steps:
            yield ObjectsFound(episode_id, step, name, objects, boxes)
