"""Giving each arm of a comparison a label of its own."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from observerbench.compare.identity import Traits
from observerbench.schemas.credentials import without_homes
from observerbench.schemas.text import shortened

_MOST_KEYS = 3
_VALUE_WIDTH = 28


def distinct_labels(names: Sequence[str], facts: Sequence[Traits], run_ids: Sequence[str]) -> list[str]:
    """Return each arm's name, and where that is not enough the facts that differ, or failing those its run's id."""
    labels = list(names)
    for name in dict.fromkeys(names):
        places = [place for place, other in enumerate(names) if other == name]
        for place, words in zip(places, _differing([facts[place] for place in places]), strict=True):
            labels[place] = " ".join([without_homes(name), *words])
    counts = Counter(labels)
    return [
        label if counts[label] == 1 else f"{label} ({run_id})" for label, run_id in zip(labels, run_ids, strict=True)
    ]


def _differing(arms: list[Traits]) -> list[list[str]]:
    """Return, for each arm, `key=value` for the first few facts that tell more of the arms apart."""
    words: list[list[str]] = [[] for _ in arms]
    used = 0
    for key in dict.fromkeys(key for arm in arms for key in arm):
        texts = _shortened([value_text(arm[key]) if key in arm else None for arm in arms])
        more = [own + ([] if text is None else [f"{key[1]}={text}"]) for own, text in zip(words, texts, strict=True)]
        if used < _MOST_KEYS and len(set(map(tuple, more))) > len(set(map(tuple, words))):
            words, used = more, used + 1
    return words


def value_text(value: Any) -> str:
    """Return a setting's value as a label shows it."""
    return without_homes(value if isinstance(value, str) else json.dumps(value, sort_keys=True).removesuffix(".0"))


def _shortened(texts: list[str | None]) -> list[str | None]:
    """Shorten long texts, starting each at the word in which they first differ."""
    given = [text for text in texts if text is not None]
    long = len(set(given)) > 1 and max(map(len, given)) > _VALUE_WIDTH
    shared = os.path.commonprefix(given) if long else ""  # noqa: RUF071
    start = max(shared.rfind(" ") + 1, len(shared) - _VALUE_WIDTH // 2)
    ellipsis = "…" if start else ""
    return [_cut(ellipsis + text[start:]) if text else text for text in texts]


def _cut(text: str) -> str:
    short = shortened(text, _VALUE_WIDTH)
    return short if short.split() == [short] else json.dumps(short, ensure_ascii=False)
