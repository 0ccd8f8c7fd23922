"""Grouping runs into the sides of a comparison, and saying when the sides are not comparable."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from observerbench.compare.conditions import differences, is_custom, observer_metadata, same_experiment
from observerbench.compare.samples import RunSamples, Sample

_SEEDS_SHOWN = 6


@dataclass(frozen=True)
class Side:
    """One run, or several of the same experiment on different seeds."""

    label: str
    runs: list[RunSamples]

    @property
    def samples(self) -> list[Sample]:
        return [sample for run in self.runs for sample in run.samples]

    @property
    def seeds(self) -> set[int]:
        return _seeds(self.runs)


def group_runs(runs: Sequence[RunSamples]) -> list[Side]:
    groups: list[list[RunSamples]] = []
    for run in runs:
        if (group := next((group for group in groups if _extends(group, run)), None)) is None:
            groups.append([run])
        else:
            group.append(run)
    if len(groups) == 1:  # pooling them would leave nothing to compare
        groups = [[run] for run in runs]
    names = Counter(group[0].started.policy for group in groups)
    sides = []
    for group in groups:
        name, run_id = group[0].started.policy, group[0].started.run_id
        sides.append(Side(name if names[name] == 1 else f"{name} ({run_id})", group))
    return sides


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
        if side.seeds != baseline.seeds:
            yield _other_seeds(side, baseline)


def _extends(group: list[RunSamples], run: RunSamples) -> bool:
    seeds, held = _seeds([run]), _seeds(group)
    return bool(seeds and held) and not seeds & held and same_experiment(group[0], run)


def _seeds(runs: Sequence[RunSamples]) -> set[int]:
    return {sample.seed for run in runs for sample in run.samples if sample.seed is not None}


def _other_seeds(side: Side, baseline: Side) -> str:
    only = [
        f"only {one.label} has {_listed(extra)}"
        for one, other in ((side, baseline), (baseline, side))
        if (extra := one.seeds - other.seeds)
    ]
    shared = len(side.seeds & baseline.seeds)
    pairing = f"Differences use the {shared:,} that they share." if shared else "They share none to pair."
    return f"{side.label} has other seeds than {baseline.label}: {', and '.join(only)}. {pairing}"


def _listed(seeds: set[int]) -> str:
    more = len(seeds) - _SEEDS_SHOWN
    return ", ".join(map(str, sorted(seeds)[:_SEEDS_SHOWN])) + (f" and {more:,} more" if more > 0 else "")
