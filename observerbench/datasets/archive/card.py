"""The dataset card, in the Hugging Face layout. Every figure and example in it comes from the archive."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.datasets.archive.context import StandingChecks
from observerbench.datasets.archive.front_matter import front_matter
from observerbench.query.formats import printable
from observerbench.recorder.runs.reader import run_start
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.events.checks import Verification
from observerbench.schemas.redaction import export_notes, redacted
from observerbench.storage.log import Log
from observerbench.storage.manifest import Entry
from observerbench.storage.scan import Integers

RUN_FOLDER = "runs"
SPLITS = ("train", "development", "test")
_FOLDERS = (*SPLITS, RUN_FOLDER)
_FIGURES = ("Episodes", "Steps", "Finished", "Their mean total reward")

_TEXT = """\
---
{front}---

# {title}

{episodes:,} episodes and {steps:,} steps, recorded with ObserverBench.
`manifest.json` has the SHA-256 of every data file.
Atari pixels are not stored: ObserverBench regenerates them from the recorded inputs, and checks them against digests.

{splits}

## Runs

{runs}
{left_out}
## Verification

{verified:,} of {episodes:,} episodes are verified:
when this archive was written, their latest re-execution had matched at every step.
An episode's id is its run's, a hyphen and its four-digit number.

{checks}

## Tables

{tables}

## Loading

Run these in the archive's folder. With Hugging Face `datasets`, each table is a config:

```python
import os

from datasets import load_dataset

rows = load_dataset(os.getcwd(), "{table}", split="{split}")
```

With DuckDB:

```sql
select {owner}, count(*) as events from 'data/*/{table}.parquet' group by {owner} order by {owner};
```

With ObserverBench, the archive is a read-only store:

```python
from observerbench import open_store

{example}
```
"""


class ArchiveContents(NamedTuple):
    """What an archive is made of. `checks` are the standing ones of its episodes.

    `other_runs` have no episodes of their own. They scored these episodes, or have only scalars.
    """

    indexes: Sequence[EpisodeIndex]
    other_runs: Sequence[Log]
    checks: StandingChecks
    license: str | None
    redaction: Redaction


class _Figures(NamedTuple):
    """The counts of some episodes, and the sum of the returns of those that are finished."""

    episodes: int = 0
    steps: int = 0
    finished: int = 0
    reward: float = 0.0

    def including(self, index: EpisodeIndex, chosen: NDArray[np.bool_]) -> "_Figures":
        finished = chosen & index.finished
        return _Figures(
            episodes=self.episodes + int(chosen.sum()),
            steps=self.steps + int(index.lengths[chosen].sum()),
            finished=self.finished + int(finished.sum()),
            reward=sum(index.total_rewards[finished].tolist(), self.reward),
        )

    def cells(self) -> tuple[int, int, int, str]:
        mean = self.reward / self.finished if self.finished else math.nan
        return self.episodes, self.steps, self.finished, "" if math.isnan(mean) else f"{mean:.6g}"


def dataset_card(contents: ArchiveContents, files: Sequence[tuple[Entry, pa.Schema]]) -> str:
    indexes, files = contents.indexes, sorted(files, key=lambda file: _order(file[0]))
    entries = [entry for entry, _ in files]
    first = "episode_starts" if indexes else "scalars"
    shown = Path(min(entries, key=lambda file: (file.table not in STEP_TABLES, file.table != first)).path)
    of_splits: defaultdict[str, _Figures] = defaultdict(_Figures)
    of_runs: defaultdict[str, _Figures] = defaultdict(_Figures)
    games_of_runs: defaultdict[str, set[str]] = defaultdict(set)
    for index in indexes:
        starts = index.starts(["game", "split"])
        games_of_runs[index.run_id].update(starts["game"].unique().to_pylist())
        of_runs[index.run_id] = of_runs[index.run_id].including(index, np.ones(len(index), bool))
        for split in starts["split"].unique().to_pylist():
            of_splits[split] = of_splits[split].including(index, pc.equal(starts["split"], split).to_numpy())
    states = _states(indexes, contents.checks)
    games = sorted(set[str]().union(*games_of_runs.values()))
    return _TEXT.format(
        front=front_matter(files, shown.stem, contents.license),
        title=_text(
            f"Episodes of {', '.join(games) if len(games) <= 4 else f'{len(games)} games'}" if games else "Scalars"
        ),
        episodes=sum(figures.episodes for figures in of_runs.values()),
        steps=sum(figures.steps for figures in of_runs.values()),
        splits=_table(["Split", *_FIGURES], ([name, *of_splits[name].cells()] for name in SPLITS if name in of_splits)),
        runs=_runs(contents, of_runs, games_of_runs),
        left_out="".join(f"\n{_text(note)}\n" for note in export_notes(contents.redaction)),
        verified=sum(len(numbers) for (_, state), numbers in states.items() if state == "verified"),
        checks=_table(["Run", "State", "Episodes"], ([*key, _spans(numbers)] for key, numbers in states.items())),
        tables=_table(["File", "Rows", "Bytes"], ([file.path, file.rows, file.size] for file in entries)),
        table=shown.stem,
        split=shown.parent.name,
        owner="episode_id" if indexes else "run_id",
        example=_example(indexes),
    )


def _example(indexes: Sequence[EpisodeIndex]) -> str:
    if not indexes:
        return 'scalars = open_store(".").sql("from scalars")'
    stepped = next((index for index in indexes if index.lengths.any()), indexes[0])
    return f'arrays = open_store(".").episode("{stepped[int((stepped.lengths > 0).argmax())].id}").arrays()'


def _states(indexes: Sequence[EpisodeIndex], checks: StandingChecks) -> dict[tuple[str, str], Integers]:
    """Return the numbers of the episodes, by their run and their state of verification."""
    found: defaultdict[tuple[str, str], list[Integers]] = defaultdict(list)
    for index in indexes:
        if index not in checks:
            found[index.run_id, _state(None, 0)].append(index.numbers)
            continue
        states = np.array(list(map(_state, checks[index], index.lengths.tolist())), object)
        for state in dict.fromkeys(states):
            found[index.run_id, state].append(index.numbers[states == state])
    return {key: np.concatenate(numbers) for key, numbers in found.items()}


def _state(check: Verification | None, steps: int) -> str:
    if check is None:
        return "not checked"
    if check.ok:
        return "verified" if check.steps_checked == steps else "partly checked"
    return check.outcome.replace("_", " ")


def _order(file: Entry) -> tuple[str, int, str]:
    return file.table or "", _FOLDERS.index(file.path.split("/")[1]), file.path


def _runs(contents: ArchiveContents, figures: Mapping[str, _Figures], games: Mapping[str, set[str]]) -> str:
    rows = []
    for run_id, log in {index.run_id: index.log for index in contents.indexes}.items():
        run = redacted(run_start(log), contents.redaction)
        versions = run.software.package_version, run.software.git_revision, run.software.ale_py_version, run.rom_sha256
        rows.append(
            [run_id, run.task, ", ".join(sorted(games[run_id])), run.policy, *figures[run_id].cells(), *versions]
        )
    names = ["Run", "Task", "Game", "Policy", *_FIGURES, "ObserverBench", "Revision", "ale-py", "ROM SHA-256"]
    return _table(names, rows)


def _spans(numbers: Integers) -> str:
    """Write sorted numbers as in "0000 to 0003, 0007"."""
    gaps = np.flatnonzero(np.diff(numbers) != 1)
    spans = zip(numbers[np.append(0, gaps + 1)].tolist(), numbers[np.append(gaps, -1)].tolist(), strict=True)
    return ", ".join(f"{first:04d}" if first == last else f"{first:04d} to {last:04d}" for first, last in spans)


def _table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[f"{cell:,}" if isinstance(cell, int) else _text(str(cell or "")) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, ["---"] * len(names), *cells])


def _text(text: str) -> str:
    """Escape users' text, so that it is markup neither in Markdown nor in the HTML that Markdown allows."""
    return re.sub(r"[\\`*\[\]<>&|~$]|(?<!\w)_|_(?!\w)", lambda found: f"&#{ord(found[0])};", printable(text))
