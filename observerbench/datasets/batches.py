"""The episodes of an export or an import, checked and described in batches that are read together."""

import sys
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from observerbench.datasets.bulk import events_among, scattered
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.stacking import in_lists
from observerbench.schemas.events import KINDS, STEP_TABLES
from observerbench.schemas.events.episodes import EpisodeEnded, EpisodeStarted, episode_id_of
from observerbench.schemas.values import encode
from observerbench.storage.log import Log

POSITIONED = tuple(table for table, kind in KINDS.items() if "position" in kind.__struct_fields__)
"""The tables whose rows make up an episode's own sequence."""

_MOST_EPISODES = 1024
_MOST_STEPS = 16_384
_NOTHING = encode(None), encode({})


class Outline(NamedTuple):
    """What an episode's start and end tell, kept small. `labels` are those that it began with."""

    episode: EpisodeLog
    game: str
    seed: int | None
    split: str
    labels: str | None
    copy: int
    has_objects: bool
    has_options: bool
    has_info: bool
    steps: int
    total_reward: float
    finished: bool


class Batch(NamedTuple):
    """Some whole episodes of one run, in order."""

    log: Log
    outlines: Sequence[Outline]

    @property
    def ids(self) -> list[str]:
        return [outline.episode.id for outline in self.outlines]

    @property
    def steps(self) -> int:
        return sum(outline.steps for outline in self.outlines)


def checked_batches(episodes: Iterable[EpisodeLog]) -> list[Batch]:
    """Of episodes in order. Their rows are about to get a fresh checksum, which must not vouch for one with a hole."""
    batches = []
    for (log, _), alike in groupby(episodes, lambda episode: (episode.log, len(episode.id))):
        for some in in_lists(alike, _MOST_EPISODES):
            log.check_episodes([episode.id for episode in some])
            batches += [_checked(Batch(log, outlines)) for outlines in _by_steps(_outlines(log, some))]
    return batches


def outlines_of(batches: Iterable[Batch]) -> Iterator[Outline]:
    return (outline for batch in batches for outline in batch.outlines)


def without(batches: Iterable[Batch], ids: Container[str]) -> list[Batch]:
    kept = (Batch(log, [one for one in outlines if one.episode.id not in ids]) for log, outlines in batches)
    return [batch for batch in kept if batch.outlines]


def check_whole(episode: EpisodeLog) -> None:
    episode.count_events()
    if len(episode) != episode.count_steps():
        raise episode.damage("its end does not agree with its steps")


def _outlines(log: Log, episodes: list[EpisodeLog]) -> list[Outline]:
    named = {episode.id: episode for episode in episodes}
    ids = list(named)
    # Where some were resumed, each episode is asked which of its ends stands.
    ends = {} if log.files("episode_resumes") else {end.episode_id: end for end in events_among(log, EpisodeEnded, ids)}
    outlines = [
        _outline(named[start.episode_id], start, ends.get(start.episode_id))
        for start in events_among(log, EpisodeStarted, ids)
    ]
    starts = Counter(outline.episode.id for outline in outlines)
    for episode in episodes:
        if starts[episode.id] != 1:
            raise episode.damage(f"it has {starts[episode.id]} start events, and needs one valid one")
    return outlines


def _outline(episode: EpisodeLog, start: EpisodeStarted, end: EpisodeEnded | None) -> Outline:
    atari, env = start.atari, start.env
    if (atari is None) == (env is None):
        raise episode.damage("its start event is not valid")
    if episode.id != episode_id_of(start.run_id, start.index):
        raise episode.damage("its id does not go with its run and number")
    if end is None or end.total_reward is None or (atari and atari.origin.in_order):
        steps, reward, finished = len(episode), episode.totals.total_reward, episode.finished
    else:
        steps, reward, finished = end.steps, end.total_reward, end.reason in ("terminated", "truncated")
    return Outline(
        episode,
        game=sys.intern(start.game),
        seed=start.seed,
        split=sys.intern(start.split),
        labels=start.labels and sys.intern(start.labels),
        copy=start.env_index or 0,
        has_objects=bool(atari and atari.setup.objects),
        has_options=env is not None and env.options not in _NOTHING,
        has_info=env is not None and env.info not in _NOTHING,
        steps=steps,
        total_reward=reward,
        finished=finished,
    )


def _by_steps(outlines: list[Outline]) -> Iterator[list[Outline]]:
    first = steps = 0
    for place, outline in enumerate(outlines):
        steps += outline.steps
        if steps > _MOST_STEPS and place > first:
            yield outlines[first:place]
            first, steps = place, outline.steps
    yield outlines[first:]


def _checked(batch: Batch) -> Batch:
    if not _all_whole(batch):
        for outline in batch.outlines:
            check_whole(outline.episode)  # which names the fault
    return batch


def _all_whole(batch: Batch) -> bool:
    """Whether each episode's positions count from 0, and it has the steps that its end says."""
    ids, owners, positions = batch.ids, [], []
    steps = np.zeros(len(ids), np.int64)
    for table in POSITIONED:
        for group, places, found in scattered(batch.log, table, ids, ["episode_id", "position"]):
            owners.append(found)
            positions.append(group["position"].to_numpy()[places])
            if table in STEP_TABLES:
                steps += np.bincount(found, minlength=len(ids))
    owner, position = np.concatenate(owners), np.concatenate(positions)
    order = np.lexsort((position, owner))
    counted = np.arange(len(order)) - np.searchsorted(owner[order], owner[order])
    return np.array_equal(position[order], counted) and steps.tolist() == [outline.steps for outline in batch.outlines]
