"""Reading and checking what an Atari agent got, where the log stores that because no replay could make it again."""

from collections.abc import Iterator
from typing import Any

import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from observerbench.recorder.atari.probe import agent_digest
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.verdict import MATCH, Difference, Verdict, diverged, diverged_at
from observerbench.schemas.agent_values import TIED_ATARI_COLUMNS, ShownObservation, row_tie

STORED_COLUMNS = ("agent_first_observation", "agent_observation")
_ROWS_AT_ONCE = 64


def check_ties(episode: EpisodeLog, steps: range) -> Verdict:
    """Check each of these rows, and the observations in it, against its digests."""
    for row in _rows(episode, steps):
        if (verdict := _fault_in(row)) is not None:
            return verdict
    return MATCH


def stored_observations(episode: EpisodeLog, steps: range) -> Iterator[Any]:
    """Yield the observations of one of the agent's episodes, which has these rows."""
    last = None
    for pair in stored_pairs(episode, steps):
        for shown in filter(None, pair):
            last = shown.after(last)
            yield last.as_seen()


def stored_pairs(episode: EpisodeLog, steps: range) -> Iterator[list[ShownObservation | None]]:
    """Yield for each row, once it is checked, the observation that an episode began with and the one after the row.

    Either is None where the row lacks it.
    """
    for row in _rows(episode, steps):
        if _fault_in(row) is not None:
            raise diverged_at(episode.id, row["step"])
        yield [None if row[name] is None else ShownObservation.decode(row[name]) for name in STORED_COLUMNS]


def stale_stacks(episode: EpisodeLog) -> dict[int, Any]:
    """Return, by step, the observations that are stored although a replay can follow the wrappers.

    They are stacks that hold frames from before a reset which their vector did not make.
    """
    found = {}
    for table in episode.steps(columns=["step", "agent_observation", "tie"]):
        for row in table.filter(pc.or_(table["agent_observation"].is_valid(), table["tie"].is_valid())).to_pylist():
            if row["tie"] != row_tie([row["agent_observation"]]):
                raise diverged_at(episode.id, row["step"])
            found[row["step"]] = ShownObservation.decode(row["agent_observation"]).as_seen()
    return found


def _rows(episode: EpisodeLog, steps: range) -> Iterator[dict[str, Any]]:
    for table in episode.steps(steps.start, steps.stop, ["step", "tie", *TIED_ATARI_COLUMNS, *STORED_COLUMNS]):
        for batch in table.to_batches(_ROWS_AT_ONCE):
            yield from batch.to_pylist()


def _fault_in(row: dict[str, Any]) -> Verdict | None:
    first, after = (row[name] for name in STORED_COLUMNS)
    outcome = row["agent_reward"] or 0.0, bool(row["agent_terminated"]), bool(row["agent_truncated"])
    for channel, name, digest in (
        ("observation", "reset_digest", None if first is None else agent_digest(xxh3_64_intdigest(first))),
        ("observation", "agent_digest", None if after is None else agent_digest(xxh3_64_intdigest(after), *outcome)),
        ("tie", "tie", row_tie([row[name] for name in TIED_ATARI_COLUMNS])),
    ):
        if row[name] != digest:
            return diverged(row["step"], channel, Difference(name, str(row[name]), str(digest)))
    return None
