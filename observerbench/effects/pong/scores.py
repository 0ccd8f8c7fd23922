"""Scoring predictions against the outcomes of single branches. Censored ones are left out."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from observerbench.effects.pong.roots import Root
from observerbench.policies.outcomes import OUTCOMES, best_action, value_of

Key = tuple[str, int]
"""A root's id and an action."""


def outcome_scores(roots: Sequence[Root], probabilities: Mapping[Key, Sequence[float]]) -> dict[str, float | None]:
    """Means over an action's samples, then over actions, then over roots."""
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


def regret_scores(roots: Sequence[Root], effects: Mapping[Key, float]) -> dict[str, float | None]:
    """The regret of the predicted best action and of the tracking rule's, over the same branches."""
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
    return any(len(set(sample) - {None}) > 1 for sample in root.outcomes)


def _regrets(root: Root, effects: Mapping[Key, float]) -> tuple[float, float] | None:
    actions = root.actions()
    chosen = actions[best_action([effects[root.root_id, action] for action in actions])]
    regrets = []
    for sample in root.outcomes:
        own, tracked = sample[chosen], sample[root.reference_action]
        if own is not None and tracked is not None:
            best = max(outcome for outcome in sample if outcome is not None)
            regrets.append((best - own, best - tracked))
    return (fmean(own for own, _ in regrets), fmean(tracked for _, tracked in regrets)) if regrets else None
