"""Recording a vector environment as values. A step of all its copies is a few array copies, and one record."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from msgspec.structs import replace
from numpy.typing import NDArray

from observerbench.recorder.runs.value_episode import NO_OPTIONS
from observerbench.recorder.runs.value_rows import Encoded, packed_json, step_details
from observerbench.recorder.runs.writer import EpisodeWriter
from observerbench.recorder.wrapper.batches import BatchStep
from observerbench.recorder.wrapper.captures import stored_options
from observerbench.recorder.wrapper.own_reward import OwnReward
from observerbench.recorder.wrapper.reset_notes import ResetNotes
from observerbench.recorder.wrapper.seat import Reset, Seat
from observerbench.recorder.wrapper.spaces import Space, item_of, numpy_batch, passage_digest
from observerbench.recorder.wrapper.vector_api import BatchReset, VectorApi
from observerbench.recorder.wrapper.vector_capture import VectorCapture
from observerbench.schemas.environment import Environment
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.events.episodes import EndReason, EnvStart, EnvStepBatch, StepDetails
from observerbench.schemas.events.notes import Extra
from observerbench.schemas.layout import Layout, layout_of_batch
from observerbench.schemas.tables.steps import HAS_AGENT_REWARD, HAS_DIGEST, StepLayout
from observerbench.schemas.values import small_json

_MOST_RECORD_BYTES = 16 * 2**20


class _Column:
    """A batch of values in the layout of the first. Those of another layout are `encoded`, by copy."""

    def __init__(self, space: Space, layout: Layout | None, size: int, store: Callable[[Any], Encoded]) -> None:
        self._space, self._layout, self._size, self._store = space, layout, size, store
        self._rows = np.zeros(size, [("value", layout.numpy_dtype() if layout else "V1")])
        self.packed = self._rows["value"]
        self.encoded: dict[int, Encoded] = {}
        self._pack = layout.packer() if layout else lambda value: None
        self._nested = layout is not None and bool(layout.items)

    def fill(self, batch: Any) -> None:
        if self._layout is None or not self._layout.fill(self.packed, batch):
            self.encoded = {copy: self._store(item_of(self._space, batch, copy)) for copy in range(self._size)}
        elif self.encoded:
            self.encoded = {}

    def put(self, copy: int, value: Any) -> None:
        if (data := self._pack(value := as_numpy(value))) is None:
            self.encoded[copy] = self._store(value)
        else:
            self._rows[copy] = np.frombuffer(data, self._rows.dtype)[0]
            self.encoded.pop(copy, None)

    def json(self, copy: int) -> str | None:
        if copy in self.encoded:
            return self.encoded[copy].json
        return packed_json(self._layout, self._rows[copy].tobytes()) if self._nested else small_json(self.packed[copy])


class BatchCapture(VectorCapture):
    def __init__(self, api: VectorApi, seat: Seat, described: Environment) -> None:
        super().__init__(api, seat)
        self._storer, self._spaces = seat.run.storer, api.spaces(api.envs)
        self._passage = (api.spaces(api.base).observation, self._spaces.observation) if api.wrappers else None
        self._resets = ResetNotes(api, seat, described)
        self._own = [OwnReward(env) for env in api.copies or ()] if described.own_reward else []
        self._episodes: dict[int, EpisodeWriter] = {}
        self._fresh: dict[int, Reset] = {}
        self._resetting: list[int] = []
        self._totals = np.zeros(api.size)
        self._agent_totals = np.zeros(api.size) if self._own or self._passage else self._totals
        self._steps = np.zeros(api.size, np.int64)  # apart from the rows, as sums of unaligned fields are slow
        self._same_step = api.autoreset == AutoresetMode.SAME_STEP
        self._tick = 0
        self._rows: NDArray[Any] | None = None
        self._before: _Column | None = None

    def before_reset(self, request: BatchReset) -> None:
        self._request = request._replace(
            options={copy: stored_options(given) for copy, given in request.options.items()}
        )
        self._resets.before_reset(
            request, self._tick, {copy: self._fresh.pop(copy) for copy in request.seeds if copy in self._fresh}
        )
        self._end(request.seeds, "abandoned")
        self._resetting = [copy for copy in self._resetting if copy not in request.seeds]

    def after_reset(self, seen: Any, own: Any, infos: Sequence[dict[Any, Any]]) -> None:
        seen = numpy_batch(self._spaces.observation, seen)
        if self._before is None:
            self._observed = layout_of_batch(seen)
            store = partial(self._storer.apart, name="the observation")
            self._before, self._after, self._final = (
                _Column(self._spaces.observation, self._observed, self._api.size, store) for _ in range(3)
            )
        for copy, seed in self._request.seeds.items():
            self._before.put(copy, item_of(self._spaces.observation, seen, copy))
            start = self._start(copy, seen, own, infos[copy] if infos else {}, self._request.options[copy])
            self._fresh[copy] = Reset(seed, start)
            self._seat.note_seed(copy, seed)

    def before_step(self, seen: Any) -> None:
        actions = self._given = numpy_batch(self._spaces.action, seen)
        if self._rows is None:
            layout = StepLayout(self._observed, layout_of_batch(actions))
            self._text, self._rows = layout.encode(), np.zeros(self._api.size, layout.row_dtype())
            self._fields = {name: self._rows[name] for name in self._rows.dtype.names or ()}
            self._fields["has"][:] = (HAS_AGENT_REWARD if self._own or self._passage else 0) | (
                HAS_DIGEST if self._passage else 0
            )
            self._actions = _Column(
                self._spaces.action, layout.action, self._api.size, partial(self._storer.apart, name="the action")
            )
        self._actions.fill(actions)
        if self._resetting:
            self._resets.before_unseeded(self._resetting)
        if self._passage:
            self._given = deepcopy(actions)

    def after_step(self, seen: BatchStep, own: BatchStep, own_actions: Any) -> None:
        assert self._before is not None
        observations = numpy_batch(self._spaces.observation, seen.observations)
        resetting, self._resetting = self._resetting, []
        if self._fresh:
            self._start_episodes()
        # They are known to agree with the journal only once it is written.
        episodes, self._episodes = self._episodes, {}
        self._after.fill(observations)
        after = self._after
        if seen.finals:
            (after := self._final).fill(observations)
            for copy, (observation, _) in seen.finals.items():
                after.put(copy, observation)
        self._fill_rows(seen, own, after)
        self._gather_rows(list(episodes) if resetting else None, self._details(own, own_actions, after))
        for name, values in self._seat.extras().items():
            steps = self._fields["step"].tolist()
            self._events += [Extra(one.id, steps[copy], name, *values[copy]) for copy, one in episodes.items()]
        self._seat.count(len(episodes))
        ended = []
        for copy in (own.terminated | own.truncated).nonzero()[0].tolist():
            if copy in episodes:
                ended.append(copy)
                self._close(copy, episodes.pop(copy), "terminated" if own.terminated[copy] else "truncated", after)
        self._write()
        self._episodes, self._tick = episodes, self._tick + 1
        self._before, self._after = self._after, self._before
        for copy in (*resetting, *seen.finals):
            self._fresh[copy] = Reset(
                None, self._start(copy, observations, own.observations, own.info(copy)), None, True
            )
        if not self._same_step:
            self._resetting = ended

    def end(self, reason: EndReason, error: str | None = None) -> None:
        self._end(list(self._episodes), reason, error)

    def release(self) -> None:
        self._resets.release()
        for own in self._own:
            own.undo()

    def _start(self, copy: int, seen: Any, own: Any, info: Any, options: bytes = NO_OPTIONS) -> EnvStart:
        """Of a copy that has just been reset, from the batches of observations."""
        observation = item_of(self._spaces.observation, seen, copy)
        digest = self._passage and passage_digest(self._passage, item_of(self._passage[0], own, copy), observation)
        stored = self._storer.stored(observation, "the observation"), *self._storer.encoded(info, "info")
        if self._own:
            self._own[copy].take()
        return EnvStart(options, *stored, *self._resets.state(copy), digest)

    def _start_episodes(self) -> None:
        fresh, self._fresh = self._fresh, {}
        self._events += self._resets.events()
        for copy, started in self._seat.starts(fresh, self._tick):
            self._episodes[copy] = self._seat.run.writer.start_episode(started, self._gather)
            self._episodes[copy].write()
            self._fields["episode"][copy] = started.index
            self._steps[copy] = self._totals[copy] = self._agent_totals[copy] = 0

    def _fill_rows(self, seen: BatchStep, own: BatchStep, after: _Column) -> None:
        assert self._before is not None
        fields = self._fields
        fields["step"][:] = self._steps
        self._steps += 1
        fields["position"][:] = self._steps
        rewards = np.asarray(self._own_rewards(own.rewards) if self._own else own.rewards, np.float64)
        fields["reward"][:] = rewards
        self._totals += rewards
        if self._agent_totals is not self._totals:
            fields["agent_reward"][:] = seen.rewards
            self._agent_totals += fields["agent_reward"]
        fields["terminated"][:], fields["truncated"][:] = own.terminated, own.truncated
        if self._observed:
            fields["observation"][...], fields["next_observation"][...] = self._before.packed, after.packed
        if "action" in fields:
            fields["action"][...] = self._actions.packed
        for copy in range(self._api.size) if self._passage else ():
            assert self._passage is not None
            pair = (
                step.finals[copy][0] if copy in step.finals else item_of(space, step.observations, copy)
                for space, step in zip(self._passage, (own, seen), strict=True)
            )
            fields["env_digest"][copy] = passage_digest(
                self._passage, next(pair), next(pair), fields["agent_reward"][copy]
            )

    def _own_rewards(self, given: Any) -> list[float]:
        return [given[copy] if (taken := one.take()) is None else taken for copy, one in enumerate(self._own)]

    def _details(self, own: BatchStep, own_actions: Any, after: _Column) -> list[StepDetails | None] | None:
        assert self._before is not None
        apart, size = (self._before.encoded, self._actions.encoded, after.encoded), self._api.size
        if not (own.infos or any(apart) or own_actions is not None):
            return None
        infos = (own.finals[copy][1] if copy in own.finals else own.info(copy) for copy in range(size))
        details = [
            step_details(self._storer, info, *(found.get(copy) for found in apart)) for copy, info in enumerate(infos)
        ]
        for copy in range(size) if own_actions is not None else ():
            given, passed = (
                self._storer.stored(item_of(self._api.spaces(layer).action, batch, copy), "the action")
                for layer, batch in ((self._api.envs, self._given), (self._api.base, own_actions))
            )
            if passed != given:
                details[copy] = replace(details[copy] or StepDetails(), env_action=passed)
        return details if any(details) else None

    def _gather_rows(self, copies: list[int] | None, details: list[StepDetails | None] | None) -> None:
        """Of those copies, or with None of all. Large rows go in records of their own."""
        assert self._rows is not None
        run_id, rows = self._seat.run.id, self._rows
        if copies is not None:
            rows, details = rows.take(copies), details and [details[copy] for copy in copies]
        count = max(1, _MOST_RECORD_BYTES // rows.itemsize)
        for first in range(0, len(rows), count):
            if first:
                self._write()
            self._events.append(
                EnvStepBatch(
                    run_id,
                    self._text,
                    rows[first : first + count].tobytes(),
                    details and details[first : first + count],
                )
            )

    def _end(self, copies: Iterable[int], reason: EndReason, error: str | None = None) -> None:
        for copy in copies:
            if (episode := self._episodes.pop(copy, None)) is not None and self._before is not None:
                self._close(copy, episode, reason, self._before, error)
        self._write()

    def _close(
        self, copy: int, episode: EpisodeWriter, reason: EndReason, last: _Column, error: str | None = None
    ) -> None:
        episode.count(self._steps.item(copy), self._totals.item(copy))
        stamp = self._seat.stamp(self._agent_totals.item(copy))
        episode.end(reason, final_observation_json=last.json(copy), error=error, **stamp)
