"""Recording a vector environment in place, so that it stays the very object that its library made.

A `VectorRecording` listens to the adapter, and at the first reset chooses a source: what turns those calls into the
recorder's batches.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np
from gymnasium.vector import AutoresetMode
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from observerbench.recorder.adapters.ale_env import atari_core
from observerbench.recorder.adapters.ale_watch import AgentWatch, Games
from observerbench.recorder.adapters.gymnasium_env import PASSIVE, PLACE, OwnReward, reset_needed, reward_as_extra
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.planning import has_wrapped_copies, plan_vector
from observerbench.recorder.adapters.reset_state import NO_STATE, ResetState, save_emulator, storable_seed
from observerbench.recorder.adapters.vector_api import ResetRequest, VectorAdapter, VectorStep
from observerbench.recorder.live.run import LiveGroup, LiveRun
from observerbench.recorder.live.shared import CopyPlace
from observerbench.recorder.packing import pack_generator, take_info, take_rows
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import Extras, extra_column
from observerbench.recorder.spaces import batch_values, env_digests, same_values
from observerbench.recorder.steps import EnvIndex, Info, Replaced, ResetBatch, StepBatch, Values
from observerbench.schemas.atari import Setup
from observerbench.schemas.environment import Environment, ResetCall
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events.batches import COPY, NO_COPY
from observerbench.schemas.values import storable

_recordings: WeakValueDictionary[int, "VectorRecording"] = WeakValueDictionary()
"""The recording of each base environment, by the id of that."""


class VectorRecording:
    """Listens to the outermost layer of a vector environment, and passes what it hears to its source."""

    def __init__(self, adapter: VectorAdapter, run: LiveRun) -> None:
        if (earlier := _recordings.get(id(adapter.base))) is not None and earlier.group.recording:
            if earlier.group.run is run:
                raise InputError("This vector environment is being recorded already. Call run.wrap once, outermost.")
            earlier.group.close()  # as when a notebook's cell is run again
        _recordings[id(adapter.base)] = self
        self.wants_info = False
        self.group: LiveGroup = LiveGroup(run, self.release, adapter.batch_size)
        self._adapter, self._run = adapter, run
        self._first_copy = run.reserve_copies(adapter.size)
        self._source: VectorSource | None = None
        self._beneath: _Beneath | None = None
        self._was_reset = False
        self._unhook = [adapter.listen(adapter.envs, self), hook(adapter.envs, close=self._close)]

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
        for unhook in reversed(self._unhook):
            unhook()
        if self._source is not None:
            self._source.release()

    def _close(self, close: Callable[..., None], **arguments: Any) -> None:
        try:
            if self.group.recording:
                self.group.close()
        finally:
            close(**arguments)

    def _begin(self) -> "VectorSource":
        adapter, first = self._adapter, self._first_copy
        descriptions, advice = plan_vector(adapter)
        if advice is not None:
            self._run.say_once(advice)
        is_compact = descriptions[0].atari is not None
        if is_compact and adapter.copies is None:
            places = (CopyPlace(first + copy, first, adapter.size) for copy in range(adapter.size))
            adapter.set(PLACE, list(zip(places, descriptions, strict=True)))
            self.group.close()  # the copies are wrapped in their own processes, and write their games themselves
            return _NoSource()
        if has_wrapped_copies(adapter):
            adapter.set(PLACE, [PASSIVE] * adapter.size)
        recorder = self.group.record_vector(first, descriptions)
        if is_compact:
            return WatchedCopies(adapter, self.group, recorder, descriptions)
        self._listen_beneath()
        return VectorValues(adapter, self.group, recorder, descriptions[0])

    def _listen_beneath(self) -> None:
        """Hear the copies' own values and infos, from under any vector wrappers."""
        self.wants_info = not self._adapter.wrappers
        if self._adapter.wrappers and self._beneath is None:
            self._beneath = _Beneath(self._adapter)
            self._unhook.append(self._adapter.listen(self._adapter.base, self._beneath))


class _Beneath:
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


class VectorSource(ABC):
    """Turns a vector environment's calls into batches. `seen` is what the agent got, and `own` what the copies gave."""

    def before_reset(self, request: ResetRequest) -> None:  # noqa: B027
        """Hear of a reset before any copy has made it."""

    @abstractmethod
    def after_reset(self, seen: Any, own: Any, info: Info) -> None: ...

    def before_step(self, actions: Any) -> None:  # noqa: B027
        """Hear the agent's actions, before an environment can change them in place."""

    @abstractmethod
    def after_step(self, seen: VectorStep, own: VectorStep, own_actions: Values) -> None:
        """Record the step. `own_actions` are what the copies were given, or None without vector wrappers."""

    @abstractmethod
    def failed(self, error: BaseException) -> None:
        """End every open episode."""

    def release(self) -> None:  # noqa: B027
        """Leave the copies as they were found."""


class _NoSource(VectorSource):
    def after_reset(self, seen: Any, own: Any, info: Info) -> None:
        pass

    def after_step(self, seen: VectorStep, own: VectorStep, own_actions: Values) -> None:
        pass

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
    """Records the values of all copies. A step is a few array copies, however many there are."""

    def __init__(self, adapter: VectorAdapter, group: LiveGroup, recorder: Recorder, described: Environment) -> None:
        self._adapter, self._group, self._recorder = adapter, group, recorder
        self._spaces = adapter.spaces(adapter.envs)
        self._own_space = adapter.spaces(adapter.base).observation if adapter.wrappers else None
        self._keeps_space = self._own_space == self._spaces.observation
        self._size = adapter.batch_size
        self._none_ended = _ended(bytes(self._size), bytes(self._size))
        self._resets_later = adapter.autoreset != AutoresetMode.SAME_STEP
        self._resetting = self._none_ended  # copies that the next step resets, in place of stepping them
        self._own_rewards = [OwnReward(env) for env in adapter.copies or ()] if described.own_reward else []
        self._states = _ResetStates(adapter, described)
        self._take_extras: Callable[[], Extras] = group.take_extras
        recorder.tick, recorder.logs_unstepped_resets, recorder.steps_together = 0, adapter.has_copies, True

    def before_reset(self, request: ResetRequest) -> None:
        self._request, self._requested = request, np.array(list(request.seeds), np.intp)
        self._recorder.end("abandoned", self._requested)
        self._resetting = _without(self._resetting, self._requested)
        self._states.before_reset(request)
        if not self._adapter.has_copies and self._recorder.tick is not None:
            seed, options = request.call
            generator = self._states.generator_of_whole() if seed is None else None
            call = ResetCall(storable(seed, lambda name, kind: None), self._recorder.pack_options(options), generator)
            self._recorder.log_reset(0, call, self._recorder.tick)
        self._options = [
            self._recorder.encoder.snapshot(given, "the reset options") for given in request.options.values()
        ]

    def after_reset(self, seen: Any, own: Any, info: Info) -> None:
        batch = self._reset_batch(self._requested, self._observations(seen), own, info)
        seeds = list(map(storable_seed, self._request.seeds.values()))
        self._recorder.reset(replace(batch, automatic=False, seed=seeds, options=self._options))

    def before_step(self, actions: Any) -> None:
        self._actions = actions.copy() if type(actions) is np.ndarray else self._copied_actions(actions)
        if self._resetting.copies:
            self._states.read(self._resetting.copies)

    def after_step(self, seen: VectorStep, own: VectorStep, own_actions: Values) -> None:
        observations, resetting = seen.observations, self._resetting
        if type(observations) is not np.ndarray:
            observations = self._observations(observations)
        if self._resets_later:
            self._resetting = ended = _ended(own.terminated.tobytes(), own.truncated.tobytes())
            if resetting.copies and ended.copies and not set(resetting.copies).isdisjoint(ended.copies):
                self._resetting = _without(ended, resetting.index)  # the flags of a reset mean nothing
        batch = self._step_batch(resetting.others, observations, seen, own, own_actions)
        self._record(batch, self._size - len(resetting.copies))
        if resetting.copies or seen.finals:
            rows = np.array(list(seen.finals), COPY) if seen.finals else resetting.index
            self._recorder.reset(self._reset_batch(rows, observations, own.observations, own.reset_info))

    def failed(self, error: BaseException) -> None:
        self._resetting = self._none_ended  # it is not known which of them were reset
        self._recorder.close(error)

    def release(self) -> None:
        self._states.release()
        for own in self._own_rewards:
            own.unhook()

    def _record(self, batch: StepBatch, steps: int) -> None:
        recorder = self._recorder
        self._group.run.add_steps(steps)
        if steps:
            recorder.step(batch)
        if recorder.tick is not None:
            recorder.tick += 1

    def _copied_actions(self, actions: Any) -> Values:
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
                extras = extras | reward_as_extra(extra_column, seen.rewards, self._group.run)
        after = Replaced(observations, seen.finals) if seen.finals else observations
        env_action = digests = None
        if own_actions is not None or self._own_rewards:
            rewards, agent_rewards = self._numbers(own.rewards), rewards
        if own_actions is not None:
            env_action = None if same_values(own_actions, self._actions) else own_actions
            own_after = Replaced(own.observations, own.finals) if own.finals else own.observations
            digests = self._digests(own_after, after, rewards, agent_rewards)
        if self._own_rewards:
            taken = zip((copy.take() for copy in self._own_rewards), rewards.tolist(), strict=True)
            rewards = np.array([given if found is None else found for found, given in taken])
        return StepBatch(
            index,
            self._actions,
            after,
            rewards,
            own.terminated,
            own.truncated,
            own.info,
            extras,
            agent_rewards,
            env_action,
            digests,
        )

    def _numbers(self, rewards: NDArray[Any]) -> NDArray[Any]:
        """Return one number for each row, which is NaN if a reward is several."""
        if rewards.ndim == 1:
            return rewards
        return rewards.reshape(-1) if rewards.size == len(rewards) else np.full(len(rewards), np.nan)

    def _reset_batch(self, rows: EnvIndex, observations: Values, own: Any, info: Info) -> ResetBatch:
        """Return the automatic resets of these rows."""
        observations, digests = take_rows(observations, rows), None
        if self._own_space is not None:
            zeros = np.zeros(len(rows))
            digests = self._digests(take_rows(own, rows), observations, zeros, zeros)
        if self._own_rewards:
            for copy in rows.tolist():
                self._own_rewards[copy].take()
        generators, emulator_states = self._states.take(rows)
        return ResetBatch(
            rows, observations, info and take_info(info, rows), True, generators, emulator_states, digests
        )

    def _digests(self, own: Values, seen: Values, rewards: Any, agent_rewards: Any) -> NDArray[np.uint32] | None:
        """Tie the copies' observations to what the agent got, unless the wrappers changed nothing."""
        assert self._own_space is not None
        if self._keeps_space and same_values(own, seen) and np.array_equal(rewards, agent_rewards):
            return None
        return env_digests((self._own_space, self._spaces.observation), own, seen, agent_rewards)


class _ResetStates:
    """Reads the randomness that each copy's unseeded reset starts from, where that can be reached."""

    def __init__(self, adapter: VectorAdapter, described: Environment) -> None:
        self._adapter = adapter
        self._is_atari = (described.entry_point or "").startswith("ale_py.") or hasattr(adapter.base, "ale")
        self._cores = [env.unwrapped for env in adapter.copies or ()]
        self._has_emulators = any(atari_core(env) is not None for env in self._cores)
        self._states: dict[int, ResetState] = {}
        self._is_first = True
        # Only a reset within a step has to be hooked, which slows the copy's other methods too.
        within = enumerate(adapter.copies or ()) if adapter.autoreset == AutoresetMode.SAME_STEP else ()
        self._unhook = [hook(env, reset=partial(self._copy_reset, copy)) for copy, env in within]

    def before_reset(self, request: ResetRequest) -> None:
        adapter, unseeded = self._adapter, [copy for copy, seed in request.seeds.items() if seed is None]
        self._states = {}
        # A copy in another process replays in order from its first reset. ALE's generator is out of reach there.
        if adapter.has_copies and adapter.copies is None and self._is_first and unseeded and not self._is_atari:
            generators = adapter.get("np_random")
            self._states = {copy: (pack_generator(generators[copy]), None) for copy in unseeded}
        self.read(unseeded)
        for copy, seed in request.seeds.items():
            self._note_seed(copy, seed)
        self._is_first = False

    def generator_of_whole(self) -> bytes | None:
        return None if self._is_atari else pack_generator(self._adapter.base.unwrapped.np_random)

    def read(self, copies: Iterable[int]) -> None:
        """Keep the states of copies that are about to be reset without a seed."""
        if self._cores:
            for copy in copies:
                core = self._cores[copy]
                self._states[copy] = (
                    pack_generator(core.np_random),
                    save_emulator(core) if self._has_emulators else None,
                )

    def take(self, copies: EnvIndex) -> tuple[list[bytes | None] | None, list[bytes | None] | None]:
        """Return the generators and the emulators' states from before these copies' latest resets."""
        if not self._states:
            return None, None
        generators, emulator_states = [], []
        for copy in copies.tolist():
            generator, emulator_state = self._states.pop(copy, NO_STATE)
            generators.append(generator)
            emulator_states.append(emulator_state)
        return generators, emulator_states if self._has_emulators else None

    def release(self) -> None:
        for unhook in self._unhook:
            unhook()

    def _note_seed(self, copy: int, seed: int | None) -> None:
        if seed != storable_seed(seed):
            self._states[copy] = pack_generator(np.random.default_rng(seed)), None

    def _copy_reset(self, copy: int, reset: Callable[..., Any], **arguments: Any) -> Any:
        if arguments.get("seed") is None:
            self.read([copy])
        return reset(**arguments)


class WatchedCopies(VectorSource):
    """Records Atari copies in this process as compact logs, by watching each one's emulator."""

    def __init__(
        self, adapter: VectorAdapter, group: LiveGroup, recorder: Recorder, descriptions: Sequence[Environment]
    ) -> None:
        self._group, self._games = group, Games(recorder, group.run, adapter.size)
        self._watches, self._unhook = [], []
        for env, described in zip(adapter.copies or (), descriptions, strict=True):
            self._watches.append(watch := AgentWatch(env, cast(Setup, described.atari)))
            self._unhook += [watch.unhook, hook(env, reset=watch.reset, step=watch.step)]

    def after_reset(self, seen: Any, own: Any, info: Info) -> None:
        self._games.record(self._queues())

    def after_step(self, seen: VectorStep, own: VectorStep, own_actions: Values) -> None:
        self._games.record(self._queues(), np.asarray(seen.rewards, np.float64).tolist(), self._group.take_extras())

    def failed(self, error: BaseException) -> None:
        self._games.record(self._queues())  # the copies before the one that failed have finished their step
        self._games.failed(error)

    def release(self) -> None:
        for unhook in reversed(self._unhook):
            unhook()

    def _queues(self) -> list[tuple[int, list[Any]]]:
        return [(copy, watch.take_queue()) for copy, watch in enumerate(self._watches)]


def _copy_of(space: Any, batch: Any, size: int) -> Values:
    return batch.copy() if type(batch) is np.ndarray else deepcopy(batch_values(space, batch, size))
