"""Naming arms: by their policy, and where that is not enough by what differs."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from observerbench.compare.conditions import conditions, subject
from observerbench.compare.identity import Traits, observer_metadata, traits
from observerbench.compare.samples import RunSamples
from observerbench.schemas.credentials import without_homes

_MOST_KEYS = 3
_VALUE_WIDTH = 28


def labels_of(runs: Sequence[RunSamples]) -> list[str]:
    """A different one for each."""
    labels = [run.started.policy for run in runs]
    for name in dict.fromkeys(labels):
        places = [place for place, run in enumerate(runs) if run.started.policy == name]
        for place, words in zip(places, _differing([_facts(runs[place]) for place in places]), strict=True):
            labels[place] = " ".join([without_homes(name), *words])
    counts = Counter(labels)
    return [
        label if counts[label] == 1 else f"{label} ({run.started.run_id})"
        for label, run in zip(labels, runs, strict=True)
    ]


def _facts(run: RunSamples) -> Traits:
    fixed = conditions(run, of_observer=bool(observer_metadata(run)))
    fixed.pop("controller", None)
    return (
        traits(run)
        | {("task", "game" if run.games else "task"): subject(run)}
        | {("task", key): value for key, value in fixed.items()}
    )


def _differing(arms: list[Traits]) -> list[list[str]]:
    """For each arm, `key=value` for the first few facts that tell more of the arms apart."""
    words: list[list[str]] = [[] for _ in arms]
    used = 0
    for key in dict.fromkeys(key for arm in arms for key in arm):
        texts = _shortened([_text(arm[key]) if key in arm else None for arm in arms])
        more = [own + ([] if text is None else [f"{key[1]}={text}"]) for own, text in zip(words, texts, strict=True)]
        if used < _MOST_KEYS and len(set(map(tuple, more))) > len(set(map(tuple, words))):
            words, used = more, used + 1
    return words


def _text(value: Any) -> str:
    return without_homes(value if isinstance(value, str) else json.dumps(value, sort_keys=True).removesuffix(".0"))


def _shortened(texts: list[str | None]) -> list[str | None]:
    """Long ones start at the word in which they first differ."""
    given = [text for text in texts if text is not None]
    long = len(set(given)) > 1 and max(map(len, given)) > _VALUE_WIDTH
    shared = os.path.commonprefix(given) if long else ""  # noqa: RUF071
    start = max(shared.rfind(" ") + 1, len(shared) - _VALUE_WIDTH // 2)
    return [text and _cut("…" * bool(start) + text[start:]) for text in texts]


def _cut(text: str) -> str:
    short = text if len(text) <= _VALUE_WIDTH else text[: _VALUE_WIDTH - 1] + "…"
    return short if short.split() == [short] else json.dumps(short, ensure_ascii=False)
