"""The entry point of an evaluation on the Pong task, which chooses between Jev and the local predictors."""

import os
from pathlib import Path
from typing import Any

from observerbench.config.settings import load_settings
from observerbench.effects.contract import FiniteEffectPredictor
from observerbench.effects.pong.jev import evaluate_jev
from observerbench.effects.pong.runs import EvaluateSettings, evaluate_locally
from observerbench.effects.pong.scores import Evaluation
from observerbench.effects.pong.task import PongEffects, pong_effects
from observerbench.inspection.selection import select
from observerbench.recorder.jobs.execution import HERE, Execution
from observerbench.schemas.errors import InputError
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source, StorePath


def evaluate_effects(
    predictor: FiniteEffectPredictor[Any] | str | None = None,
    *,
    csv: str | os.PathLike[str] | None = None,
    name: str | None = None,
    where: str | None = None,
    split: str = "test",
    budget: int | None = None,
    horizon: int | None = None,
    model: str | None = None,
    max_requests: int | None = None,
    outdir: str | os.PathLike[str] | None = None,
    store: StorePath | None = None,
) -> Evaluation:
    """Score predictions of what actions do in Pong against the stored branches, and log that as a run.

    Args:
        predictor: `zero`, `ridge` (the default), `jev`, or your own.
        csv: A file of predictions to score instead, whose method is called `name`.
        where: A filter on the `episodes` view. The other arguments are the flags of `obench evaluate`.

    Returns:
        The run's id and its metrics, which are also in the views `metrics` and `predictions`.

    Raises:
        InputError: The split has no branches, or the predictions are not valid. No run is logged.

    Example:
        >>> report = branch_episodes(record("atari_pong", seed=8, max_steps=21).episodes, horizon=8)
        >>> evaluate_effects("zero").metrics["mae"]
        0.0
    """
    if csv is not None and predictor is not None:
        raise InputError("Give a predictor or a CSV, not both.")
    named, own = (predictor, None) if isinstance(predictor, str) else (None, predictor)
    settings = load_settings(
        EvaluateSettings,
        predictor=named,
        csv=csv,
        name=name,
        split=split,
        budget=budget,
        horizon=horizon,
        model=model,
        max_requests=max_requests,
    )
    source = open_source(store)
    pong = pong_effects(source, select(source, where=where).whole(), settings)
    return evaluate(source, pong, settings, outdir=None if outdir is None else Path(outdir), own=own)


def evaluate(
    store: Source,
    pong: PongEffects,
    settings: EvaluateSettings,
    *,
    outdir: Path | None,
    own: FiniteEffectPredictor[Any] | None = None,
    execution: Execution = HERE,
) -> Evaluation:
    if settings.predictor == "jev":
        return evaluate_jev(store, pong, settings, outdir, execution)
    return evaluate_locally(store, pong, settings, outdir, own)
