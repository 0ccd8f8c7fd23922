"""The cautions of a comparison. Every sample that is in no mean, or in no difference, is in one of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from observerbench.compare.arms import ArmRuns, ArmsInGame, in_order, notes_per_game
from observerbench.compare.bootstrap import ENOUGH_VALUES
from observerbench.compare.identity import is_vague
from observerbench.compare.samples import WRAPPED_RETURN, RunSamples
from observerbench.compare.scores import Score
from observerbench.compare.wording import listed
from observerbench.replay.episodes.kind import Form


def notes_on(
    arms: Sequence[ArmRuns], per_game: Sequence[ArmsInGame], metrics: Sequence[str], scores: Sequence[Score]
) -> Iterator[str]:
    """Yield the cautions about each arm, and then those about the comparison as a whole."""
    if len(arms) == 1:
        yield "There is only one arm. Name two or more runs to get differences."
    for arm in arms:
        about = [*_left_out(arm, metrics), *_wrapped(arm, arms), *_pooled(arm)]
        yield from (f"{arm.label}: {note}" for note in about)
    yield from notes_per_game(per_game, partial(_notes_in, scores))
    if {"cut", "finished"} <= {sample.ending for arm in arms if arm.runs[0].game for sample in arm.samples}:
        yield "A limit cut only some games. Those that finished may be the shorter ones, and not a fair sample."
    if len(arms) > 1 and all(score.difference is None for score in scores):
        yield "There are no differences: they need the same task, and a seed that ended the same way in both arms."
    of_episodes = {arm.label for arm in arms if not arm.is_training}
    if few := [score.pairs for score in scores if 1 < score.pairs < ENOUGH_VALUES]:
        yield f"With only {min(few)} pairs, a bootstrap interval is too narrow. Use {ENOUGH_VALUES} seeds or more."
    elif few := [score.n for score in scores if score.arm in of_episodes and 1 < score.n < ENOUGH_VALUES]:
        yield f"With only {min(few)} values, a bootstrap interval is too narrow. Use {ENOUGH_VALUES} or more."


def _notes_in(scores: Sequence[Score], in_game: ArmsInGame) -> Iterator[str]:
    own = [score for score in scores if in_game.game in (None, score.game)]
    for arm in in_game.arms:
        about = [*_shared_seeds(arm), *_unpaired(arm, in_game), *_constant_metrics(arm, own)]
        yield from (f"{arm.label}: {note}" for note in about)


def notes_on_choice(empty_runs: Sequence[str], unshared_metrics: Sequence[str]) -> Iterator[str]:
    if empty_runs:
        yield f"The filter leaves nothing of these runs: {listed(empty_runs)}."
    if unshared_metrics:
        yield f"Not every arm has {listed(unshared_metrics)}. To see one all the same, name it with --metric."


def _left_out(arm: ArmRuns, metrics: Sequence[str]) -> Iterator[str]:
    """Yield a note for each kind of sample or value of the arm that is in no mean."""
    if not arm.is_training and (stopped := sum(sample.ending == "stopped" for sample in arm.samples)):
        yield f"{stopped:,} interrupted, abandoned, failed or still running, and in no mean."
    if superseded := sum(run.superseded for run in arm.runs):
        yield f"{superseded:,} superseded by a later attempt, and in no mean."
    ended = [sample for sample in arm.samples if sample.ending != "stopped"]
    if repeats := sum(sample.repeat for sample in ended):
        yield f"{repeats:,} repeat the seed, actions and scores of an earlier episode, and are in no mean."
    lacking = Counter(name for sample in ended if not sample.repeat for name in metrics if name not in sample.scores)
    for count in dict.fromkeys(lacking.values()):
        names = listed([name for name in lacking if lacking[name] == count])
        yield f"{count:,} without a finite {names}, and in no mean of that."
    for name, count in sum((run.unsummed for run in arm.runs), Counter[str]()).items():
        yield f"{count:,} of the values of {name} are not single numbers, and are in no sum."
    if unknown := [run.started.run_id for run in arm.runs if run.form is Form.ALE_VECTOR and _lacks_returns(run)]:
        yield f"its returns are known after: obench replay {' '.join(unknown)} --verify"
    if not arm.is_training:
        for run in arm.runs:
            planned = run.settings.get("episodes")
            if run.status != "finished" and run.episodes:
                part = f", with {run.episodes:,} of its {planned:,} episodes begun" if type(planned) is int else ""
                yield f"run {run.started.run_id} has the status {run.status}{part}."
    by_episode = {name for sample in arm.samples for name in sample.scores}
    if whole := sorted({name for run in arm.runs if run.episodes for name in run.metrics} - by_episode):
        yield f"no episode has a value of {listed(whole)}. The whole run's is in the view metrics."


def _lacks_returns(run: RunSamples) -> bool:
    ended = (sample for sample in run.samples if sample.ending != "stopped")
    return run.not_finite["return"] > 0 or any("return" not in sample.scores for sample in ended)


def _wrapped(arm: ArmRuns, arms: Sequence[ArmRuns]) -> Iterator[str]:
    """Yield a note if some of the arm's returns may not be the environment's own."""
    if count := arm.reward_sources["wrapped"]:
        is_apart = any(other.reward_sources["environment"] for other in arms)
        where = f"They are in {WRAPPED_RETURN}, and in no mean of return." if is_apart else "Its return is of those."
        yield f"{count:,} have only wrapped rewards, which may not be the environment's own. {where}"


def _pooled(arm: ArmRuns) -> Iterator[str]:
    """Yield a note if the arm's means may mix the episodes of different agents."""
    if len(arm.runs) > 1 and not arm.is_training and is_vague(arm.runs[0]):
        yield f"{len(arm.runs)} runs are pooled that may be of different agents. Give each a config of plain values."


def _shared_seeds(arm: ArmRuns) -> Iterator[str]:
    keys = Counter(sample.key for sample in arm.counted if sample.key is not None and sample.ending != "stopped")
    if shared := [key for key in in_order(keys) if keys[key] > 1]:
        yield f"several episodes share the seed {listed(shared)}. Each is in the mean, and together they make one pair."


def _unpaired(arm: ArmRuns, in_game: ArmsInGame) -> Iterator[str]:
    """Yield a note for each kind of sample of the arm that is in no difference."""
    ended = [sample for sample in arm.counted if sample.ending != "stopped"]
    if (
        not arm.is_training
        and sum(not other.is_training for other in in_game.arms) > 1
        and (unseeded := sum(sample.key is None for sample in ended))
    ):
        yield f"{unseeded:,} without a seed, and in no difference."
    if (baseline := in_game.paired_with(arm)) is not None:
        alike = {(each.key, each.ending) for each in ended} & {(each.key, each.ending) for each in baseline.samples}
        if apart := (arm.keys & baseline.keys) - {key for key, _ in alike}:
            where = f"{arm.unit} {listed(in_order(apart))}"
            yield f"no difference for {where}, which stopped or did not end as in {baseline.label}."


def _constant_metrics(arm: ArmRuns, scores: Sequence[Score]) -> Iterator[str]:
    """Yield a note if all of the arm's values of some metric are the same."""
    constant = [
        score.metric for score in scores if score.arm == arm.label and score.n > 1 and len(set(score.values)) == 1
    ]
    if constant:
        yield f"every value of {listed(list(dict.fromkeys(constant)))} is the same, so its interval has no width."
