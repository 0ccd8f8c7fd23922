"""The dataset card, in the Hugging Face layout. Every figure and example in it comes from the archive."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import yaml

from observerbench.query.formats import printable
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.schemas.events.checks import Verification
from observerbench.storage.manifest import Entry

CARD = "README.md"
RUN_FOLDER = "runs"
_FOLDERS = ("train", "development", "test", RUN_FOLDER)

_TEXT = """\
---
{front}---

# {title}

{episodes:,} episodes and {steps:,} steps, recorded with ObserverBench.
`manifest.json` has the SHA-256 of every other file.
Atari pixels are not stored: ObserverBench regenerates them from the recorded inputs, and checks them against digests.

{splits}

## Runs

{runs}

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


def dataset_card(episodes: Sequence[EpisodeLog], files: Sequence[Entry], checks: Mapping[str, Verification]) -> str:
    example = next((episode for episode in episodes if len(episode)), episodes[0])
    table = example.step_table if len(example) else "episode_starts"
    states = {episode.id: _state(episode, checks.get(episode.id)) for episode in episodes}
    games: set[str] = set()
    splits: defaultdict[str, list[EpisodeLog]] = defaultdict(list)
    unfinished: Counter[str] = Counter()
    for episode in episodes:  # in one pass, as each reads the episodes' starts and ends again
        games.add(episode.start.game)
        splits[episode.start.split].append(episode)
        unfinished[episode.start.split] += not episode.complete
    front = {"tags": ["reinforcement-learning", "observerbench"], "configs": _configs(files, table)}
    return _TEXT.format(
        front=yaml.safe_dump(front, sort_keys=False),
        title=_text(f"Episodes of {', '.join(sorted(games)) if len(games) <= 4 else f'{len(games)} games'}"),
        episodes=len(episodes),
        steps=sum(map(len, episodes)),
        splits=_splits(splits, unfinished),
        runs=_runs(episodes),
        verified=list(states.values()).count("verified"),
        checks=_checks(episodes, states),
        tables=_table(
            ["File", "Rows", "Bytes"], ([file.path, file.rows, file.size] for file in sorted(files, key=_order))
        ),
        table=table,
        split=example.start.split,
        example=example.id,
    )


def _state(episode: EpisodeLog, check: Verification | None) -> str:
    if check is None:
        return "not checked"
    if check.ok:
        return "verified" if check.steps_checked == len(episode) else "partly checked"
    return check.outcome.replace("_", " ")


def _order(file: Entry) -> tuple[str, int, str]:
    return file.table or "", _FOLDERS.index(file.path.split("/")[1]), file.path


def _configs(files: Sequence[Entry], default: str) -> list[dict[str, Any]]:
    tables: defaultdict[str, list[Entry]] = defaultdict(list)
    for file in sorted(files, key=_order):
        tables[Path(file.path).stem].append(file)
    return [
        {
            "config_name": name,
            **({"default": True} if name == default else {}),
            # `datasets` keys its cache by the card and the folder's name, and would else serve an earlier archive.
            "description": f"Files with SHA-256 {', '.join(file.sha256[:16] for file in group)}",
            "data_files": [{"split": Path(file.path).parent.name, "path": file.path} for file in group],
        }
        for name, group in tables.items()
    ]


def _splits(groups: Mapping[str, Sequence[EpisodeLog]], unfinished: Mapping[str, int]) -> str:
    return _table(
        ["Split", "Episodes", "Steps", "Mean total reward", "Unfinished"],
        ([split, *_figures(groups[split]), unfinished[split]] for split in _FOLDERS if split in groups),
    )


def _runs(episodes: Sequence[EpisodeLog]) -> str:
    rows = []
    for run_id, members in groupby(episodes, lambda episode: episode.log.name):
        group = list(members)
        run, software = group[0].run, group[0].run.software
        versions = software.package_version, software.git_revision, software.ale_py_version, run.rom_sha256
        rows.append([run_id, run.task, group[0].start.game, run.policy, *_figures(group), *versions])
    names = "Run, Task, Game, Policy, Episodes, Steps, Mean total reward, ObserverBench, Revision, ale-py, ROM SHA-256"
    return _table(names.split(", "), rows)


def _figures(episodes: Sequence[EpisodeLog]) -> tuple[int, int, str]:
    mean = sum(episode.totals.total_reward for episode in episodes) / len(episodes)
    return len(episodes), sum(map(len, episodes)), f"{mean:.6g}"


def _checks(episodes: Sequence[EpisodeLog], states: Mapping[str, str]) -> str:
    numbers: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for episode in episodes:
        numbers[episode.log.name, states[episode.id]].append(int(episode.id.partition("-")[2]))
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
