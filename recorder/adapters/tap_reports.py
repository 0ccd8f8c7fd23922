"""Turning the reports of taps into the fields of the recorder's batches."""

import math
from collections.abc import Collection, Container, Sequence
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np
from msgspec.structs import replace

from observerbench.recorder.adapters.copies import Copies
from observerbench.recorder.adapters.env_state import StateReader
from observerbench.recorder.adapters.tap import ResetReport, StepReport, Tap
from observerbench.recorder.adapters.vector_api import VectorStep
from observerbench.recorder.packing import Stored, row_of
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.steps import PerCopy, ResetBatch, StepBatch, UnwrappedValues, Values
from observerbench.schemas.environment import Environment, Unwrapped
from observerbench.schemas.events.batches import NO_COPY
from observerbench.schemas.unwrapped import KeptObservation, digest_of
from observerbench.schemas.values import decode, encode

_NO_ACTION = encode(None)
_ONLY_STEPS = {tuple}
_Earlier = tuple[StateReader, dict[str, Any]]


class ReportReader:
    """Reads the reports of one stream's copies. Its first resets decide whether observations or digests are kept."""

    def __init__(self, *, two_views: bool, all_rewards: bool = False) -> None:
        self._two_views, self._has_all_rewards = two_views, two_views or all_rewards
        self._keeps_observations: bool | None = None
        self._any_action = _NO_ACTION

    def with_resets(self, batch: ResetBatch, reports: Sequence[ResetReport]) -> ResetBatch:
        """Return the batch with what these resets began from, and what the unwrapped environments returned."""
        batch = replace(
            batch,
            generator=_unless_empty([report.generator for report in reports]),
            emulator_state=_unless_empty([report.emulator_state for report in reports]),
            state=_unless_empty([report.state for report in reports]),
        )
        if not self._two_views:
            return batch
        unwrapped = UnwrappedValues(*self._observations([report.observation for report in reports]))
        return replace(batch, unwrapped=unwrapped, env_calls=_unless_empty([report.calls for report in reports]))

    def with_steps(self, batch: StepBatch, reports: Sequence[StepReport | ResetReport | None]) -> StepBatch:
        """Return the batch with the environments' own rewards and values. With two views, every row has a report.

        That of a row which was spent on a reset is the reset's, and its fields are filled with what is at hand.
        """
        steps = reports
        if set(map(type, reports)) != _ONLY_STEPS:
            if not (self._has_all_rewards or any(reports)):
                return batch
            batch, steps = self._with_gaps_filled(batch, reports)
        rewards, actions, kept, details = zip(*steps, strict=True)
        if any(details):
            batch = replace(batch, details=list(details))
        if not self._has_all_rewards:
            return batch
        if math.isnan(sum(rewards)):  # wrappers may make one number of several objectives
            given = [batch.reward] if type(batch.reward) is float else batch.reward.tolist()
            rewards = tuple(other if math.isnan(own) else own for own, other in zip(rewards, given, strict=True))
        unwrapped = UnwrappedValues(*self._observations(kept), Stored(actions)) if self._two_views else None
        agent_reward = batch.reward if batch.agent_reward is None else batch.agent_reward
        return replace(batch, reward=rewards, agent_reward=agent_reward, unwrapped=unwrapped)

    def _with_gaps_filled(
        self, batch: StepBatch, reports: Sequence[StepReport | ResetReport | None]
    ) -> tuple[StepBatch, list[StepReport]]:
        """Return the batch without the rows that were spent on resets, and a report in a step's form for every row."""
        if self._any_action is _NO_ACTION:
            self._any_action = next((report[1] for report in reports if type(report) is tuple), _NO_ACTION)
        steps: list[StepReport] = []
        for row, report in enumerate(reports):
            if report is None:
                report = math.nan, self._any_action, b"", None
            elif isinstance(report, ResetReport):
                # The step after a reset is always reported. So this row is no step, whatever was foreseen.
                report = 0.0, self._any_action, report.observation, None
                if batch.env_index[row] != NO_COPY:
                    batch = replace(batch, env_index=batch.env_index.copy())
                    batch.env_index[row] = NO_COPY
            steps.append(report)
        return batch, steps

    def _observations(self, kept: Sequence[KeptObservation]) -> tuple[Stored | None, list[int | None] | None]:
        if self._keeps_observations is None:
            self._keeps_observations = all(type(one) is bytes for one in kept)
        if self._keeps_observations:
            return Stored(kept), None  # type: ignore[arg-type]
        return None, [digest_of(one) if isinstance(one, bytes) else one for one in kept]


class TappedCopies:
    """The taps of a vector environment's copies, and their reports on its latest call.

    If the copies were recorded without taps until now, `earlier` has each one's reader and the mark of its last call.
    """

    def __init__(
        self, copies: Copies, recorder: Recorder, described: Environment, earlier: Sequence[_Earlier] = ()
    ) -> None:
        two_views, all_rewards = bool(described.changing_wrappers), described.own_reward
        self._copies, self._recorder = copies, recorder
        self._reader = ReportReader(two_views=two_views, all_rewards=all_rewards)
        self._shows_copies = not cast(Unwrapped, described.unwrapped).vector_wrappers
        self._seen: Values = None
        self._failed: set[int] = set()
        self._rows: list[StepReport | ResetReport | None] = []
        self._resets: dict[int, ResetReport] = {}
        copies.watch(partial(_make_tap, list(earlier), two_views, all_rewards))

    def receive(self, unstepped: Container[int], reset: Collection[int], seen: Values) -> None:
        """Take the reports on a call that stepped all copies but the `unstepped`, and `reset` some.

        The agent got `seen`. Any other reset was the user's own, as by `call("reset")`, and begins an episode here.
        """
        self._rows, self._resets = rows, resets = [], {}
        for copy, reports in enumerate(self._copies.take()):
            row, has_stepped = None, copy not in unstepped
            if reports and copy in reset and type(reports[-1]) is ResetReport:
                resets[copy] = reports.pop()
            if reports and has_stepped and type(reports[-1]) is tuple:
                row = reports.pop()
            for report in reports:
                if type(report) is ResetReport:
                    resets.setdefault(copy, report)
                    if copy not in self._failed:  # after an error, the vector's own resets are not foreseen either
                        self._begin_unannounced(copy, report)
            # A copy that was reset within its step has stepped, even if it had nothing to report of that.
            rows.append(row or (None if has_stepped and copy in reset else resets.get(copy)))
        if self._failed:
            self._failed.difference_update(reset)
        self._seen = seen

    def forget(self) -> None:
        """Drop the reports on a call that failed."""
        self._failed = set(range(len(self._copies.take())))

    def with_true_finals(self, step: VectorStep) -> VectorStep:
        """Return the step with each last observation as its copy returned it, before a reset wrote over that."""
        finals = {copy: decode(report.final) for copy in step.finals if (report := self._resets[copy]).final}
        return replace(step, finals=step.finals | finals) if finals and self._shows_copies else step

    def with_steps(self, batch: StepBatch) -> StepBatch:
        return self._reader.with_steps(batch, self._rows)

    def with_resets(self, batch: ResetBatch) -> ResetBatch:
        return self._reader.with_resets(batch, [self._resets[copy] for copy in batch.env_index.tolist()])

    def _begin_unannounced(self, copy: int, report: ResetReport) -> None:
        """Begin an episode. Vector wrappers never saw its first observation, so the agent acts on the one it had."""
        index, is_new = np.array([copy]), self._shows_copies or self._seen is None
        observation = decode(report.returned) if is_new else row_of(self._seen, copy)
        self._recorder.end("abandoned", index)
        batch = ResetBatch(
            index,
            PerCopy([observation]),
            PerCopy([decode(report.info)]),
            seed=[report.seed],
            options=[decode(report.options)],
        )
        self._recorder.reset(self._reader.with_resets(batch, [report]))


def _make_tap(earlier: list[_Earlier], two_views: bool, all_rewards: bool, env: gymnasium.Env[Any, Any]) -> Tap:
    reader, mark = earlier.pop(0) if earlier else (StateReader(env.unwrapped), None)
    return Tap(env, reader, mark, two_views=two_views, all_rewards=all_rewards)


def _unless_empty(items: list[bytes | None]) -> list[bytes | None] | None:
    return items if any(items) else None
