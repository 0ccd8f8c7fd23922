"""The arms of a comparison, which of them stand side by side in each game, and when they are not comparable."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from observerbench.compare.conditions import differences, subject
from observerbench.compare.experiments import TrainingTrial
from observerbench.compare.identity import is_custom, observer_metadata
from observerbench.compare.samples import PairingKey, RunSamples, Sample
from observerbench.compare.wording import listed


@dataclass(frozen=True)
class ArmRuns:
    """The runs of one arm: one run, or several of the same experiment on different seeds and tasks.

    `trials` describe them, if they are training runs. The `replaced` did not finish, and were started again.
    """

    label: str
    runs: list[RunSamples]
    trials: list[TrainingTrial] = field(default_factory=list)
    replaced: list[RunSamples] = field(default_factory=list)

    @property
    def samples(self) -> list[Sample]:
        return [sample for run in self.runs for sample in run.samples]

    @property
    def counted(self) -> list[Sample]:
        """The samples that count, which are all but the repeats."""
        return [sample for sample in self.samples if not sample.repeat]

    @property
    def keys(self) -> set[PairingKey]:
        return pairing_keys(self.runs)

    @property
    def reward_sources(self) -> Counter[str]:
        return sum((run.reward_sources for run in self.runs), Counter[str]())

    @property
    def unit(self) -> str:
        """The word for what its samples are paired by."""
        return "episode" if self.runs[0].offline else "seed"

    @property
    def is_training(self) -> bool:
        """Whether its samples are training runs. Those are independent, and are never paired."""
        return self.runs[0].training is not None

    @property
    def subjects(self) -> list[str]:
        return list(dict.fromkeys(map(subject, self.runs)))


@dataclass(frozen=True)
class Contest:
    """Arms that stand side by side, each with its runs of one game. `baseline` is the first arm, if it is among them.

    `game` is None if no arm has several games. All arms are then in one contest, even if they played different games.
    """

    game: str | None
    sides: list[ArmRuns]
    baseline: ArmRuns | None

    def against_baseline(self, side: ArmRuns) -> ArmRuns | None:
        """Return the baseline, if this is another arm that played the same game."""
        is_rival = self.baseline is not None and side is not self.baseline and side.subjects == self.baseline.subjects
        return self.baseline if is_rival else None

    def paired_with(self, side: ArmRuns) -> ArmRuns | None:
        """Return the baseline, if this arm's samples can be paired with its."""
        baseline = self.against_baseline(side)
        return None if baseline is None or side.is_training or baseline.is_training else baseline


def contests_of(sides: Sequence[ArmRuns]) -> list[Contest]:
    """Part the arms by game, so that no mean is over raw scores of different games."""
    if all(len(side.subjects) == 1 for side in sides):
        return [Contest(None, list(sides), sides[0])]
    runs: defaultdict[str, defaultdict[str, list[RunSamples]]] = defaultdict(lambda: defaultdict(list))
    for side in sides:
        for run in side.runs:
            runs[subject(run)][side.label].append(run)
    contests = []
    for game, of_arms in sorted(runs.items()):
        own = [ArmRuns(label, some) for label, some in of_arms.items()]
        contests.append(Contest(game, own, own[0] if own[0].label == sides[0].label else None))
    return contests


def said_of_each(contests: Sequence[Contest], say: Callable[[Contest], Iterable[str]]) -> list[str]:
    """Return the sentences that `say` has for the contests. Each comes once, after the games that it is true of."""
    games = defaultdict(list)
    for contest in contests:
        for sentence in dict.fromkeys(say(contest)):
            games[sentence].append(contest.game)
    return [text if len(own) == len(contests) else f"In {listed(own)}: {text}" for text, own in games.items()]


def reasons_against(contests: Sequence[Contest], sides: Sequence[ArmRuns]) -> list[str]:
    """Return each reason why the arms are not comparable."""
    reasons = said_of_each(contests, _reasons_in)
    if contests[0].game is not None:
        apart = (side for side in sides[1:] if set(side.subjects).isdisjoint(sides[0].subjects))
        reasons += [f"{side.label} has no game in common with {sides[0].label}." for side in apart]
    return reasons


def pairing_keys(runs: Sequence[RunSamples]) -> set[PairingKey]:
    return {sample.key for run in runs for sample in run.samples if sample.key is not None}


def in_order(keys: Iterable[PairingKey]) -> list[PairingKey]:
    return sorted(keys, key=lambda key: (isinstance(key, str), key))


def _reasons_in(contest: Contest) -> Iterator[str]:
    first = contest.sides[0]
    for side in contest.sides:
        if is_custom(side.runs[0]):
            name = observer_metadata(side.runs[0])["controller"]["name"]
            yield f"{side.label} used a custom controller, {name!r}, and not the benchmark's."
        if found := list(dict.fromkeys(phrase for run in side.runs[1:] for phrase in differences(run, side.runs[0]))):
            yield f"{side.label} pools runs of different settings: {listed(found)}."
    for side in contest.sides[1:]:
        if found := list(differences(side.runs[0], first.runs[0])):
            yield f"{side.label} has other settings than {first.label}: {', '.join(found)}."
        own, base = (" and ".join(sorted(filter(None, each.reward_sources))) for each in (side, first))
        if own and base and own != base:
            yield f"{side.label} has another reward_source than {first.label}: {own} against {base}."
        if contest.paired_with(side) and side.keys != first.keys:
            yield _other_keys(side, first)
    yield from _other_splits(contest.sides)


def _other_splits(sides: Sequence[ArmRuns]) -> Iterator[str]:
    """Yield a reason if the training runs are not all scored on one split, as when only some were evaluated."""
    splits = {
        side.label: sorted({run.training.split for run in side.runs if run.training and run.training.averaged})
        for side in sides
    }
    if len({split for own in splits.values() for split in own}) > 1:
        told = listed([f"{label} on {' and '.join(own)}" for label, own in splits.items() if own])
        yield f"The runs are scored on different splits: {told}. Choose one, as with: --where \"split = 'train'\""


def _other_keys(side: ArmRuns, baseline: ArmRuns) -> str:
    only = [
        f"only {one.label} has {listed(in_order(extra))}"
        for one, other in ((side, baseline), (baseline, side))
        if (extra := one.keys - other.keys)
    ]
    shared = len(side.keys & baseline.keys)
    pairing = f"Differences use the {shared:,} that they share." if shared else "They share none to pair."
    return f"{side.label} has other {side.unit}s than {baseline.label}: {', and '.join(only)}. {pairing}"
