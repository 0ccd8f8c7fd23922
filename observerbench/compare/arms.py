"""Grouping runs into the sides of a comparison, and saying when the sides are not comparable."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from observerbench.compare.conditions import conditions, differences, subject
from observerbench.compare.identity import is_custom, observer_metadata, traits
from observerbench.compare.labels import labels_of
from observerbench.compare.samples import Key, RunSamples, Sample
from observerbench.schemas.events.runs import TRAINING_TASK

_KEYS_SHOWN = 6


@dataclass(frozen=True)
class Side:
    """One run, or several of the same experiment on different seeds."""

    label: str
    runs: list[RunSamples]

    @property
    def samples(self) -> list[Sample]:
        return [sample for run in self.runs for sample in run.samples]

    @property
    def counted(self) -> list[Sample]:
        """A repeat is no new evidence."""
        return [sample for sample in self.samples if not sample.repeat]

    @property
    def keys(self) -> set[Key]:
        return _keys(self.runs)

    @property
    def unit(self) -> str:
        """What its samples are paired by."""
        return "episode" if self.runs[0].offline else "seed"

    @property
    def is_training(self) -> bool:
        return self.runs[0].started.task == TRAINING_TASK

    @property
    def pairable(self) -> bool:
        """In training it is mostly the first episodes alone that have seeds, and they say nothing of the rest."""
        return not (self.is_training and any(sample.key is None for sample in self.samples))


def group_runs(runs: Sequence[RunSamples]) -> list[Side]:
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
    return list(map(Side, labels_of([group[0] for group in groups]), groups))


def can_pair(side: Side, baseline: Side) -> bool:
    return side.pairable and baseline.pairable and subject(side.runs[0]) == subject(baseline.runs[0])


def reasons_against(sides: Sequence[Side]) -> Iterator[str]:
    """Why the sides are not comparable. Nothing, if they are."""
    baseline = sides[0]
    for side in sides:
        if is_custom(side.runs[0]):
            name = observer_metadata(side.runs[0])["controller"]["name"]
            yield f"{side.label} used a custom controller, {name!r}, and not the benchmark's."
    for side in sides[1:]:
        if found := list(differences(side.runs[0], baseline.runs[0])):
            yield f"{side.label} has other settings than {baseline.label}: {', '.join(found)}."
        if can_pair(side, baseline) and side.keys != baseline.keys:
            yield _other_keys(side, baseline)


def in_order(keys: Iterable[Key]) -> list[Key]:
    return sorted(keys, key=lambda key: (isinstance(key, str), key))


def listed(items: Sequence[object]) -> str:
    more = len(items) - _KEYS_SHOWN
    return ", ".join(map(str, items[:_KEYS_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def _experiment(run: RunSamples) -> object:
    """Equal for one policy or observer under the same conditions. Each training run makes a policy of its own."""
    if run.started.task == TRAINING_TASK:
        return run.started.run_id
    fixed = conditions(run, of_observer=bool(observer_metadata(run)))
    return run.started.policy, subject(run), bool(run.episodes), traits(run), is_custom(run), fixed


def _extends(group: list[RunSamples], run: RunSamples) -> bool:
    keys, held = _keys([run]), _keys(group)
    return bool(keys and held) and not keys & held


def _keys(runs: Sequence[RunSamples]) -> set[Key]:
    return {sample.key for run in runs for sample in run.samples if sample.key is not None}


def _other_keys(side: Side, baseline: Side) -> str:
    only = [
        f"only {one.label} has {listed(in_order(extra))}"
        for one, other in ((side, baseline), (baseline, side))
        if (extra := one.keys - other.keys)
    ]
    shared = len(side.keys & baseline.keys)
    pairing = f"Differences use the {shared:,} that they share." if shared else "They share none to pair."
    return f"{side.label} has other {side.unit}s than {baseline.label}: {', and '.join(only)}. {pairing}"
