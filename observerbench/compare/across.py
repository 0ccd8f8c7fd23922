"""Comparing arms across tasks: their normalised scores in the tasks that all have, and the statistics of those."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from observerbench.compare.aggregates import Floats, aggregates, probability_of_improvement
from observerbench.compare.normalizing import ScoreRanges
from observerbench.compare.scores import Aggregate, Improvement, Score
from observerbench.compare.wording import listed
from observerbench.schemas.errors import InputError


class ScoreTable(NamedTuple):
    """One metric in the `games` that every arm has. `scores` has, for each arm and game, each sample's score.

    `notes` name the games that are left out.
    """

    metric: str
    games: list[str]
    scores: dict[str, list[Floats]]
    notes: list[str]

    def aggregates(self) -> Iterator[Aggregate]:
        for arm, tasks in self.scores.items():
            for statistic, estimate in aggregates(tasks).items():
                yield Aggregate(arm, statistic, *estimate, metric=self.metric)

    def improvements(self) -> Iterator[Improvement]:
        (baseline, base), *others = self.scores.items()
        for arm, tasks in others:
            yield Improvement(arm, baseline, *probability_of_improvement(tasks, base), metric=self.metric)


def score_table(metric: str, arms: Sequence[str], scores: Sequence[Score], ranges: ScoreRanges | None) -> ScoreTable:
    """Gather a metric's finished samples, normalised if there are `ranges`."""
    values: defaultdict[str, dict[str, Floats]] = defaultdict(dict)
    for score in scores:
        if score.metric == metric and score.ending == "finished" and score.n:
            values[score.game][score.arm] = np.array(score.values)
    notes = []
    if ranges is not None:
        values, unknown = _normalised(values, ranges)
        if unknown:
            notes.append(f"There is no range to normalise {listed(unknown)} with, so it is in no aggregate.")
    games = [game for game, of_arms in values.items() if len(of_arms) == len(arms)]
    if len(values) > 1 or ranges is not None:
        notes += [
            f"{arm}: no finished {metric} in {listed(lacking)}, which is therefore in no arm's statistics across tasks."
            for arm in arms
            if (lacking := [game for game, of_arms in values.items() if arm not in of_arms])
        ]
    if ranges is not None and not games:
        notes.append(
            f"There are no aggregates of {metric}, as there is no game that every arm has finished. "
            "If an algorithm has other settings in each game, name it with --group."
        )
    table = {arm: [values[game][arm] for game in games] for arm in arms}
    if ranges is not None:
        notes += [
            f"{arm}: its tasks have from {min(sizes)} to {max(sizes)} samples, and those with more weigh more in the "
            "IQM, the optimality gap and the profile."
            for arm, tasks in table.items()
            if len(sizes := {len(task) for task in tasks}) > 1
        ]
    return ScoreTable(metric, games, table, notes)


def _normalised(
    values: dict[str, dict[str, Floats]], ranges: ScoreRanges
) -> tuple[defaultdict[str, dict[str, Floats]], list[str]]:
    """Return the normalised values of the games that have a range, and the names of the others."""
    found: defaultdict[str, dict[str, Floats]] = defaultdict(dict)
    for game, of_arms in values.items():
        if (one := ranges.of(game)) is not None:
            found[game] = {arm: (raw - one.low) / (one.high - one.low) for arm, raw in of_arms.items()}
    if values and not found:
        raise InputError(
            f"The table to normalise with has none of the games {listed(list(values))}. "
            f"It has {listed(ranges.games) or 'no rows'}."
        )
    return found, [game for game in values if game not in found]
