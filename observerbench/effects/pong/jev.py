"""Evaluating Jev on the Pong task: one request for each root, logged as it is answered, so that a run can resume."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from observerbench.config.settings import settings_from
from observerbench.effects.pong.cards import BUNDLED_CARDS
from observerbench.effects.pong.runs import EvaluateSettings, EvaluationLog, evaluation_started, logged_predictions
from observerbench.effects.pong.scores import Evaluation, report_on
from observerbench.effects.pong.task import PongEffects, pong_effects
from observerbench.effects.predictions_csv import EffectPrediction
from observerbench.inspection.selection import find_run, select
from observerbench.policies.pong.jev.actors import Critic
from observerbench.recorder.jobs.execution import Execution
from observerbench.recorder.runs.reader import run_start
from observerbench.recorder.runs.writer import RunWriter, next_attempt_of, resumable
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.counterfactuals import Predicted
from observerbench.schemas.events.runs import RunEnded, RunStarted
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source


def evaluate_jev(
    store: Source, pong: PongEffects, settings: EvaluateSettings, outdir: Path | None, execution: Execution
) -> Evaluation:
    critic = _critic(settings, [])
    started = evaluation_started(pong, critic.name, settings)
    with RunWriter.start(store, started) as run:
        return _finish(_OpenEvaluation(store, run, pong, started, []), critic, outdir, execution)


def resume_jev(
    store: Source, prefix: str, max_requests: int | None, outdir: Path | None, execution: Execution
) -> Evaluation:
    run_id = find_run(store, prefix)
    with RunWriter(store.run_folder(run_id)) as run:
        log = store.run(run_id)
        pong, settings = _reopen(store, log, max_requests)
        logged = logged_predictions(store, run_id, pong.roots)
        critic = _critic(settings, logged)
        run.begin(next_attempt_of(log))
        return _finish(_OpenEvaluation(store, run, pong, run_start(log), logged), critic, outdir, execution)


class _OpenEvaluation(NamedTuple):
    """A run of Jev's that is being written, with the predictions that it had `logged` before this attempt."""

    store: Source
    run: RunWriter
    pong: PongEffects
    started: RunStarted
    logged: list[Predicted]


def _critic(settings: EvaluateSettings, logged: Sequence[Predicted]) -> Critic:
    from observerbench.policies.pong.jev.client import JevClient  # needs the jev extra

    return Critic(JevClient(settings.model, settings.max_requests, logged[0].model if logged else None))


def _reopen(store: Source, log: Log, max_requests: int | None) -> tuple[PongEffects, EvaluateSettings]:
    run_id, stored = log.name, json.loads(run_start(log).settings)
    if stored.get("predictor") != "jev":
        raise InputError(f"Run {run_id} is not an evaluation of Jev. To resume a recording: obench record --resume")
    if any(end.status == "finished" for end in log.events(RunEnded)):
        raise InputError(f"Run {run_id} is finished, and its scores are in the view metrics.")
    known = {key: stored.get(key) for key in EvaluateSettings.__struct_fields__}
    settings = settings_from(EvaluateSettings, known | {"max_requests": max_requests})
    return pong_effects(store, select(store, stored["episode_ids"]).whole(), settings), settings


def _finish(evaluation: _OpenEvaluation, critic: Critic, outdir: Path | None, execution: Execution) -> Evaluation:
    pong, run_id = evaluation.pong, evaluation.started.run_id
    answered = {row.root_id for row in evaluation.logged}
    left = [root for root in pong.roots if root.root_id not in answered]
    with (
        resumable(evaluation.run, "evaluate"),
        EvaluationLog(evaluation.store, evaluation.run, evaluation.started) as log,
        execution.progress("Asking Jev", len(left), "roots") as progress,
    ):
        for root in left:
            log.add(root, critic.predict(root.observation, pong.horizon))
            progress(1)
        rows = logged_predictions(evaluation.store, run_id, pong.roots)
        card = replace(BUNDLED_CARDS[critic.name], observer_version=rows[0].model or "unknown")
        report = report_on(pong, _answers(pong, rows), card, outdir)
        log.score(report.metrics)
    return replace(report, run_id=run_id)


def _answers(pong: PongEffects, logged: list[Predicted]) -> list[EffectPrediction]:
    rows = {(row.root_id, row.action): row for row in logged}
    pairs = ((rows[root.root_id, action], rows[root.root_id, root.reference_action]) for root, action in pong.asked)
    return [
        EffectPrediction((own.value or 0.0) - (reference.value or 0.0), own.probabilities) for own, reference in pairs
    ]
