"""Recording a vector environment in place, so that it stays the very object that its library made.

A `VectorRecording` listens to the adapter, and at the first reset chooses a source: what turns those calls into the
recorder's batches.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
from gymnasium.vector import AutoresetMode
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from observerbench.recorder.adapters.ale_copies import AtariCopies
from observerbench.recorder.adapters.copies import Copies, copies_of
from observerbench.recorder.adapters.env_state import StateReader
from observerbench.recorder.adapters.gymnasium_env import reset_needed, reward_as_extra, take_over_copy
from observerbench.recorder.adapters.hooks import hook, original_type
from observerbench.recorder.adapters.planning import plan_vector
from observerbench.recorder.adapters.reset_state import storable_seed
from observerbench.recorder.adapters.tap_reports import TappedCopies
from observerbench.recorder.adapters.vector_api import ResetRequest, VectorAdapter, VectorSource, VectorStep
from observerbench.recorder.adapters.whole_vector import OpaqueVectorLog, WholeVectorLog
from observerbench.recorder.live.routing import for_copies
from observerbench.recorder.live.run import LiveGroup, LiveRun
from observerbench.recorder.packing import pack_generator, take_info, take_rows
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.spaces import batch_values
from observerbench.recorder.steps import EnvIndex, Info, Replaced, ResetBatch, StepBatch, Values
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events.batches import COPY, NO_COPY


class Recording(Protocol):
    """What records one vector environment."""

    group: LiveGroup


_recordings: WeakValueDictionary[int, Recording] = WeakValueDictionary()
"""The recording of each base environment, by the id of that."""


def recording_of(base: Any) -> Recording | None:
    """Return the latest recording of a base environment, if it has one."""
    return _recordings.get(id(base))


def take_over_vector(base: Any, recording: Recording, run: LiveRun) -> None:
    """Make this the recording of a base environment, and end any that another run has of it."""
    if (earlier := recording_of(base)) is not None and earlier.group.recording:
        if earlier.group.run is run:
            raise InputError("This vector environment is being recorded already. Call run.wrap once, outermost.")
        earlier.group.close()  # as when a notebook's cell is run again
    _recordings[id(base)] = recording


class VectorRecording:
    """Listens to the outermost layer of a vector environment, and passes what it hears to its source."""

    def __init__(self, adapter: VectorAdapter, run: LiveRun) -> None:
        take_over_vector(adapter.base, self, run)
        self.wants_info = False
        self.group: LiveGroup = LiveGroup(run, self.release, adapter.batch_size)
        self._adapter, self._run = adapter, run
        self._first_copy = run.reserve_copies(adapter.size)
        self._source: VectorSource | None = None
        self._beneath: _BaseListener | None = None
        self._was_reset = False
        self._copies = copies_of(adapter)
        self._unhook = [adapter.listen(adapter.envs, self)]
        if hasattr(type(adapter.envs), "close"):
            self._unhook.append(hook(adapter.envs, close=self._close))

    def before_reset(self, request: ResetRequest) -> None:
        if self.group.recording:
            self._source = self._source or self._begin()
            self._source.before_reset(request)

    def after_reset(self, observations: Any, info: Info) -> None:
        if self._source is not None and self.group.recording:
            own, info = self._beneath.reset if self._beneath else (observations, info)
            self._source.after_reset(observations, own, info)
            self._was_reset = True

    def before_step(self, actions: Any) -> None:
        if self._was_reset and self._source is not None:
            self._source.before_step(actions)
        elif self.group.recording:
            raise reset_needed()

    def after_step(self, step: VectorStep) -> None:
        if self._was_reset and self._source is not None and self.group.recording:
            self.group.count_step()
            if (beneath := self._beneath) is None:
                self._source.after_step(step, step, None)
            else:
                self._source.after_step(step, beneath.step, beneath.actions)

    def failed(self, error: BaseException) -> None:
        if self._source is not None and self.group.recording:
            with suppress(StorageError):
                self._source.failed(error)

    def release(self) -> None:
        """Leave the environment as it was found."""
        if self._source is not None:
            self._source.release()
        for unhook in reversed(self._unhook):
            unhook()
        if self._copies is not None:
            self._copies.release()

    def _close(self, close: Callable[..., None], **arguments: Any) -> None:
        try:
            if self.group.recording:
                self.group.close()
        finally:
            close(**arguments)

    def _begin(self) -> VectorSource:
        adapter, copies = self._adapter, self._copies
        descriptions, advice = plan_vector(adapter, () if copies is None else copies.run(take_over_copy))
        if advice is not None:
            self._run.say_once(advice)
        recorder = self.group.record_vector(self._first_copy, descriptions)
        if copies is not None and descriptions[0].atari is not None:
            return AtariCopies(adapter, self.group, recorder, descriptions[0], copies)
        self._listen_beneath()
        described = max(descriptions, key=lambda one: len(one.changing_wrappers))
        source = _OutsideValues if adapter.kind == "outside" else VectorValues
        return source(adapter, self.group, recorder, described, copies)

    def _listen_beneath(self) -> None:
        """Hear the copies' own values and infos, from under any vector wrappers."""
        self.wants_info = not self._adapter.wrappers
        if self._adapter.wrappers and self._beneath is None:
            self._beneath = _BaseListener(self._adapter)
            self._unhook.append(self._adapter.listen(self._adapter.base, self._beneath))


class _BaseListener:
    """Keeps copies of what passed under the vector wrappers, which may change it in place."""

    wants_info = True

    def __init__(self, adapter: VectorAdapter) -> None:
        self._spaces, self._size = adapter.spaces(adapter.base), adapter.batch_size

    def before_reset(self, request: ResetRequest) -> None:
        pass

    def after_reset(self, observations: Any, info: Info) -> None:
        self.reset = _copy_of(self._spaces.observation, observations, self._size), info

    def before_step(self, actions: Any) -> None:
        self.actions = _copy_of(self._spaces.action, actions, self._size)

    def after_step(self, step: VectorStep) -> None:
        observations = _copy_of(self._spaces.observation, step.observations, self._size)
        finals = step.finals and deepcopy(step.finals)
        self.step = replace(step, observations=observations, rewards=np.array(step.rewards), finals=finals)

    def failed(self, error: BaseException) -> None:
        pass


class _Ended(Struct, frozen=True):
    """The copies whose episodes a step ended. `others` is the index of all copies, with `NO_COPY` in their places."""

    index: EnvIndex
    copies: list[int]
    others: EnvIndex


@lru_cache(maxsize=256)
def _ended(terminated: bytes, truncated: bytes) -> _Ended:
    """Find the ends in a step's flags. A narrow vector's flags repeat, and this costs it more than a copy's step."""
    flags = np.frombuffer(terminated, bool) | np.frombuffer(truncated, bool)
    index, others = np.flatnonzero(flags).astype(COPY), np.arange(len(flags), dtype=COPY)
    others[index] = NO_COPY
    return _Ended(index, index.tolist(), others)


def _without(ended: _Ended, copies: EnvIndex) -> _Ended:
    flags = ended.others == NO_COPY
    flags[copies[copies < len(flags)]] = False
    return _ended(flags.tobytes(), bytes(len(flags)))


class VectorValues(VectorSource):
    """Records the values of all copies. A step is a few array copies, however many there are.

    Copies get taps, which cost Python work for each, unless they are `_PlainCopies`.
    """

    _WHOLE_LOG: type[OpaqueVectorLog] = WholeVectorLog

    def __init__(
        self,
        adapter: VectorAdapter,
        group: LiveGroup,
        recorder: Recorder,
        described: Environment,
        copies: Copies | None = None,
    ) -> None:
        self._adapter, self._group, self._recorder = adapter, group, recorder
        self._described, self._copies = described, copies
        self._spaces, self._size = adapter.spaces(adapter.envs), adapter.batch_size
        self._none_ended = _ended(bytes(self._size), bytes(self._size))
        self._resets_later = adapter.autoreset != AutoresetMode.SAME_STEP
        self._resetting = self._none_ended  # copies that the next step resets, in place of stepping them
        self._take_extras: Callable[[], Extras] = group.take_extras
        recorder.tick, recorder.logs_unstepped_resets, recorder.steps_together = 0, copies is not None, True
        recorder.is_tied = bool(described.changing_wrappers)
        self._whole: OpaqueVectorLog | None = None
        self._taps: TappedCopies | None = None
        self._plain: _PlainCopies | None = None
        self._unhook: Callable[[], None] = lambda: None
        if copies is None:
            self._whole = self._WHOLE_LOG(adapter, recorder)
        elif adapter.copies and self._resets_later and not recorder.is_tied and all(map(_is_plain, adapter.copies)):
            self._plain = _PlainCopies(adapter.copies)
            self._unhook = hook(adapter.base, call=self._reach_in, set_attr=self._reach_in)
        else:
            self._tap_copies()

    def before_reset(self, request: ResetRequest) -> None:
        self._request, self._requested = request, np.array(list(request.seeds), np.intp)
        self._abandon(self._requested)
        if self._plain is not None and self._plain.were_changed():
            self._tap_copies()
        if self._plain is not None:
            self._plain.before_reset(request)
        elif self._whole is not None:
            self._whole.before_reset(request)
        self._options = [
            self._recorder.encoder.snapshot(given, "the reset options") for given in request.options.values()
        ]

    def after_reset(self, seen: Any, own: Any, info: Info) -> None:
        rows, seeds, options = self._requested, list(map(storable_seed, self._request.seeds.values())), self._options
        if self._whole is not None:
            if self._whole.ignored_mask(self._request, own):
                rows, seeds, options = np.arange(self._size), [None] * self._size, (options[:1] or [None]) * self._size
                self._abandon(rows)
            self._whole.after_call(own)
        observations = self._observations(seen)
        if self._plain is not None:
            self._plain.mark()
        elif self._taps is not None:
            self._taps.receive(range(self._size), rows.tolist(), observations)
        batch = self._reset_batch(rows, observations, own, info)
        self._recorder.reset(replace(batch, automatic=False, seed=seeds, options=options))

    def before_step(self, actions: Any) -> None:
        self._actions = actions.copy() if type(actions) is np.ndarray else self._copied_actions(actions)
        if self._plain is not None:
            if self._plain.were_changed():
                self._tap_copies()
            elif self._resetting.copies:
                self._plain.read(self._resetting.copies)
        elif self._whole is not None:
            self._whole.before_step()

    def after_step(self, seen: VectorStep, own: VectorStep, own_actions: Values) -> None:
        observations, resetting = seen.observations, self._resetting
        if type(observations) is not np.ndarray:
            observations = self._observations(observations)
        if self._resets_later:
            self._resetting = ended = _ended(own.terminated.tobytes(), own.truncated.tobytes())
            if resetting.copies and ended.copies and not set(resetting.copies).isdisjoint(ended.copies):
                self._resetting = _without(ended, resetting.index)  # the flags of a reset mean nothing
        if self._plain is not None:
            self._plain.mark()
        elif self._taps is not None:
            self._taps.receive(resetting.copies, seen.finals or resetting.copies, observations)
            if seen.finals:
                seen = self._taps.with_true_finals(seen)
        batch = self._step_batch(resetting.others, observations, seen, own, own_actions)
        self._record(batch, self._size - len(resetting.copies))
        if resetting.copies or seen.finals:
            rows = np.array(list(seen.finals), COPY) if seen.finals else resetting.index
            self._recorder.reset(self._reset_batch(rows, observations, own.observations, own.reset_info))

    def failed(self, error: BaseException) -> None:
        self._resetting = self._none_ended  # it is not known which of them were reset
        if self._taps is not None:
            self._taps.forget()
        self._recorder.close(error)

    def release(self) -> None:
        self._unhook()

    def _reach_in(self, call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Tap the copies before the user's first `call` or `set_attr`, so that the effect of each is kept."""
        self._tap_copies()
        return call(*arguments, **keywords)

    def _tap_copies(self) -> None:
        if self._copies is not None and self._taps is None:
            earlier = [] if self._plain is None else list(zip(self._plain.readers, self._plain.marks, strict=True))
            self._taps, self._plain = TappedCopies(self._copies, self._recorder, self._described, earlier), None

    def _abandon(self, copies: EnvIndex) -> None:
        self._recorder.end("abandoned", copies)
        self._resetting = _without(self._resetting, copies)

    def _record(self, batch: StepBatch, steps: int) -> None:
        recorder = self._recorder
        if steps:
            recorder.step(batch)
        if recorder.tick is not None:
            recorder.tick += 1

    def _copied_actions(self, actions: Any) -> Values:
        self._tap_copies()  # a copy gets the user's own list or tensor, which may compute other digits than an array
        return _copy_of(self._spaces.action, actions, self._size)

    def _observations(self, batch: Any) -> Values:
        return batch if type(batch) is np.ndarray else batch_values(self._spaces.observation, batch, self._size)

    def _step_batch(
        self, index: EnvIndex, observations: Values, seen: VectorStep, own: VectorStep, own_actions: Values
    ) -> StepBatch:
        """Return a row for each copy that answered, whether it stepped or was reset."""
        extras, rewards, agent_rewards = self._take_extras(), seen.rewards, None
        if rewards.ndim != 1:
            rewards = self._numbers(rewards)
            if seen.rewards.size != len(index):
                extras = extras | reward_as_extra(for_copies, seen.rewards, self._group.run)
        after = Replaced(observations, seen.finals) if seen.finals else observations
        if own_actions is not None:
            rewards, agent_rewards = self._numbers(own.rewards), rewards
        batch = StepBatch(
            index, self._actions, after, rewards, own.terminated, own.truncated, own.info, extras, agent_rewards
        )
        if self._taps is not None:
            return self._taps.with_steps(batch)
        if self._whole is not None:
            self._whole.after_call(own.observations)
            if self._recorder.is_tied:
                own_after = Replaced(own.observations, own.finals) if own.finals else own.observations
                return replace(batch, unwrapped=self._whole.unwrapped(own_after, len(index), own_actions))
        return batch

    def _numbers(self, rewards: NDArray[Any]) -> NDArray[Any]:
        """Return one number for each row, which is NaN if a reward is several."""
        if rewards.ndim == 1:
            return rewards
        return rewards.reshape(-1) if rewards.size == len(rewards) else np.full(len(rewards), np.nan)

    def _reset_batch(self, rows: EnvIndex, observations: Values, own: Any, info: Info) -> ResetBatch:
        """Return the automatic resets of these rows."""
        observations, info = take_rows(observations, rows), info and take_info(info, rows)
        if self._plain is not None:
            return ResetBatch(rows, observations, info, True, self._plain.take(rows))
        batch = ResetBatch(rows, observations, info, True)
        if self._taps is not None:
            return self._taps.with_resets(batch)
        if self._whole is not None and self._recorder.is_tied:
            return replace(batch, unwrapped=self._whole.unwrapped(take_rows(own, rows), len(rows)))
        return batch


class _OutsideValues(VectorValues):
    """Records a vector that nothing can play again, and so keeps none of its state."""

    _WHOLE_LOG = OpaqueVectorLog


class _PlainCopies:
    """Copies that need no taps while nobody changes them: of their state, only the generator outlasts an episode.

    `marks` are their attributes as their vector's last call left them.
    """

    def __init__(self, envs: Iterable[Any]) -> None:
        self._cores = [env.unwrapped for env in envs]
        self.readers = list(map(StateReader, self._cores))
        self._attributes = [reader.attributes for reader in self.readers]
        self._generators: dict[int, bytes | None] = {}
        self.mark()

    def mark(self) -> None:
        self.marks = list(map(dict.copy, self._attributes))

    def were_changed(self) -> bool:
        try:
            return self._attributes != self.marks
        except ValueError:  # an array has been replaced
            return True

    def before_reset(self, request: ResetRequest) -> None:
        self.read(request.seeds)
        for copy, seed in request.seeds.items():
            if seed is not None:  # one that is too long to store is kept as the state that it gives the generator
                is_stored = seed == storable_seed(seed)
                self._generators[copy] = None if is_stored else pack_generator(np.random.default_rng(seed))

    def read(self, copies: Iterable[int]) -> None:
        """Keep the generators of copies that are about to be reset."""
        for copy in copies:
            self._generators[copy] = pack_generator(self._cores[copy].np_random)

    def take(self, copies: EnvIndex) -> list[bytes | None]:
        return list(map(self._generators.pop, copies.tolist()))


def _is_plain(env: Any) -> bool:
    """Return whether it is one of Gymnasium's classic control tasks, whose steps cost less than a tap would."""
    return original_type(env.unwrapped).__module__.startswith("gymnasium.envs.classic_control.")


def _copy_of(space: Any, batch: Any, size: int) -> Values:
    return batch.copy() if type(batch) is np.ndarray else deepcopy(batch_values(space, batch, size))
