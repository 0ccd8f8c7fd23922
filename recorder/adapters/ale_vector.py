"""The adapter for ALE's own vector environment.

It shows no emulator, so its compact log holds what it takes to play each copy again. From a reset that a replay could
not follow, values are stored instead.
"""

from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
from gymnasium.vector import AutoresetMode
from msgspec.structs import replace

from observerbench.recorder.adapters.ale_answers import Answer, AnswerKind, Answers, with_true_finals
from observerbench.recorder.adapters.ale_emulator import BLANK_STEP
from observerbench.recorder.adapters.ale_games import GameRecorder
from observerbench.recorder.adapters.ale_options import ALE_VECTOR, game_reset, reset_steps
from observerbench.recorder.adapters.ale_watch import GameReset, WatchedStep
from observerbench.recorder.adapters.description import entry_point_of
from observerbench.recorder.adapters.gymnasium_vector import GymnasiumVector
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.planning import Obstacle, plan_ale_vector
from observerbench.recorder.adapters.vector_api import ResetRequest, VectorAdapter, VectorSource, VectorStep
from observerbench.recorder.adapters.vector_recording import VectorRecording, VectorValues
from observerbench.recorder.adapters.whole_vector import OpaqueVectorLog
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.probe import agent_digest, observation_digest
from observerbench.recorder.live.run import LiveGroup, LiveRun
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import Extras, extra_items
from observerbench.recorder.steps import AtariRow, EnvIndex, Info, StepBatch, Values
from observerbench.schemas.atari import LIFE_LOST, Draws, Origin, Setup
from observerbench.schemas.environment import Environment, ResetCall
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.events.batches import NO_COPY, ExtraValue
from observerbench.schemas.events.episodes import AtariStart, AtariStep
from observerbench.schemas.values import encode

_NOOP, _FIRE = 0, 1
_GIVE_A_SEED = "give that reset a seed for every copy"
_STICKY = Obstacle("it has sticky actions and was first reset without a seed", _GIVE_A_SEED)
_PLAYED = Obstacle("it was played before run.wrap, and then reset without a seed", _GIVE_A_SEED)
_FAILED = Obstacle("a call failed, and it was then reset without a seed", _GIVE_A_SEED)
_IN_FLIGHT = Obstacle(
    "it was reset with answers outstanding, after which ALE may play other actions than it is sent",
    "make a new environment instead of resetting it again",
)
_XLA = Obstacle("xla() can step it unseen", "use only its reset and step")


def is_ale_vector(base: Any) -> bool:
    """Return whether it is ALE's own vector environment, or of a subclass of that."""
    return any(entry_point_of(kind) == ALE_VECTOR for kind in type(base).__mro__)


class AleVector(GymnasiumVector):
    """The adapter for ALE's vector environment, which differs from Gymnasium's in how it hands out seeds."""

    def seeds_of(self, seed: Any, copies: list[int]) -> list[Any]:
        """Return each copy's seed. ALE counts only the copies that it resets, and takes a negative seed for none."""
        given = list(seed) if np.ndim(seed) else range(seed, seed + len(copies))
        return [None if one < 0 else one for one in given]


class AleRecording(VectorRecording):
    """Keeps the compact log until a reset that a replay could not follow, and stores values from there on.

    A copy's number has one description, so the copies take new numbers if the log changes its kind after a step.
    """

    def __init__(self, adapter: VectorAdapter, run: LiveRun) -> None:
        super().__init__(adapter, run)
        self._answers = Answers(adapter.size)
        self._is_async = adapter.batch_size != adapter.size
        self._has_episodes = self._has_failed = self._has_xla = self._is_racing = self._is_paused = False
        self._unhook.append(hook(adapter.base, xla=self._xla))
        if adapter.base.is_xla_registered:
            self._note_xla()

    def before_reset(self, request: ResetRequest) -> None:
        if not self.group.recording:
            return
        self._is_racing |= self._answers.in_flight
        if isinstance(self._source, _CompactLog):
            is_outdated = self._is_paused or self._obstacle(request, self._source.setup) is not None
        else:  # seeds start every copy afresh, so the log can still be compact if nothing is in it
            is_outdated = self._is_paused or (not self._has_episodes and self._seeds_all(request))
        if is_outdated:
            self._drop_source()
        self._source = self._source or self._begin_at(request)
        self._has_failed = self._is_paused = False
        self._answers.reset_requested(request.seeds)
        super().before_reset(request)

    def before_step(self, actions: Any) -> None:
        if self._has_failed and self.group.recording:  # it is not known which copies took their actions
            self._run.say_once(
                "ALE's vector environment was stepped after an error. It is recorded from its next reset."
            )
        elif not self._is_paused:
            super().before_step(actions)
            self._answers.step_requested()
            self._has_episodes = True

    def failed(self, error: BaseException) -> None:
        self._has_failed, self._was_reset = True, False
        self._is_racing |= self._is_async
        self._answers.forget_requests()
        super().failed(error)

    def after_step(self, step: VectorStep) -> None:
        try:
            super().after_step(step)
        except BaseException:  # the disk refused the step, so the games have moved on without the log
            self._has_failed, self._was_reset = True, False
            raise

    def _obstacle(self, request: ResetRequest, setup: Setup) -> Obstacle | None:
        """Return why a replay could not follow this reset, if it could not."""
        is_new = self._source is None
        was_played = is_new and _has_been_reset(self._adapter.base)
        if self._has_xla:
            return _XLA
        if self._is_racing or (self._is_async and was_played):
            return _IN_FLIGHT
        if self._seeds_all(request):
            return None
        if self._has_failed:
            return _FAILED
        if is_new and setup.sticky:
            return _STICKY
        return _PLAYED if was_played else None

    def _seeds_all(self, request: ResetRequest) -> bool:
        return all(request.seeds.get(copy) is not None for copy in range(self._adapter.size))

    def _begin_at(self, request: ResetRequest) -> VectorSource:
        descriptions, advice = plan_ale_vector(self._adapter, lambda setup: self._obstacle(request, setup))
        if advice is not None:
            self._run.say_once(advice)
        self._listen_beneath()
        recorder, described = self.group.record_vector(self._first_copy, descriptions), descriptions[0]
        if described.atari is not None:
            return _CompactLog(self._adapter, self.group, recorder, described, self._answers)
        kind = _AsyncValues if self._is_async else _AleValues
        return kind(self._adapter, self.group, recorder, described, self._answers)

    def _drop_source(self) -> None:
        if self._source is not None and self.group.recorder is not None:
            self.group.recorder.end("abandoned")
            self._source.release()
            if self.group.is_described:
                self._first_copy = self._run.reserve_copies(self._adapter.size)
        self._source, self._has_episodes = None, False

    def _xla(self, xla: Callable[[], Any]) -> Any:
        if self.group.recording:
            self._note_xla()
        return xla()

    def _note_xla(self) -> None:
        self._has_xla = True
        if self.group.recorder is not None:  # its games may now move on unseen
            self._is_paused, self._was_reset = True, False
            self.group.recorder.close()
        self._run.say_once(
            "The functions that xla() returns do not pass through Python, so their steps are not recorded. Only the "
            "environment's own reset and step are, from its next reset on."
        )


class _SentExtras:
    """Keeps what was logged with each copy's action, until that copy answers."""

    def __init__(self, group: LiveGroup) -> None:
        self._group = group
        self._sent: dict[int, dict[str, ExtraValue | None]] = {}

    def send(self, copies: list[int]) -> None:
        extras = {name: extra_items(column) for name, column in self._group.take_extras().items()}
        for row, copy in enumerate(copies):
            self._sent[copy] = {name: items[row] for name, items in extras.items()}

    def of(self, copies: Iterable[int]) -> Extras:
        sent = [self._sent.get(copy, {}) for copy in copies]
        return {name: [values.get(name) for values in sent] for name in {name: None for one in sent for name in one}}


class _CompactLog(VectorSource):
    """Writes the compact log. No reset may come while answers are outstanding, which `AleRecording` sees to."""

    def __init__(
        self, adapter: VectorAdapter, group: LiveGroup, recorder: Recorder, described: Environment, answers: Answers
    ) -> None:
        self.setup = cast(Setup, described.atari)
        self._recorder, self._answers, self._extras = recorder, answers, _SentExtras(group)
        self._games, self._size = GameRecorder(recorder, adapter.size), adapter.size
        self._resets_later = adapter.autoreset != AutoresetMode.SAME_STEP
        self._reset_game_frames = game_reset(self.setup.cartridge).frames
        codes = [int(getattr(action, "value", action)) for action in adapter.base.ale.get_action_set()]
        self._noop = codes.index(_NOOP) if _NOOP in codes else -1
        self._fire = codes.index(_FIRE) if _FIRE in codes and described.kwargs["use_fire_reset"] else None
        self._seeds: dict[int, int | None] = {}
        self._actions: dict[int, int] = {}
        self._latest: dict[int, Answer] = {}
        self._raw_frames = [0] * adapter.size
        self._unstepped: dict[int, tuple[int, ResetCall]] = {}  # the digest of each reset's observation, and its call
        self._resetting: set[int] = set()

    def before_reset(self, request: ResetRequest) -> None:
        self._seeds |= request.seeds
        self._resetting |= request.seeds.keys()

    def after_reset(self, seen: Any, own: Any, info: Info) -> None:
        answers = enumerate(self._answers.received(info))
        self._games.record(
            [(one.copy, self._reset(one, own[row])) for row, one in answers if one.kind is AnswerKind.RESET]
        )

    def before_step(self, actions: Any) -> None:
        self._extras.send(self._answers.copies)
        self._actions.update(zip(self._answers.copies, np.asarray(as_numpy(actions)).tolist(), strict=False))

    def after_step(self, seen: VectorStep, own: VectorStep, own_actions: Values) -> None:
        rewards, queues = np.asarray(seen.rewards, np.float64).tolist(), []
        outcomes = zip(rewards, own.terminated.tolist(), own.truncated.tolist(), strict=True)
        for row, (answer, outcome) in enumerate(zip(self._answers.received(own.reset_info), outcomes, strict=True)):
            items: list[GameReset | WatchedStep] = []
            steps, was_reset = answer.copy not in self._resetting, row in own.finals
            if steps:
                items.append(
                    self._step(answer, own.finals[row] if was_reset else own.observations[row], outcome, was_reset)
                )
                if (outcome[1] or outcome[2]) and self._resets_later:
                    self._resetting.add(answer.copy)
            if was_reset or not steps:
                items += self._reset(answer, own.observations[row])
            queues.append((answer.copy, items))
        self._recorder.answered = self._answers.copies
        self._games.record(queues, extras=self._extras.of(self._answers.copies))

    def failed(self, error: BaseException) -> None:
        self._games.failed(error)

    def _step(
        self, answer: Answer, observation: Any, outcome: tuple[float, bool, bool], was_reset: bool
    ) -> WatchedStep:
        (reward, terminated, truncated), copy, latest = outcome, answer.copy, self._latest[answer.copy]
        frames = answer.frames - latest.frames - (answer.episode_frames if was_reset else 0)
        first = self._unstepped.pop(copy, None)
        step = replace(
            self._row(copy, self._actions[copy], frames),
            events=(LIFE_LOST,) if answer.lives < latest.lives and not was_reset else (),
            terminated=terminated,
            truncated=truncated,
            by_agent=True,
            agent_reward=reward,
            agent_terminated=terminated,
            agent_truncated=truncated,
            reset_digest=first and first[0],
        )
        self._latest[copy] = answer
        return WatchedStep(AtariRow(step), observation_digest(observation))

    def _reset(self, answer: Answer, observation: Any) -> list[GameReset | WatchedStep]:
        """Return a copy's reset, and the steps that ALE then took by itself."""
        copy = answer.copy
        if (earlier := self._unstepped.get(copy)) is not None:  # a replay still has to play that reset's frames
            self._recorder.log_reset(copy, earlier[1])
        automatic, seed = copy not in self._seeds, self._seeds.pop(copy, None)
        call = ResetCall(seed, encode(answer.episode_frames), automatic=automatic)
        self._unstepped[copy] = agent_digest(observation_digest(observation)), call
        self._resetting.discard(copy)
        self._latest[copy], self._raw_frames[copy] = answer, 0
        origin = Origin(ale_version(), seed, in_order=True)
        start = AtariStart(self.setup, origin, 0, Draws(), b"", 0, reset_game_frames=self._reset_game_frames)
        played = reset_steps(answer.episode_frames - self._reset_game_frames, self._fire, self._noop)
        return [GameReset(seed, start, automatic), *(WatchedStep(AtariRow(self._row(copy, *step))) for step in played)]

    def _row(self, copy: int, action: int, frames: int) -> AtariStep:
        """Return a step that ALE took by itself. What is None in it only a replay can tell."""
        before, is_sticky = self._raw_frames[copy], bool(self.setup.sticky)
        self._raw_frames[copy] += frames
        return replace(
            BLANK_STEP,
            raw_frame=before,
            requested_action=action,
            hold_frames=frames,
            executed_actions=None if is_sticky else [action] * frames,
            sticky_frames=None if is_sticky else 0,
            by_agent=False,
        )


class _AleValues(VectorValues):
    """Stores the values of copies that all answer each step.

    Only a copy's next answer tells whether it was reset after an end. So its next episode begins where it stands, and a
    reset that does come takes the place of that.
    """

    _WHOLE_LOG = OpaqueVectorLog

    def __init__(
        self, adapter: VectorAdapter, group: LiveGroup, recorder: Recorder, described: Environment, answers: Answers
    ) -> None:
        super().__init__(adapter, group, recorder, described)
        recorder.steps_together = False
        self._answers = answers
        self._is_new = True

    def before_reset(self, request: ResetRequest) -> None:
        if self._is_new:  # the copies that a first reset leaves out are recorded from where they stand
            unseeded = dict.fromkeys(range(self._adapter.size))
            request = request._replace(seeds=unseeded | request.seeds, options=unseeded | request.options)
        self._is_new = False
        super().before_reset(request)

    def after_reset(self, seen: Any, own: Any, info: Info) -> None:
        self._answers.received(info)
        super().after_reset(seen, own, info)

    def after_step(self, seen: VectorStep, own: VectorStep, own_actions: Values) -> None:
        answers = self._answers.received(own.reset_info)
        seen, own = with_true_finals(seen, answers), with_true_finals(own, answers)
        observations, copies = self._observations(seen.observations), np.array(self._answers.copies)
        kinds, ended = [answer.kind for answer in answers], np.logical_or(own.terminated, own.truncated)
        fresh = [row for row, kind in enumerate(kinds) if kind is not AnswerKind.STALE]
        stepped = [row for row in fresh if kinds[row] is AnswerKind.STEP or row in own.finals]
        index = np.full(len(copies), NO_COPY)
        index[stepped] = copies[stepped]
        self._record(self._step_batch(index, observations, seen, own, own_actions), len(stepped))
        begun = [row for row in fresh if kinds[row] is not AnswerKind.STEP or ended[row]]
        self._begin(begun, answers, observations, own.observations, own.reset_info)

    def _begin(self, rows: list[int], answers: list[Answer], observations: Values, own: Any, info: Info) -> None:
        if rows:
            self._recorder.reset(self._reset_batch(np.array(rows), observations, own, info))


class _AsyncValues(_AleValues):
    """Stores the values of copies that answer `batch_size` at a time. A step is an answer and the action last sent."""

    def __init__(
        self, adapter: VectorAdapter, group: LiveGroup, recorder: Recorder, described: Environment, answers: Answers
    ) -> None:
        super().__init__(adapter, group, recorder, described, answers)
        recorder.tick = None  # the order of its answers cannot be repeated
        self._extras = extras = _SentExtras(group)
        self._take_extras = lambda: extras.of(answers.copies)
        self._seeds: dict[int, int | None] = {}
        self._sent: Any = None

    def before_reset(self, request: ResetRequest) -> None:
        self._recorder.end("abandoned")
        self._seeds |= request.seeds

    def after_reset(self, seen: Any, own: Any, info: Info) -> None:
        answers = self._answers.received(info)
        rows = [row for row, answer in enumerate(answers) if answer.kind is not AnswerKind.STALE]
        self._begin(rows, answers, self._observations(seen), own, info)

    def before_step(self, actions: Any) -> None:
        actions, copies = np.asarray(as_numpy(actions)), self._answers.copies
        if self._sent is None:
            self._sent = np.zeros((self._adapter.size, *actions.shape[1:]), actions.dtype)
        self._sent[copies[: len(actions)]] = actions[: len(copies)]
        self._extras.send(copies)

    def _step_batch(
        self, index: EnvIndex, observations: Values, seen: VectorStep, own: VectorStep, own_actions: Values
    ) -> StepBatch:
        self._actions = np.zeros(len(index), np.int64) if self._sent is None else self._sent[index]
        return super()._step_batch(index, observations, seen, own, None if own_actions is None else self._actions)

    def _begin(self, rows: list[int], answers: list[Answer], observations: Values, own: Any, info: Info) -> None:
        for row in rows:
            copy, automatic = np.array([answers[row].copy]), answers[row].kind is not AnswerKind.RESET
            self._recorder.end("abandoned", copy)
            batch = self._reset_batch(np.array([row]), observations, own, info)
            seed = self._seeds.pop(answers[row].copy, None)
            self._recorder.reset(replace(batch, env_index=copy, automatic=automatic, seed=[seed]))


def _has_been_reset(envs: Any) -> bool:
    """Ask whether the environment has ever been reset. ALE refuses an empty batch either way, and changes nothing."""
    try:
        envs.ale.send([], [])
    except RuntimeError:  # it checks for a reset before it checks the batch's size
        return False
    except ValueError:
        pass
    return True
