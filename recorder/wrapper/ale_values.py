"""Recording ALE's own vector environment as values, where a replay could not give the agent's frames back."""

from collections.abc import Sequence
from typing import Any

from observerbench.recorder.runs.extras import ExtraValue, extra_events
from observerbench.recorder.runs.value_episode import ValueWriter
from observerbench.recorder.runs.value_rows import Stepped
from observerbench.recorder.wrapper.ale_answers import AleAnswers, Answer, with_true_finals
from observerbench.recorder.wrapper.batch_capture import BatchCapture
from observerbench.recorder.wrapper.batches import BatchStep
from observerbench.recorder.wrapper.seat import Reset, Seat
from observerbench.recorder.wrapper.spaces import item_of, numpy_batch
from observerbench.recorder.wrapper.vector_api import BatchReset, VectorApi
from observerbench.recorder.wrapper.vector_capture import VectorCapture
from observerbench.schemas.environment import Environment
from observerbench.schemas.events.episodes import EndReason


class AleValueCapture(BatchCapture):
    """Records copies that all answer each step. One that ends and plays on begins its next episode where it stands."""

    def __init__(self, api: VectorApi, seat: Seat, described: Environment, answers: AleAnswers) -> None:
        super().__init__(api, seat, described)
        self._answers = answers
        self._if_played_on: dict[int, Reset] = {}

    def before_reset(self, request: BatchReset) -> None:
        if self._before is None:  # the copies that a first reset leaves out are recorded from where they stand
            unseeded = dict.fromkeys(range(self._api.size))
            request = request._replace(seeds=unseeded | request.seeds, options=unseeded | request.options)
        super().before_reset(request)

    def after_reset(self, seen: Any, own: Any, infos: Sequence[dict[Any, Any]]) -> None:
        self._answers.received(infos)
        super().after_reset(seen, own, infos)

    def after_step(self, seen: BatchStep, own: BatchStep, own_actions: Any) -> None:
        answers = self._answers.received(own.infos)
        for copy in [copy for copy in self._resetting if answers[copy] is Answer.STEP]:
            self._resetting.remove(copy)
            self._fresh[copy] = self._if_played_on[copy]
        super().after_step(with_true_finals(seen, answers), with_true_finals(own, answers), own_actions)
        # Only its next answer tells whether a copy that has just ended will be reset.
        observations = numpy_batch(self._spaces.observation, seen.observations)
        self._if_played_on = {
            copy: Reset(None, self._start(copy, observations, own.observations, own.info(copy)), automatic=True)
            for copy in self._resetting
        }


class AleAsyncValueCapture(VectorCapture):
    """Records copies that answer `batch_size` at a time. A step is a copy's answer, and the action last sent to it."""

    def __init__(self, api: VectorApi, seat: Seat, answers: AleAnswers) -> None:
        super().__init__(api, seat)
        self._answers = answers
        self._spaces = api.spaces(api.envs)
        self._writers = [ValueWriter(seat.run.writer, seat.run.storer) for _ in range(api.size)]
        self._seeds: dict[int, int | None] = {}
        self._extras: dict[int, dict[str, ExtraValue]] = {}  # of each copy that has been sent an action
        self._unstepped: dict[int, Reset] = {}
        self._returns: dict[int, float] = {}  # of each copy that has an open episode

    def before_reset(self, request: BatchReset) -> None:
        self.end("abandoned")
        self._seeds |= request.seeds

    def after_reset(self, seen: Any, own: Any, infos: Sequence[dict[Any, Any]]) -> None:
        observations = numpy_batch(self._spaces.observation, seen)
        for place, answer in enumerate(self._answers.received(infos)):
            if answer is not Answer.STALE:
                self._begin(infos[place], item_of(self._spaces.observation, observations, place), answer)

    def before_step(self, seen: Any) -> None:
        actions, extras = numpy_batch(self._spaces.action, seen), self._seat.extras()
        for place, copy in enumerate(self._answers.copies[: len(actions)]):
            self._writers[copy].act(item_of(self._spaces.action, actions, place))
            self._extras[copy] = {name: values[place] for name, values in extras.items()}

    def after_step(self, seen: BatchStep, own: BatchStep, own_actions: Any) -> None:
        answers = self._answers.received(own.infos)
        observations = numpy_batch(self._spaces.observation, seen.observations)
        finals = with_true_finals(seen, answers).finals
        for place, (answer, info) in enumerate(zip(answers, own.infos, strict=True)):
            if answer is Answer.STALE:
                continue
            observation = item_of(self._spaces.observation, observations, place)
            ends = bool(own.terminated[place]), bool(own.truncated[place])
            if (answer is Answer.STEP or place in finals) and info["env_id"] in self._extras:
                last, last_info = finals.get(place, (observation, info))
                self._step(info["env_id"], (last, seen.rewards[place], *ends, last_info), float(own.rewards[place]))
            if answer is not Answer.STEP or any(ends):
                self._begin(info, observation, answer)

    def end(self, reason: EndReason, error: str | None = None) -> None:
        self._unstepped = {}
        for copy in list(self._returns):
            self._end(copy, reason, error)

    def _begin(self, info: dict[str, int], observation: Any, answer: Answer) -> None:
        copy = info["env_id"]
        if copy in self._returns:
            self._end(copy, "abandoned")
        seed = self._seeds.pop(copy, None)
        self._seat.note_seed(copy, seed)
        start = self._writers[copy].reset(observation, info)
        self._unstepped[copy] = Reset(seed, start, automatic=answer is not Answer.RESET)

    def _step(self, copy: int, result: Stepped, own_reward: float) -> None:
        writer = self._writers[copy]
        if copy in self._unstepped:
            ((_, started),) = self._seat.starts({copy: self._unstepped.pop(copy)})
            writer.begin(started)
            self._returns[copy] = 0.0
        if copy not in self._returns:
            return
        agent_return = self._returns.pop(copy)  # the episode is known to agree with the journal only after the write
        extras = extra_events(writer.episode.id, writer.episode.steps, self._extras[copy])
        self._returns[copy] = agent_return + writer.step(result, own_reward if self._api.wrappers else None, extras)
        self._seat.count(1)
        _, _, terminated, truncated, _ = result
        if terminated or truncated:
            self._end(copy, "terminated" if terminated else "truncated")

    def _end(self, copy: int, reason: EndReason, error: str | None = None) -> None:
        self._writers[copy].end(reason, error=error, **self._seat.stamp(self._returns.pop(copy)))
