"""Scoring predictions for the Pong task, against its effects and against single branches that are not censored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from observerbench.effects.contract import EffectObserverCard, EffectResult
from observerbench.effects.evaluation import score_effects
from observerbench.effects.pong.roots import Root
from observerbench.effects.pong.task import PongEffects
from observerbench.effects.predictions_csv import EffectPrediction
from observerbench.policies.outcomes import OUTCOMES, best_action, value_of


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The scores of one evaluation. Its `metrics` are the result's and Pong's own.

    `run_id` is None if the store is read-only.
    """

    run_id: str | None
    result: EffectResult
    metrics: dict[str, float | None]
    shared_roots: list[str]


def report_on(
    pong: PongEffects, answers: Sequence[EffectPrediction], card: EffectObserverCard, outdir: Path | None
) -> Evaluation:
    """Work out every score of `answers`, which are in the order of the queries."""
    effects = [answer.effect for answer in answers]
    result = score_effects(pong.task, effects, card, outdir)
    keys = [(root.root_id, action) for root, action in pong.asked]
    probabilities = {
        key: answer.probabilities for key, answer in zip(keys, answers, strict=True) if answer.probabilities
    }
    metrics = {
        **result.metrics,
        **(outcome_scores(pong.roots, probabilities) if probabilities else {}),
        **regret_scores(pong.roots, dict(zip(keys, effects, strict=True))),
        "n_queries": result.n_queries,
        "measurement_budget": result.measurement_budget,
    }
    return Evaluation(None, result, metrics, pong.shared_roots)


RootAction = tuple[str, int]
"""A root's id and an action."""


def outcome_scores(
    roots: Sequence[Root], probabilities: Mapping[RootAction, Sequence[float]]
) -> dict[str, float | None]:
    """Return the Brier score and the outcome's error, averaged over samples, then actions, then roots."""
    scores: dict[str, float | None] = {}
    for name, error in (("brier", _squared_error), ("outcome_mae", _value_error)):
        scores[name] = fmean(
            fmean(
                fmean(error(probabilities[root.root_id, action], outcome) for outcome in root.seen(action))
                for action in root.actions()
            )
            for root in roots
        )
    return scores


def regret_scores(roots: Sequence[Root], effects: Mapping[RootAction, float]) -> dict[str, float | None]:
    """Return the regret of the predicted best action and of the tracking rule's, over the same branches."""
    regrets = [(_differs(root), found) for root in roots if (found := _regrets(root, effects))]
    differing = [found for differs, found in regrets if differs]
    scores: dict[str, float | None] = {"roots": len(roots), "differing_roots": sum(map(_differs, roots))}
    for suffix, chosen in (("", [found for _, found in regrets]), ("_differing", differing)):
        for place, name in enumerate(("sampled_regret", "tracking_regret")):
            scores[name + suffix] = fmean(pair[place] for pair in chosen) if chosen else None
    return scores


def _squared_error(probabilities: Sequence[float], outcome: int) -> float:
    return sum((chance - (level == outcome)) ** 2 for level, chance in zip(OUTCOMES, probabilities, strict=True))


def _value_error(probabilities: Sequence[float], outcome: int) -> float:
    return abs(value_of(probabilities) - outcome)


def _differs(root: Root) -> bool:
    """Return whether the actions of any one sample had different outcomes."""
    return any(len(set(sample) - {None}) > 1 for sample in root.outcomes)


def _regrets(root: Root, effects: Mapping[RootAction, float]) -> tuple[float, float] | None:
    """Return the mean regret of the predicted action and of the tracking rule's, or None if no sample has both."""
    actions = root.actions()
    chosen = actions[best_action([effects[root.root_id, action] for action in actions])]
    regrets = []
    for sample in root.outcomes:
        own, tracked = sample[chosen], sample[root.reference_action]
        if own is not None and tracked is not None:
            best = max(outcome for outcome in sample if outcome is not None)
            regrets.append((best - own, best - tracked))
    return (fmean(own for own, _ in regrets), fmean(tracked for _, tracked in regrets)) if regrets else None
