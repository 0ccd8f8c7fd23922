"""`compare_runs`."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal

from observerbench.compare.arms import Side, group_runs, reasons_against
from observerbench.compare.bootstrap import ENOUGH_VALUES, mean_interval
from observerbench.compare.result import Arm, Comparison, Score
from observerbench.compare.samples import RunSamples, read_runs
from observerbench.schemas.errors import InputError, suggestion
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath

Scored = Literal["finished", "cut"]

_SCORED: tuple[Scored, ...] = ("finished", "cut")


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
        metrics: By default every metric that all the arms have.
        store: One store, or several.

    Returns:
        The arms, their scores, and whether they are comparable.

    Raises:
        InputError: An id or a metric is unknown.
        DamagedError: A chosen run cannot be read.

    Example:
        >>> runs = [record("atari_pong", policy=name, max_steps=10) for name in ("track", "random")]
        >>> [arm.label for arm in compare_runs(runs[0].run_id, runs[1].run_id).arms]
        ['track', 'random']
    """
    if not all(isinstance(name, str) for name in ids):
        raise InputError(f"Give each run by its id, as in compare_runs(a.run_id, b.run_id), found {ids!r}.")
    paths = [store] if store is None or isinstance(store, str | os.PathLike) else store
    runs, unreadable = read_runs([open_source(path) for path in paths], ids, where)
    if unreadable:
        raise unreadable[0]
    return compare(runs, [metrics] if isinstance(metrics, str) else metrics)


def compare(runs: Sequence[RunSamples], metrics: Sequence[str]) -> Comparison:
    if not runs:
        raise InputError("No run or episode matches, so there is nothing to compare. List them with: obench ls")
    sides = group_runs(runs)
    names = _metric_names(sides, metrics)
    scores = [score for ending in _SCORED for name in names for score in _scores(sides, name, ending)]
    arms, reasons = [_arm(side) for side in sides], list(reasons_against(sides))
    return Comparison(arms, scores, not reasons, reasons, list(_notes(arms, scores)))


def _metric_names(sides: list[Side], asked: Sequence[str]) -> list[str]:
    held = [dict.fromkeys(name for sample in side.samples for name in sample.scores) for side in sides]
    known = list(dict.fromkeys(name for names in held for name in names))
    for name in asked:
        if name not in known:
            raise InputError(f"These runs have no metric {name!r}. {suggestion(name, known) if known else ''}")
    shared = [name for name in known if all(name in names for names in held if names)]
    return list(dict.fromkeys(asked)) or shared or known


def _scores(sides: list[Side], metric: str, ending: Scored) -> Iterator[Score]:
    found = [
        [(each.seed, each.scores[metric]) for each in side.samples if each.ending == ending and metric in each.scores]
        for side in sides
    ]
    if not any(found):
        return
    baseline = _by_seed(found[0])
    for side, samples in zip(sides, found, strict=True):
        paired = side is not sides[0] and side.runs[0].started.task == sides[0].runs[0].started.task
        gaps = [value - baseline[seed] for seed, value in _by_seed(samples).items() if paired and seed in baseline]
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


def _by_seed(samples: list[tuple[int | None, float]]) -> dict[int, float]:
    """A wrapped environment may have been reset with one seed several times. That makes one pair."""
    values = defaultdict(list)
    for seed, value in samples:
        if seed is not None:
            values[seed].append(value)
    return {seed: fmean(each) for seed, each in sorted(values.items())}


def _arm(side: Side) -> Arm:
    endings = Counter(sample.ending for sample in side.samples)
    run_ids = [run.started.run_id for run in side.runs]
    finished = endings.pop("finished", 0)
    return Arm(side.label, side.runs[0].started.task, run_ids, finished, endings.total(), endings["cut"])


def _notes(arms: list[Arm], scores: list[Score]) -> Iterator[str]:
    if len(arms) == 1:
        yield "There is only one arm. Name two or more runs to get differences."
    for arm in arms:
        if stopped := arm.unfinished - arm.cut:
            yield f"{arm.label}: {stopped:,} interrupted, abandoned, failed or still running, and in no mean."
    if any(arm.cut for arm in arms) and any(arm.finished for arm in arms):
        yield "A limit cut only some games. Those that finished are the shorter ones, and not a fair sample."
    pairs = max((score.pairs for score in scores), default=0)
    if len(arms) > 1 and not pairs:
        yield "There are no differences: they need the same task, and a seed that ended the same way in both arms."
    elif 1 < pairs < ENOUGH_VALUES:
        yield f"With only {pairs} pairs, a bootstrap interval is too narrow. Use {ENOUGH_VALUES} seeds or more."
