"""Evaluating Jev on the Pong task: one request for each root, logged as it is answered, so that a run can resume."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from observerbench.config.settings import settings_from
from observerbench.effects.cards import BUNDLED_CARDS
from observerbench.effects.log import evaluation_log, logged_predictions
from observerbench.effects.pong import PongEffects, pong_effects
from observerbench.effects.predictions_csv import Answer
from observerbench.effects.report import Report, report_on
from observerbench.effects.runs import EvaluateSettings, evaluation_started
from observerbench.policies.jev.actors import Critic
from observerbench.recorder.log.episode import run_start
from observerbench.recorder.log.store import LogStore
from observerbench.recorder.provenance import software
from observerbench.recording.execute import claimed
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.base import now
from observerbench.schemas.events.counterfactuals import Predicted
from observerbench.schemas.events.runs import RunEnded, RunResumed, RunStarted
from observerbench.selection import find_run, select

Watch = Callable[[str, int], Callable[[int], None]]
"""Told the run's id and how many roots are left, it gives a function to tell of each one answered."""


@dataclass(frozen=True, slots=True)
class _Attempt:
    store: LogStore
    pong: PongEffects
    settings: EvaluateSettings
    started: RunStarted
    resumed: RunResumed | None = None


def evaluate_jev(
    store: LogStore, pong: PongEffects, settings: EvaluateSettings, outdir: Path | None, watch: Watch
) -> Report:
    critic = _critic(settings, [])
    attempt = _Attempt(store, pong, settings, evaluation_started(pong, critic.name, settings))
    with claimed(store, attempt.started.run_id):
        return _finish(attempt, critic, [], outdir, watch)


def resume_jev(store: LogStore, prefix: str, max_requests: int | None, outdir: Path | None, watch: Watch) -> Report:
    run_id = find_run(store, prefix)
    with claimed(store, run_id):
        attempt = _reopen(store, run_id, max_requests)
        logged = logged_predictions(store, run_id, attempt.pong.roots)
        return _finish(attempt, _critic(attempt.settings, logged), logged, outdir, watch)


def _critic(settings: EvaluateSettings, logged: Sequence[Predicted]) -> Critic:
    from observerbench.policies.jev.client import JevClient  # needs the jev extra

    return Critic(JevClient(settings.model, settings.max_requests, logged[0].model if logged else None))


def _reopen(store: LogStore, run_id: str, max_requests: int | None) -> _Attempt:
    log = store.run(run_id)
    started = run_start(log)
    stored = json.loads(started.settings)
    if stored.get("predictor") != "jev":
        raise InputError(f"Run {run_id} is not an evaluation of Jev. To resume a recording: obench record --resume")
    if any(end.status == "finished" for end in log.events(RunEnded)):
        raise InputError(f"Run {run_id} is finished, and its scores are in the view metrics.")
    known = {key: stored.get(key) for key in EvaluateSettings.__struct_fields__}
    settings = settings_from(EvaluateSettings, known | {"max_requests": max_requests})
    pong = pong_effects(store, select(store, stored["episode_ids"]).whole(), settings)
    number = max((event.attempt for event in log.events(RunResumed)), default=0) + 1
    return _Attempt(store, pong, settings, started, RunResumed(run_id, number, now(), software()))


def _finish(attempt: _Attempt, critic: Critic, logged: list[Predicted], outdir: Path | None, watch: Watch) -> Report:
    pong, run_id = attempt.pong, attempt.started.run_id
    answered = {row.root_id for row in logged}
    left = [root for root in pong.roots if root.root_id not in answered]
    with evaluation_log(attempt.store, attempt.started, attempt.resumed) as log:
        progress = watch(run_id, len(left))
        for root in left:
            log.add(root, critic.predict(root.observation, pong.horizon))
            progress(1)
        rows = logged_predictions(attempt.store, run_id, pong.roots)
        card = replace(BUNDLED_CARDS[critic.name], observer_version=rows[0].model or "unknown")
        report = report_on(pong, _answers(pong, rows), card, outdir)
        log.end("finished", report.metrics)
    return replace(report, run_id=run_id)


def _answers(pong: PongEffects, logged: list[Predicted]) -> list[Answer]:
    rows = {(row.root_id, row.action): row for row in logged}
    pairs = ((rows[root.root_id, action], rows[root.root_id, root.reference_action]) for root, action in pong.asked)
    return [Answer((own.value or 0.0) - (reference.value or 0.0), own.probabilities) for own, reference in pairs]
