"""Grouping runs into the arms of a comparison, naming the arms, and saying when they are not comparable."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from observerbench.compare.conditions import conditions, differences, subject
from observerbench.compare.identity import Traits, is_custom, observer_metadata, traits
from observerbench.compare.samples import PairingKey, RunSamples, Sample
from observerbench.schemas.credentials import without_homes
from observerbench.schemas.events.runs import TRAINING_TASK

_KEYS_SHOWN = 6


@dataclass(frozen=True)
class ArmRuns:
    """The runs of one arm: one run, or several of the same experiment on different seeds."""

    label: str
    runs: list[RunSamples]

    @property
    def samples(self) -> list[Sample]:
        return [sample for run in self.runs for sample in run.samples]

    @property
    def counted(self) -> list[Sample]:
        """The samples that count, which are all but the repeats."""
        return [sample for sample in self.samples if not sample.repeat]

    @property
    def keys(self) -> set[PairingKey]:
        return _keys(self.runs)

    @property
    def reward_sources(self) -> Counter[str]:
        return sum((run.reward_sources for run in self.runs), Counter[str]())

    @property
    def unit(self) -> str:
        """The word for what its samples are paired by."""
        return "episode" if self.runs[0].offline else "seed"

    @property
    def is_training(self) -> bool:
        return self.runs[0].started.task == TRAINING_TASK

    @property
    def pairable(self) -> bool:
        """Whether its samples can be paired. In training mostly just the first episodes have seeds."""
        return not (self.is_training and any(sample.key is None for sample in self.samples))


def group_runs(runs: Sequence[RunSamples]) -> list[ArmRuns]:
    """Pool the runs of one experiment that have different seeds, unless that would leave only one arm."""
    groups: list[list[RunSamples]] = []
    experiments: list[object] = []
    for run in runs:
        own = _experiment(run)
        alike = (group for group, other in zip(groups, experiments, strict=True) if other == own)
        if (group := next((group for group in alike if _extends(group, run)), None)) is None:
            groups.append([run])
            experiments.append(own)
        else:
            group.append(run)
    if len(groups) == 1:  # pooling them would leave nothing to compare
        groups = [[run] for run in runs]
    return list(map(ArmRuns, labels_of([group[0] for group in groups]), groups))


def can_pair(side: ArmRuns, baseline: ArmRuns) -> bool:
    return side.pairable and baseline.pairable and subject(side.runs[0]) == subject(baseline.runs[0])


def reasons_against(sides: Sequence[ArmRuns]) -> Iterator[str]:
    """Yield each reason why the arms are not comparable."""
    baseline = sides[0]
    for side in sides:
        if is_custom(side.runs[0]):
            name = observer_metadata(side.runs[0])["controller"]["name"]
            yield f"{side.label} used a custom controller, {name!r}, and not the benchmark's."
    for side in sides[1:]:
        if found := list(differences(side.runs[0], baseline.runs[0])):
            yield f"{side.label} has other settings than {baseline.label}: {', '.join(found)}."
        own, base = (" and ".join(sorted(filter(None, each.reward_sources))) for each in (side, baseline))
        if own and base and own != base:
            yield f"{side.label} has another reward_source than {baseline.label}: {own} against {base}."
        if can_pair(side, baseline) and side.keys != baseline.keys:
            yield _other_keys(side, baseline)


def in_order(keys: Iterable[PairingKey]) -> list[PairingKey]:
    return sorted(keys, key=lambda key: (isinstance(key, str), key))


def listed(items: Sequence[object]) -> str:
    more = len(items) - _KEYS_SHOWN
    return ", ".join(map(str, items[:_KEYS_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def _experiment(run: RunSamples) -> object:
    """Return a value that is equal for runs of one policy or observer under the same conditions.

    Each training run makes a policy of its own.
    """
    if run.started.task == TRAINING_TASK:
        return run.started.run_id
    fixed = conditions(run, of_observer=bool(observer_metadata(run)))
    sources = set(run.reward_sources)
    return run.started.policy, subject(run), bool(run.episodes), traits(run), is_custom(run), fixed, sources


def _extends(group: list[RunSamples], run: RunSamples) -> bool:
    keys, held = _keys([run]), _keys(group)
    return bool(keys and held) and not keys & held


def _keys(runs: Sequence[RunSamples]) -> set[PairingKey]:
    return {sample.key for run in runs for sample in run.samples if sample.key is not None}


def _other_keys(side: ArmRuns, baseline: ArmRuns) -> str:
    only = [
        f"only {one.label} has {listed(in_order(extra))}"
        for one, other in ((side, baseline), (baseline, side))
        if (extra := one.keys - other.keys)
    ]
    shared = len(side.keys & baseline.keys)
    pairing = f"Differences use the {shared:,} that they share." if shared else "They share none to pair."
    return f"{side.label} has other {side.unit}s than {baseline.label}: {', and '.join(only)}. {pairing}"


_MOST_KEYS = 3
_VALUE_WIDTH = 28


def labels_of(runs: Sequence[RunSamples]) -> list[str]:
    """Return a different label for each run: its name or its policy's, and where that is not enough, what differs."""
    names = [run.started.name or run.started.policy for run in runs]
    labels = list(names)
    for name in dict.fromkeys(names):
        places = [place for place, other in enumerate(names) if other == name]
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
    """Return, for each arm, `key=value` for the first few facts that tell more of the arms apart."""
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
    """Shorten long texts, starting each at the word in which they first differ."""
    given = [text for text in texts if text is not None]
    long = len(set(given)) > 1 and max(map(len, given)) > _VALUE_WIDTH
    shared = os.path.commonprefix(given) if long else ""  # noqa: RUF071
    start = max(shared.rfind(" ") + 1, len(shared) - _VALUE_WIDTH // 2)
    ellipsis = "…" if start else ""
    return [text and _cut(ellipsis + text[start:]) for text in texts]


def _cut(text: str) -> str:
    short = text if len(text) <= _VALUE_WIDTH else text[: _VALUE_WIDTH - 1] + "…"
    return short if short.split() == [short] else json.dumps(short, ensure_ascii=False)
