"""All the scores of one set of answers to the Pong task."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from observerbench.effects.contract import EffectObserverCard, EffectResult
from observerbench.effects.evaluation import score_effects
from observerbench.effects.pong.scores import outcome_scores, regret_scores
from observerbench.effects.pong.task import PongEffects
from observerbench.effects.predictions_csv import Answer


@dataclass(frozen=True, slots=True)
class Evaluation:
    """`metrics` are the result's and Pong's own. `run_id` is None if the store is read-only."""

    run_id: str | None
    result: EffectResult
    metrics: dict[str, float | None]
    shared_roots: list[str]


def report_on(
    pong: PongEffects, answers: Sequence[Answer], card: EffectObserverCard, outdir: Path | None
) -> Evaluation:
    """`answers` are in the order of the queries."""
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
