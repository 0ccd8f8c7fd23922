"""The dataset card, in the Hugging Face layout. Every figure and example in it comes from the archive."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from observerbench.datasets.archive.front_matter import front_matter
from observerbench.datasets.batches import Batch, Outline, outlines_of
from observerbench.query.formats import printable
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events import STEP_TABLES
from observerbench.schemas.events.checks import Verification
from observerbench.schemas.redaction import export_notes, redacted
from observerbench.storage.log import Log
from observerbench.storage.manifest import Entry

RUN_FOLDER = "runs"
_FOLDERS = ("train", "development", "test", RUN_FOLDER)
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
select episode_id, count(*) as events from 'data/*/{table}.parquet' group by episode_id order by episode_id;
```

With ObserverBench, the archive is a read-only store:

```python
from observerbench import open_store

arrays = open_store(".").episode("{example}").arrays()
```
"""


class Contents(NamedTuple):
    """What an archive is made of. `scorings` are runs that scored its episodes, and `checks` their standing ones."""

    batches: Sequence[Batch]
    scorings: Sequence[Log]
    checks: Mapping[str, Verification]
    license: str | None
    redaction: Redaction


def dataset_card(contents: Contents, files: Sequence[tuple[Entry, pa.Schema]]) -> str:
    episodes, files = list(outlines_of(contents.batches)), sorted(files, key=lambda file: _order(file[0]))
    entries = [entry for entry, _ in files]
    shown = Path(min(entries, key=lambda file: (file.table not in STEP_TABLES, file.table != "episode_starts")).path)
    states = [_state(outline, contents.checks.get(outline.episode.id)) for outline in episodes]
    games = sorted({outline.game for outline in episodes})
    return _TEXT.format(
        front=front_matter(files, shown.stem, contents.license),
        title=_text(f"Episodes of {', '.join(games) if len(games) <= 4 else f'{len(games)} games'}"),
        episodes=len(episodes),
        steps=sum(outline.steps for outline in episodes),
        splits=_splits(episodes),
        runs=_runs(episodes, contents.redaction),
        left_out="".join(f"\n{_text(note)}\n" for note in export_notes(contents.redaction)),
        verified=states.count("verified"),
        checks=_checks(episodes, states),
        tables=_table(["File", "Rows", "Bytes"], ([file.path, file.rows, file.size] for file in entries)),
        table=shown.stem,
        split=shown.parent.name,
        example=next((outline for outline in episodes if outline.steps), episodes[0]).episode.id,
    )


def _state(outline: Outline, check: Verification | None) -> str:
    if check is None:
        return "not checked"
    if check.ok:
        return "verified" if check.steps_checked == outline.steps else "partly checked"
    return check.outcome.replace("_", " ")


def _order(file: Entry) -> tuple[str, int, str]:
    return file.table or "", _FOLDERS.index(file.path.split("/")[1]), file.path


def _splits(episodes: Sequence[Outline]) -> str:
    groups = {split: [outline for outline in episodes if outline.split == split] for split in _FOLDERS}
    return _table(["Split", *_FIGURES], ([split, *_figures(group)] for split, group in groups.items() if group))


def _runs(episodes: Sequence[Outline], redaction: Redaction) -> str:
    rows = []
    for run_id, members in groupby(episodes, lambda outline: outline.episode.log.name):
        group = list(members)
        run = redacted(group[0].episode.run, redaction)
        games = ", ".join(sorted({outline.game for outline in group}))
        versions = run.software.package_version, run.software.git_revision, run.software.ale_py_version, run.rom_sha256
        rows.append([run_id, run.task, games, run.policy, *_figures(group), *versions])
    names = ["Run", "Task", "Game", "Policy", *_FIGURES, "ObserverBench", "Revision", "ale-py", "ROM SHA-256"]
    return _table(names, rows)


def _figures(episodes: Sequence[Outline]) -> tuple[int, int, int, str]:
    rewards = [outline.total_reward for outline in episodes if outline.finished]
    mean = sum(rewards) / len(rewards) if rewards else math.nan
    steps = sum(outline.steps for outline in episodes)
    return len(episodes), steps, len(rewards), "" if math.isnan(mean) else f"{mean:.6g}"


def _checks(episodes: Sequence[Outline], states: Sequence[str]) -> str:
    numbers: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for outline, state in zip(episodes, states, strict=True):
        run_id, _, number = outline.episode.id.partition("-")
        numbers[run_id, state].append(int(number))
    return _table(["Run", "State", "Episodes"], ([*key, _spans(found)] for key, found in numbers.items()))


def _spans(numbers: Sequence[int]) -> str:
    """As in "0000 to 0003, 0007"."""
    spans = [[number for _, number in span] for _, span in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{span[0]:04d}" + (f" to {span[-1]:04d}" if len(span) > 1 else "") for span in spans)


def _table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[f"{cell:,}" if isinstance(cell, int) else _text(str(cell or "")) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, ["---"] * len(names), *cells])


def _text(text: str) -> str:
    """Users' names stay text, in Markdown and in the HTML that it allows."""
    return re.sub(r"[\\`*\[\]<>&|~$]|(?<!\w)_|_(?!\w)", lambda found: f"&#{ord(found[0])};", printable(text))
