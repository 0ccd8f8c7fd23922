"""The arms of a comparison, which of them stand side by side in each game, and when they are not comparable."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from observerbench.compare.conditions import differences, subject
from observerbench.compare.experiments import TrainingTrial
from observerbench.compare.identity import is_custom, observer_metadata
from observerbench.compare.samples import PairingKey, RunSamples, Sample
from observerbench.compare.wording import listed
from observerbench.schemas.events.runs import BRANCH_TASK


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
class ArmsInGame:
    """The arms that played one game, each with its runs of that game. `baseline` is the first arm, if it played.

    `game` is None if no arm has several games. All arms are then taken together, even if they played different games.
    """

    game: str | None
    arms: list[ArmRuns]
    baseline: ArmRuns | None

    def against_baseline(self, arm: ArmRuns) -> ArmRuns | None:
        """Return the baseline, if this is another arm that played the same game."""
        is_rival = self.baseline is not None and arm is not self.baseline and arm.subjects == self.baseline.subjects
        return self.baseline if is_rival else None

    def paired_with(self, arm: ArmRuns) -> ArmRuns | None:
        """Return the baseline, if this arm's samples can be paired with the baseline's."""
        baseline = self.against_baseline(arm)
        return None if baseline is None or arm.is_training or baseline.is_training else baseline


def arms_per_game(arms: Sequence[ArmRuns]) -> list[ArmsInGame]:
    """Split the arms by game, so that no mean is over raw scores of different games."""
    if all(len(arm.subjects) == 1 for arm in arms):
        return [ArmsInGame(None, list(arms), arms[0])]
    runs: defaultdict[str, defaultdict[str, list[RunSamples]]] = defaultdict(lambda: defaultdict(list))
    for arm in arms:
        for run in arm.runs:
            runs[subject(run)][arm.label].append(run)
    per_game = []
    for game, of_arms in sorted(runs.items()):
        own = [ArmRuns(label, some) for label, some in of_arms.items()]
        per_game.append(ArmsInGame(game, own, own[0] if own[0].label == arms[0].label else None))
    return per_game


def notes_per_game(per_game: Sequence[ArmsInGame], notes_of: Callable[[ArmsInGame], Iterable[str]]) -> list[str]:
    """Return each distinct note once. One that holds for only some of the games begins by naming them."""
    games = defaultdict(list)
    for in_game in per_game:
        for sentence in dict.fromkeys(notes_of(in_game)):
            games[sentence].append(in_game.game)
    return [text if len(own) == len(per_game) else f"In {listed(own)}: {text}" for text, own in games.items()]


def reasons_against(per_game: Sequence[ArmsInGame], arms: Sequence[ArmRuns]) -> list[str]:
    """Return each reason why the arms are not comparable."""
    reasons = notes_per_game(per_game, _reasons_in)
    if per_game[0].game is not None:
        apart = (arm for arm in arms[1:] if set(arm.subjects).isdisjoint(arms[0].subjects))
        reasons += [f"{arm.label} has no game in common with {arms[0].label}." for arm in apart]
    return reasons


def pairing_keys(runs: Sequence[RunSamples]) -> set[PairingKey]:
    return {sample.key for run in runs for sample in run.samples if sample.key is not None}


def in_order(keys: Iterable[PairingKey]) -> list[PairingKey]:
    return sorted(keys, key=lambda key: (isinstance(key, str), key))


def _reasons_in(in_game: ArmsInGame) -> Iterator[str]:
    first = in_game.arms[0]
    for arm in in_game.arms:
        if is_custom(arm.runs[0]):
            name = observer_metadata(arm.runs[0])["controller"]["name"]
            yield f"{arm.label} used a custom controller, {name!r}, and not the benchmark's."
        if found := list(dict.fromkeys(phrase for run in arm.runs[1:] for phrase in differences(run, arm.runs[0]))):
            yield f"{arm.label} pools runs of different settings: {listed(found)}."
    for arm in in_game.arms[1:]:
        if found := list(differences(arm.runs[0], first.runs[0])):
            yield f"{arm.label} has other settings than {first.label}: {', '.join(found)}."
        own, base = (" and ".join(sorted(filter(None, each.reward_sources))) for each in (arm, first))
        if own and base and own != base:
            yield f"{arm.label} has another reward_source than {first.label}: {own} against {base}."
        if in_game.paired_with(arm) and arm.keys != first.keys:
            yield _other_keys(arm, first)
    yield from _other_splits(in_game.arms)


def _other_splits(arms: Sequence[ArmRuns]) -> Iterator[str]:
    """Yield a reason if the training runs are not all scored on one split, as when only some were evaluated."""
    splits = {
        arm.label: sorted({run.training.split for run in arm.runs if run.training and run.training.averaged})
        for arm in arms
    }
    if len({split for own in splits.values() for split in own}) > 1:
        described = listed([f"{label} on {' and '.join(own)}" for label, own in splits.items() if own])
        yield f"The runs are scored on different splits: {described}. Choose one, as with: --where \"split = 'train'\""


def _other_keys(arm: ArmRuns, baseline: ArmRuns) -> str:
    shared = len(arm.keys & baseline.keys)
    pairing = f"Differences use the {shared:,} that they share." if shared else "They share none to pair."
    if all(run.started.task == BRANCH_TASK for run in (*arm.runs, *baseline.runs)):  # no user chose their seeds
        if not shared:
            return f"{arm.label} has no root in common with {baseline.label}. {pairing}"
        counts = f"{len(arm.keys):,} against {len(baseline.keys):,}"
        return f"{arm.label} has other samples than {baseline.label}: {counts}. {pairing}"
    only = [
        f"only {one.label} has {listed(in_order(extra))}"
        for one, other in ((arm, baseline), (baseline, arm))
        if (extra := one.keys - other.keys)
    ]
    return f"{arm.label} has other {arm.unit}s than {baseline.label}: {', and '.join(only)}. {pairing}"
