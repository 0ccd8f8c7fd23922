"""Probabilities as models and people give them, and the action that they favour."""

from collections.abc import Sequence

OUTCOMES = (-1, 0, 1)
"""The order of outcome probabilities: point lost, none, point scored."""

_ROUNDING = 0.005


def normalised(probabilities: Sequence[float]) -> tuple[float, ...]:
    """Scale probabilities that were rounded to two decimals to a sum of 1. Any other fault raises ValueError."""
    if not all(0 <= probability <= 1 for probability in probabilities):
        raise ValueError(f"the probabilities {list(probabilities)} are not all from 0 to 1")
    total = sum(probabilities)
    if abs(total - 1) > _ROUNDING * len(probabilities) + 1e-9:
        raise ValueError(f"the probabilities {list(probabilities)} add up to {total:g}, not 1")
    return tuple(probability / total for probability in probabilities)


def value_of(probabilities: Sequence[float]) -> float:
    """Return the expected outcome: the probability of scoring minus that of losing."""
    lost, _, scored = probabilities
    return round(scored - lost, 12)  # or 0.4 - 0.2 would beat 0.3 - 0.1, which is a tie


def best_action(values: Sequence[float]) -> int:
    """Return the action with the highest value. The lowest id breaks a tie."""
    return values.index(max(values))
