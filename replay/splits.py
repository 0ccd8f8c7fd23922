"""Checking that an episode's start has the split that it was due."""

import json

from observerbench.recorder.runs.attachments import assigned_splits
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.verdict import MATCH, Verdict, diverged, first_difference
from observerbench.schemas.events.episodes import split_of
from observerbench.schemas.events.runs import TRAINING_TASK, RunStarted


def expected_split(run: RunStarted, seed: int | None) -> str | None:
    """Return the split that a training run gave all its episodes, or else the one that follows from the seed."""
    if run.task == TRAINING_TASK:
        return str(json.loads(run.settings).get("split"))
    return None if seed is None else split_of(seed)


def check_split(episode: EpisodeLog, **expected: object) -> Verdict:
    """Check that the start has the `expected` fields and, unless they give one, the split that it was due."""
    start = episode.start
    (assigned,) = assigned_splits(episode.log, [start.index], [start.env_index or 0])
    if (split := assigned or expected_split(episode.run, start.seed)) is not None:
        expected = {"split": split, **expected}
    found = first_difference("start", {name: getattr(start, name) for name in expected}, expected)
    return diverged(0, "start", found) if found else MATCH
