"""`compare_runs`: each arm's means, and its paired differences from the baseline."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal

from observerbench.compare.arms import ArmRuns, can_pair, group_runs, in_order, reasons_against
from observerbench.compare.bootstrap import mean_interval
from observerbench.compare.notes import notes_on, notes_on_choice
from observerbench.compare.reading import RunsRead, read_runs
from observerbench.compare.result import Arm, Comparison, Score
from observerbench.compare.samples import WRAPPED_RETURN, PairingKey
from observerbench.schemas.errors import InputError, suggestion
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath

ScoredEnding = Literal["finished", "cut"]

_SCORED: tuple[ScoredEnding, ...] = ("finished", "cut")


def compare_runs(
    *ids: str,
    where: str | None = None,
    metrics: str | Sequence[str] = (),
    store: StorePath | Sequence[StorePath] | None = None,
) -> Comparison:
    """Set the runs or episodes that `ids` name, or else all, side by side. The first is the baseline.

    Args:
        ids: Ids of runs or of episodes.
        where: A filter on the `episodes` view.
        metrics: By default every metric that all the arms have. A numeric extra's name gives its sum in each episode.
        store: One store, or several.

    Returns:
        The arms, their scores, and whether they are comparable.

    Raises:
        InputError: An id or a metric is unknown.
        DamagedError: A chosen run cannot be read.

    Example:
        >>> runs = [record("atari_freeway", hold=hold, max_steps=10) for hold in (4, 8)]
        >>> [arm.label for arm in compare_runs(runs[0].run_id, runs[1].run_id).arms]
        ['random hold=4', 'random hold=8']
    """
    if not all(isinstance(name, str) for name in ids):
        raise InputError(f"Give each run by its id, as in compare_runs(a.run_id, b.run_id), found {ids!r}.")
    paths = [store] if store is None or isinstance(store, str | os.PathLike) else store
    metrics = [metrics] if isinstance(metrics, str) else metrics
    reading = read_runs([open_source(path) for path in paths], ids, where, metrics)
    if reading.unreadable:
        raise reading.unreadable[0]
    return compare(reading, metrics)


def compare(reading: RunsRead, metrics: Sequence[str]) -> Comparison:
    if not reading.runs:
        raise InputError("No run or episode matches, so there is nothing to compare. List them with: obench ls")
    sides = group_runs(reading.runs)
    names, unshared = _metric_names(sides, metrics, reading.extras)
    scores = [score for ending in _SCORED for name in names for score in _scores(sides, name, ending)]
    arms, reasons = [_arm(side) for side in sides], list(reasons_against(sides))
    notes = [*notes_on(sides, names, scores), *notes_on_choice(reading.empty, unshared)]
    return Comparison(arms, scores, not reasons, reasons, notes)


def _metric_names(sides: list[ArmRuns], asked: Sequence[str], extras: list[str]) -> tuple[list[str], list[str]]:
    """Return the metrics to show, and those that are left out because an arm lacks them."""
    held = [dict.fromkeys(name for sample in side.samples for name in sample.scores) for side in sides]
    known = list(dict.fromkeys(name for names in held for name in names))
    if not known and any(run.games for side in sides for run in side.runs):
        known = ["return"]  # so that its absence is explained
    for name in asked:
        if name not in (choices := list(dict.fromkeys(known + extras))):
            raise InputError(f"These runs have no metric {name!r}. {suggestion(name, choices) if choices else ''}")
    apart = ("return", WRAPPED_RETURN) if WRAPPED_RETURN in known else ()  # an arm has its returns in either
    shared = [name for name in known if name in apart or all(name in names for names in held if names)]
    shown = list(dict.fromkeys(asked)) or shared
    return shown or known, [name for name in known if shown and not asked and name not in shown]


def _scores(sides: list[ArmRuns], metric: str, ending: ScoredEnding) -> Iterator[Score]:
    found = [
        [(each.key, each.scores[metric]) for each in side.counted if each.ending == ending and metric in each.scores]
        for side in sides
    ]
    if not any(found):
        return
    baseline = _by_key(found[0])
    for side, samples in zip(sides, found, strict=True):
        paired = side is not sides[0] and can_pair(side, sides[0])
        gaps = [value - baseline[key] for key, value in _by_key(samples).items() if paired and key in baseline]
        values = [value for _, value in samples]
        mean, low, high = mean_interval(values)
        gap, gap_low, gap_high = mean_interval(gaps)
        yield Score(
            metric,
            ending,
            arm=side.label,
            n=len(values),
            mean=mean,
            low=low,
            high=high,
            pairs=len(gaps),
            difference=gap,
            difference_low=gap_low,
            difference_high=gap_high,
            values=values,
            differences=gaps,
        )


def _by_key(samples: list[tuple[PairingKey | None, float]]) -> dict[PairingKey, float]:
    """Return one value for each key. Several episodes with one seed are averaged, and so make one pair."""
    values = defaultdict(list)
    for key, value in samples:
        if key is not None:
            values[key].append(value)
    return {key: fmean(values[key]) for key in in_order(values)}


def _arm(side: ArmRuns) -> Arm:
    endings = Counter(sample.ending for sample in side.samples)
    run_ids = [run.started.run_id for run in side.runs]
    finished = endings.pop("finished", 0)
    return Arm(side.label, side.runs[0].started.task, run_ids, finished, endings.total(), endings["cut"])
