"""An observer's measurements, written with each step, and its metrics, written as each episode ends."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from observerbench.observers.numbers import finite_or_none
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.seek import RecordedInputs, read_inputs
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import AtariStart, AtariStep, EpisodeStarted
from observerbench.schemas.events.observers import EpisodeMetric, ObserverStep, ObserverTruth
from observerbench.tasks.pong.hindsight import hindsight
from observerbench.tasks.pong.policy import TARGET, ObserverPolicy


class ObserverScorer:
    """Gives the recording loop an observer's measurements and metrics as events.

    It keeps the episode's inputs itself, as a worker may have no store to read them from.
    """

    def __init__(self, policy: ObserverPolicy) -> None:
        self._policy = policy

    def begin(self, start: EpisodeStarted, earlier: EpisodeLog | None) -> None:
        self._start = start
        self._inputs: list[Sequence[int]] = []
        self._estimates: list[float] = []
        self._scored = False
        if earlier is not None:
            self._inputs = read_inputs(earlier).rows.tolist()
            self._estimates = [each.estimate or 0.0 for each in earlier.log.events(ObserverStep, earlier.id)]
            self._scored = any(earlier.log.events(EpisodeMetric, earlier.id))

    def step_facts(self, step: AtariStep) -> Sequence[Event]:
        estimate, direction, action = self._policy.measured
        self._inputs.append((step.requested_action, step.hold_frames, step.ram_digest, step.screen_digest))
        self._estimates.append(estimate)
        return (ObserverStep(self._start.run_id, step.episode_id, step.step, TARGET, estimate, [direction], action),)

    def end_facts(self) -> Sequence[Event]:
        start = self._start
        if self._scored:
            return ()
        inputs = RecordedInputs(start.episode_id, cast(AtariStart, start.atari), None, np.array(self._inputs, np.int64))
        found, ids = hindsight(inputs, inputs.console_at(0)), (start.run_id, start.episode_id)
        metrics = found.metrics | {"estimate_error": found.error_of(self._estimates)}
        return [
            *(ObserverTruth(*ids, step, truth) for step, truth in found.truths.items()),
            *(EpisodeMetric(*ids, name, finite_or_none(value)) for name, value in metrics.items()),
        ]
