"""The cautions of a comparison of training runs: crashed and short runs, too few seeds, and what an arm pools."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from observerbench.compare.arms import ArmRuns, ArmsInGame, notes_per_game
from observerbench.compare.bootstrap import ENOUGH_VALUES
from observerbench.compare.experiments import COMMIT, TrainingTrial, varying_keys
from observerbench.compare.identity import Traits
from observerbench.compare.samples import RunSamples
from observerbench.compare.wording import listed
from observerbench.query.env_groups import named_groups

_SHORT = 0.9
"""A run is short if it has less than this share of the steps of the longest in its game."""


def notes_on_training(
    arms: Sequence[ArmRuns], per_game: Sequence[ArmsInGame], unplayed: Sequence[RunSamples], last: int
) -> Iterator[str]:
    """Yield what a sample is, and then the cautions about each arm of training runs."""
    trained = [arm for arm in arms if arm.is_training]
    runs = [run for arm in trained for run in arm.runs]
    if splits := sorted({run.training.split for run in runs if run.training and run.training.averaged}):
        episodes = "episode" if last == 1 else f"{last:,} episodes"
        yield f"A sample is a training run: the mean of its last {episodes} of the split {' or '.join(splits)}."
    yield from _left_out(runs)
    longest: Counter[str | None] = Counter()
    for run in runs:
        longest[run.game] = max(longest[run.game], run.trained_steps)
    for arm in trained:
        about = [*_unfinished(arm), *_short(arm, longest), *_last_episodes(arm, last), *_pooled(arm)]
        yield from (f"{arm.label}: {note}" for note in about)
    yield from notes_per_game(per_game, _few_seeds)
    if len(trained) > 1 and all(len(arm.runs) == 1 for arm in trained):
        yield "Each training run is an arm of its own. To pool those that differ in more than the seed, give --group."
    if unplayed:
        named = listed([f"{run.title}, {run.status}" for run in unplayed], "; ")
        yield f"These training runs have no episode, and are in no arm: {named}."


def _left_out(runs: Sequence[RunSamples]) -> Iterator[str]:
    """Yield a note on the environments that played a run's scored game and split, and that its score leaves out."""
    titles, groups = [], []
    for run in runs:
        scored = run.game, run.training and run.training.split
        if own := [group for group in run.left_out if (group.game, group.split) == scored]:
            titles.append(run.title)
            groups += own
    if groups:
        yield (
            f"The scores leave out {named_groups(groups)}, with other wrappers, arguments or copies than the "
            f"environment that finished most episodes, in: {listed(list(dict.fromkeys(titles)))}. "
            f'To choose one yourself, give: --where "env_group = {groups[0].env_group}"'
        )


def _unfinished(arm: ArmRuns) -> Iterator[str]:
    by_status = defaultdict(list)
    for run in arm.runs:
        if run.status != "finished":
            by_status[run.status].append(f"{run.title} at step {run.last_step:,}")
    for status, named in by_status.items():
        yield f"these runs have the status {status}, and are scored as they stand: {listed(named)}."
    if arm.replaced:
        named = [f"{run.title}, {run.status}" for run in arm.replaced]
        yield f"these runs are in no mean, as another with the same seed got further: {listed(named, '; ')}."


def _short(arm: ArmRuns, longest: Counter[str | None]) -> Iterator[str]:
    short = [run for run in arm.runs if run.trained_steps < _SHORT * longest[run.game]]
    if named := [f"{run.title} with {run.trained_steps:,} of {longest[run.game]:,} steps" for run in short]:
        yield f"these runs are short beside the longest in their game: {listed(named)}."


def _last_episodes(arm: ArmRuns, last: int) -> Iterator[str]:
    """Yield a note for each way in which a run's score is not the mean of `last` episodes at the end of training."""
    scored = [(run.title, run.training) for run in arm.runs if run.training]
    if named := [title for title, own in scored if not own.averaged]:
        yield f"these runs finished no episode, and are in no mean: {listed(named)}."
    if named := [f"{title} with {own.averaged:,}" for title, own in scored if 0 < own.averaged < last]:
        yield f"these runs have fewer than {last:,} episodes to average: {listed(named)}."
    learning = [(run.title, run.training) for run in arm.runs if run.training and run.settings["split"] == "train"]
    if named := [title for title, own in learning if own.first_step < own.last_step / 2]:
        yield f"the mean reaches back into the first half of training, so try a lower --last, in: {listed(named)}."
    for name, count in sum((run.not_finite for run in arm.runs), Counter[str]()).items():
        yield f"{count:,} of the runs' last episodes have no finite {name}, and are in no mean of that."


def _pooled(arm: ArmRuns) -> Iterator[str]:
    """Yield a note for each thing but the seed in which the arm's runs of one game differ."""
    if keys := varying_keys(arm.trials, _beyond_the_seed):
        yield f"it pools runs that differ in more than the seed: in {listed([name for _, name in keys])}."
    seeds = Counter((trial.run.game, trial.seeds) for trial in arm.trials if trial.seeds)
    if named := [trial.run.title for trial in arm.trials if seeds[trial.run.game, trial.seeds] > 1]:
        yield f"these runs share a seed with another, and may not be independent: {listed(named)}."


def _beyond_the_seed(trial: TrainingTrial) -> Traits:
    """Return the traits that all seeds of an experiment should share. Names lose their digits, often a timestamp."""
    identifiers = {key: re.sub(r"\d", "", str(value)) for key, value in trial.identifiers.items()}
    return trial.facts | identifiers | {COMMIT: trial.origin[COMMIT]}


def _few_seeds(in_game: ArmsInGame) -> Iterator[str]:
    by_seed_count = defaultdict(list)
    for arm in in_game.arms:
        if arm.is_training:
            by_seed_count[sum(sample.ending == "finished" for sample in arm.samples)].append(arm.label)
    for count, labels in by_seed_count.items():
        has = f"{listed(labels)} {'has' if len(labels) == 1 else 'have'}"
        if count == 1:
            yield f"{has} only 1 seed, which gives no interval. Use {ENOUGH_VALUES} seeds or more."
        elif 1 < count < ENOUGH_VALUES:
            yield f"{has} only {count} seeds, which makes intervals too narrow. Use {ENOUGH_VALUES} or more."
