"""`compare_runs`: each arm's means in each game, its differences from the baseline, and its statistics across games."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from observerbench.compare.across import ScoreTable, score_table
from observerbench.compare.arms import ArmRuns, ArmsInGame, arms_per_game, in_order, reasons_against
from observerbench.compare.bootstrap import difference_interval, mean_interval
from observerbench.compare.grouping import group_runs
from observerbench.compare.normalizing import Normalize, ScoreRanges
from observerbench.compare.notes import notes_on, notes_on_choice
from observerbench.compare.reading import RunsRead, read_runs
from observerbench.compare.result import Comparison
from observerbench.compare.samples import AGENT_RETURN_PREFIX, WRAPPED_RETURN, PairingKey
from observerbench.compare.scores import Arm, Score
from observerbench.compare.training_notes import notes_on_training
from observerbench.compare.wording import listed
from observerbench.schemas.errors import InputError, suggestion
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath

ScoredEnding = Literal["finished", "cut"]

_SCORED: tuple[ScoredEnding, ...] = ("finished", "cut")


class ComparisonReport(NamedTuple):
    """A comparison, with what its page draws: the arms' runs in each game, and the `normalised` scores."""

    comparison: Comparison
    per_game: list[ArmsInGame]
    headline_metrics: list[str]
    normalised: list[ScoreTable]


def compare_runs(
    *ids: str,
    where: str | None = None,
    metrics: str | Sequence[str] = (),
    store: StorePath | Sequence[StorePath] | None = None,
    group: str | Sequence[str] | None = None,
    last: int = 100,
    normalize: Normalize | None = None,
) -> Comparison:
    """Set the runs or episodes that `ids` name, or else all, side by side. The first is the baseline.

    Args:
        ids: Ids of runs or of episodes.
        where: A filter on the `episodes` view.
        metrics: By default every metric that all the arms have. A numeric extra's name gives its sum in each episode.
        store: One store, or several.
        group: What makes an arm: `config.KEY`, `labels.KEY`, `policy`, `name` or `run`, or several of those. By
            default, runs that differ only in their seeds form one arm, and so do training runs on different tasks.
        last: A training run's score is the mean of this many of its last episodes, from evaluation where it has any.
        normalize: The scores that count as 0 and 1 in each game, for `aggregates`. It is `"atari"` for those of random
            and human play, a CSV file with the columns `game`, `low` and `high`, or a mapping from game to the two.

    Returns:
        The arms, their scores in each game and across games, and whether they are comparable.

    Raises:
        InputError: An id, a metric or a key is unknown, or `normalize` is not valid or has none of the games.
        DamagedError: A chosen run cannot be read.

    Example:
        >>> runs = [record("atari_freeway", hold=hold, max_steps=10) for hold in (4, 8)]
        >>> [arm.label for arm in compare_runs(runs[0].run_id, runs[1].run_id).arms]
        ['random hold=4', 'random hold=8']
    """
    if not all(isinstance(name, str) for name in ids):
        raise InputError(f"Give each run by its id, as in compare_runs(a.run_id, b.run_id), found {ids!r}.")
    if isinstance(last, bool) or not isinstance(last, int) or last < 1:
        raise InputError(f"last must be a whole number of episodes, 1 or more, found {last!r}.")
    paths = [store] if store is None or isinstance(store, str | os.PathLike) else store
    metrics = [metrics] if isinstance(metrics, str) else metrics
    ranges = None if normalize is None else ScoreRanges(normalize)
    reading = read_runs([open_source(path) for path in paths], ids, where, metrics, last)
    if reading.unreadable:
        raise reading.unreadable[0]
    return compare(reading, metrics, [group] if isinstance(group, str) else group or (), last, ranges).comparison


def compare(
    reading: RunsRead, metrics: Sequence[str], group: Sequence[str], last: int, ranges: ScoreRanges | None
) -> ComparisonReport:
    """Group and score the runs that were read."""
    if not reading.runs:
        raise InputError("No run or episode matches, so there is nothing to compare. List them with: obench ls")
    arms = group_runs(reading.runs, group)
    per_game = arms_per_game(arms)
    names, unshared = _metric_names(arms, metrics, reading)
    scores = [
        score
        for ending in _SCORED
        for name in names
        for in_game in per_game
        for score in _scores(in_game, name, ending)
    ]
    headline = names if metrics else [name for name in names if _is_return(name)] or names[:1]
    tables = []
    if ranges is not None or per_game[0].game is not None or all(arm.is_training for arm in arms):
        tables = [score_table(name, [arm.label for arm in arms], scores, ranges) for name in headline]
    shared = [table for table in tables if table.games]
    normalised = [] if ranges is None else shared

    reasons = reasons_against(per_game, arms)
    notes = [*notes_on_training(arms, per_game, reading.unplayed, last), *notes_on(arms, per_game, names, scores)]
    notes += dict.fromkeys(note for table in tables for note in table.notes)
    if ranges is None and per_game[0].game is not None:
        notes.append("Raw scores of different games are never pooled. For the IQM and the like, give --normalize.")
    comparison = Comparison(
        arms=[_arm(arm) for arm in arms],
        scores=scores,
        comparable=not reasons,
        reasons=reasons,
        notes=[*notes, *notes_on_choice(reading.empty, unshared)],
        aggregates=[aggregate for table in normalised for aggregate in table.aggregates()],
        improvements=[improvement for table in shared for improvement in table.improvements()],
    )
    return ComparisonReport(comparison, per_game, headline, normalised)


def _is_return(metric: str) -> bool:
    return metric == "return" or metric.startswith(AGENT_RETURN_PREFIX)


def _metric_names(arms: list[ArmRuns], asked: Sequence[str], reading: RunsRead) -> tuple[list[str], list[str]]:
    """Return the metrics to show, and those that are left out because an arm lacks them."""
    held = [dict.fromkeys(name for sample in arm.samples for name in sample.scores) for arm in arms]
    known = list(dict.fromkeys(name for names in held for name in names))
    if not known and any(run.game for arm in arms for run in arm.runs):
        known = ["return"]  # so that its absence is explained
    for name in asked:
        if name == "return" and name not in known and (of_agents := list(filter(_is_return, known))):
            raise InputError(f"These runs have a return for each agent. Choose from: {listed(of_agents)}.")
        if name not in (choices := list(dict.fromkeys(known + reading.extras))):
            if name in reading.scalars:
                raise InputError(
                    f"{name!r} is a scalar that the trainer logged, and only metrics of episodes are compared. Its "
                    "curves are in obench browse, its last value in obench show RUN, and all its values in the SQL "
                    "view scalars."
                )
            raise InputError(f"These runs have no metric {name!r}. {suggestion(name, choices) if choices else ''}")
    apart = ("return", WRAPPED_RETURN) if WRAPPED_RETURN in known else ()  # an arm has its returns in either
    shared = [name for name in known if name in apart or all(name in names for names in held if names)]
    shown = list(dict.fromkeys(asked)) or shared
    return shown or known, [name for name in known if shown and not asked and name not in shown]


def _scores(in_game: ArmsInGame, metric: str, ending: ScoredEnding) -> Iterator[Score]:
    found = {
        arm.label: [
            (each.key, each.scores[metric]) for each in arm.counted if each.ending == ending and metric in each.scores
        ]
        for arm in in_game.arms
    }
    if not any(found.values()):
        return
    for arm in in_game.arms:
        values, gaps = [value for _, value in found[arm.label]], []
        if (baseline := in_game.paired_with(arm)) is not None:
            base = _by_key(found[baseline.label])
            gaps = [value - base[key] for key, value in _by_key(found[arm.label]).items() if key in base]
        difference = mean_interval(gaps)
        if (baseline := in_game.against_baseline(arm)) is not None and (arm.is_training or baseline.is_training):
            difference = difference_interval(values, [value for _, value in found[baseline.label]])
        mean = mean_interval(values)
        yield Score(
            metric,
            ending,
            arm=arm.label,
            n=len(values),
            mean=mean.mean,
            low=mean.low,
            high=mean.high,
            pairs=len(gaps),
            difference=difference.mean,
            difference_low=difference.low,
            difference_high=difference.high,
            values=values,
            differences=gaps,
            game=arm.subjects[0],
        )


def _by_key(samples: list[tuple[PairingKey | None, float]]) -> dict[PairingKey, float]:
    """Return one value for each key. Several episodes with one seed are averaged, and so make one pair."""
    values = defaultdict(list)
    for key, value in samples:
        if key is not None:
            values[key].append(value)
    return {key: fmean(values[key]) for key in in_order(values)}


def _arm(arm: ArmRuns) -> Arm:
    statuses = {run.started.run_id: run.status for run in arm.runs}
    endings = Counter[str](statuses.values() if arm.is_training else (sample.ending for sample in arm.samples))
    finished = endings.pop("finished", 0)
    return Arm(arm.label, arm.runs[0].started.task, list(statuses), finished, endings.total(), endings["cut"])
