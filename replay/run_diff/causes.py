"""What differs between two runs besides their steps: the scalars that they logged, and how they were made."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.replay.diff import differing_settings
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.schemas.events.runs import ProcessDescribed
from observerbench.storage.log import Log

_KEY = ["attempt", "global_step", "name", "repeat"]
_WORDS_FOR_TIME = {"time", "runtime", "walltime", "seconds", "elapsed", "duration", "fps", "sps", "speed"}


@dataclass(frozen=True)
class ScalarDiff:
    """The scalar `name` is `a` in one run and `b` in the other, at `global_step`."""

    name: str
    global_step: int
    a: float
    b: float


def first_scalar_diff(a: Log, b: Log) -> ScalarDiff | None:
    """Return the first scalar that both runs logged at one step with different values, leaving out their `timings`."""
    if (ours := _scalars(a)) is None or (theirs := _scalars(b)) is None:
        return None
    both = ours.join(theirs, _KEY, join_type="inner", right_suffix="_b")
    values, others = both["value"].to_numpy(), both["value_b"].to_numpy()
    differing = both.filter((values != others) & ~(np.isnan(values) & np.isnan(others)))
    first = differing.sort_by([(name, "ascending") for name in ("attempt", "global_step", "position")]).slice(0, 1)
    found = (ScalarDiff(row["name"], row["global_step"], row["value"], row["value_b"]) for row in first.to_pylist())
    return next(found, None)


def timings(log: Log) -> list[str]:
    """Return the names of the scalars that seem to measure time, such as `time/fps`. No two runs agree in those."""
    names = {name for rows in log.rows("scalars", columns=["name"]) for name in rows["name"].unique().to_pylist()}
    return sorted(name for name in names if _WORDS_FOR_TIME.intersection(re.split("[^a-z]+", name.lower())))


def run_settings_diff(a: EpisodeIndex, b: EpisodeIndex, env_index: int) -> dict[str, tuple[Any, Any]]:
    """Return the settings, commands, commits and packages that differ. The environment and the seed are one copy's."""
    ours, theirs = _origin(a.log), _origin(b.log)
    pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs}
    origins = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    if not len(a) or not len(b):
        return origins
    return differing_settings(*(run[(run.copies == env_index).argmax()] for run in (a, b))) | origins


def _scalars(log: Log) -> pa.Table | None:
    """Return a run's scalars, each with its `position` in the log, and which `repeat` of its name and step it is."""
    if not (pieces := list(log.rows("scalars", columns=[*_KEY[:-1], "value"]))):
        return None
    rows = pa.concat_tables(pieces)
    rows = rows.filter(pc.invert(pc.is_in(rows["name"], pa.array(timings(log), pa.string()))))
    names = rows["name"].combine_chunks().dictionary_encode().indices
    keys = np.stack([rows["attempt"].to_numpy(), rows["global_step"].to_numpy(), names.to_numpy()])
    order, positions = np.lexsort(keys), np.arange(len(rows))
    is_first = np.diff(keys[:, order], prepend=-1).any(axis=0)
    repeats = np.empty_like(order)
    repeats[order] = positions - np.maximum.accumulate(positions * is_first)
    return rows.append_column("repeat", [repeats]).append_column("position", [positions])


def _origin(log: Log) -> dict[str, str | None]:
    """Return what made a run, as the view `runs` has it: its first command and commit, and that attempt's packages."""
    events = sorted(log.events(ProcessDescribed), key=lambda event: (event.attempt, event.described_at))
    if (first := next((event for event in events if event.command is not None), None)) is None:
        return {}
    packages: dict[str, str] = {}
    for event in events:
        if event.attempt == first.attempt:
            packages = json.loads(event.packages) | packages
    named = {f"packages.{name}": version for name, version in sorted(packages.items())}
    return {"command": first.command, "code_revision": first.code_revision, **named}
