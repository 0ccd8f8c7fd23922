"""Hearing what an unwrapped environment is given and returns, beneath the wrappers of one copy.

A `Tap` runs where its copy does, which may be in a worker, so its reports hold only numbers and bytes.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial
from operator import is_
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from observerbench.recorder.adapters.env_state import PlainState, StateReader
from observerbench.recorder.adapters.hooks import hook, original_type
from observerbench.recorder.adapters.reset_state import randomness_reader, storable_seed
from observerbench.recorder.packing import (
    MAX_ACTION_BYTES,
    MAX_INFO_BYTES,
    MAX_OBSERVATION_BYTES,
    ValueEncoder,
    pack_generator,
    scalar_reward,
)
from observerbench.recorder.steps import Stepped
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events.batches import StepDetail
from observerbench.schemas.events.episodes import NO_OPTIONS
from observerbench.schemas.unwrapped import (
    MAX_KEPT_BYTES,
    ActionType,
    KeptObservation,
    UnwrappedCall,
    UnwrappedReset,
    UnwrappedStep,
    digest_of,
    encode_calls,
)
from observerbench.schemas.values import decode, encode

_ACTION_TYPES: dict[str, ActionType] = {"torch": "torch", "jax": "jax", "jaxlib": "jax"}
_NOTHING = encode(None)
_FLAGS = (bool, np.bool_)
_EXACT_ACTIONS = (int, np.int64, np.ndarray)  # the usual types that a replay gives back as they were
_CONTROL_TASKS = ("cartpole", "pendulum", "mountain_car", "continuous_mountain_car")
DRAW_ONLY_TO_RESET = ("gymnasium.envs.mujoco.", *(f"gymnasium.envs.classic_control.{task}" for task in _CONTROL_TASKS))
"""The modules of environments whose steps never draw on their generator."""
_HARMLESS_CALLS = ("render", "reset", "__setattr__", "has_wrapper_attr", "get_wrapper_attr", "set_wrapper_attr")


class ResetReport(NamedTuple):
    """What one reset of a copy did beneath its wrappers. The fields up to `calls` are as in `EnvStart`.

    `observation` is the environment's own. `returned` and `info` are what the copy returned, as stored values. `final`
    is the last observation of the episode before, if the reset wrote over that.
    """

    seed: int | None
    options: bytes
    generator: bytes | None
    emulator_state: bytes | None
    state: bytes | None
    calls: bytes | None
    observation: KeptObservation
    returned: bytes
    info: bytes
    final: bytes | None


StepReport = tuple[float, bytes, KeptObservation, StepDetail | None]
"""What one step of a copy did beneath its wrappers: its reward, its first action, its last observation, and any detail.

The reward is NaN if it was no number. This is a plain tuple, as a class of ours costs a pipe more than its fields do.
"""


class Tap:
    """Reports on each call of a copy that is made through `reset` and `step`. Other calls only change its state.

    With `two_views`, the reports have the environment's own actions and observations. Without, a step is reported only
    if it has a detail or follows a reset, or with `all_rewards`. `mark` is of the state after the copy's last call, if
    that is not as now.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        state: StateReader,
        mark: dict[str, Any] | None = None,
        *,
        two_views: bool,
        all_rewards: bool = False,
    ) -> None:
        self._core, self._state = env.unwrapped, state
        self._two_views, self._reports_all = two_views, two_views or all_rewards
        self._read_randomness = randomness_reader(env)
        self._encoder = ValueEncoder(lambda notice: None)
        self._store_action = _ArrayEncoder(partial(self._stored, limit=MAX_ACTION_BYTES)).store
        self._store_observation = _ArrayEncoder(partial(self._stored, limit=MAX_OBSERVATION_BYTES)).store
        self._reports: list[ResetReport | StepReport] = []
        self._calls: list[UnwrappedCall] | None = None  # those of the copy's call that is under way
        self._is_in_core = self._was_just_reset = False
        self._keeps_observations: bool | None = None
        self._observation: KeptObservation = _NOTHING
        self._reward = 0.0
        self._final: tuple[Any, bytes] | None = None
        # What tells the changes from outside: the state since the last call, and where the generator then stood.
        self._mark: dict[str, Any]
        self._before: PlainState
        self._left: bytes
        self._position: Any
        self._read_position: Callable[[], Any]
        self._note_state()
        self._mark = mark or self._mark
        self._is_generator_ahead = False
        # Only its attributes can change, and its wrappers pass each step on as it is.
        self._has_quiet_steps = not (self._reports_all or self._left) and self._read_position is tuple
        self._unhook = [
            hook(self._core, reset=self._core_reset, step=self._core_step),
            hook(env, get_wrapper_attr=self._get_attribute, set_wrapper_attr=self._set_attribute),
        ]

    def unhook(self) -> None:
        for unhook in reversed(self._unhook):
            unhook()

    def take(self) -> list[ResetReport | StepReport]:
        """Return the reports since the last call."""
        reports, self._reports = self._reports, []
        return reports

    def reset(self, reset: Callable[..., Any], /, **arguments: Any) -> Any:
        if self._calls is not None:  # the copy resets itself within a step
            return reset(**arguments)
        seed, options = arguments.get("seed"), self._options(arguments.get("options"))
        generator, emulator_state = self._randomness(seed)
        calls: list[UnwrappedCall] = []
        self._calls = calls
        try:
            observation, info = result = reset(**arguments)
        finally:
            self._calls = None
        first = calls[0] if calls and type(calls[0]) is UnwrappedReset else None
        asked = _stored_seed(seed), options, generator, emulator_state
        is_regular = (
            first and len(calls) == 1 and asked == (first.seed, first.options, first.generator, first.emulator_state)
        )
        final, self._final, self._was_just_reset = self._final, None, True
        self._reports.append(
            ResetReport(
                *asked,
                state=first.state if first else None,
                calls=None if is_regular or not self._two_views else encode_calls(calls),
                observation=self._observation,
                returned=self._stored(observation, MAX_OBSERVATION_BYTES),
                info=self._stored(info, MAX_INFO_BYTES),
                final=final[1] if final and final[1] != self._stored(final[0], MAX_OBSERVATION_BYTES) else None,
            )
        )
        return result

    def step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        if self._calls is not None:  # an environment without wrappers steps itself within its reset
            return step(action)
        if self._has_quiet_steps and not self._before and type(action) in _EXACT_ACTIONS:
            attributes, mark = self._state.attributes, self._mark
            if len(attributes) == len(mark) and all(map(is_, attributes.values(), mark.values())):
                return self._quiet_step(step, action)
        calls: list[UnwrappedCall] = []
        self._calls = calls
        try:
            result = step(action)
        finally:
            self._calls = None
        terminated, is_over = bool(result[2]), bool(result[2] or result[3])
        self._final = self._kept_final(result[0]) if is_over else None
        reward, self._reward = self._reward, 0.0
        if len(calls) == 1 and type(only := calls[0]) is UnwrappedStep:
            ends_alike = only.terminated == terminated and (is_over or not only.truncated)
            if not self._two_views or (ends_alike and only.reward == reward):
                exact = None if self._two_views or only.action is _NOTHING else only.action
                if only.change or only.action_type or exact:
                    detail = StepDetail(only.change, only.action_type, exact)
                    self._reports.append((reward, only.action, self._observation, detail))
                elif self._reports_all or self._was_just_reset:
                    self._reports.append((reward, only.action, self._observation, None))
                self._was_just_reset = False
                return result
        if self._reports_all:
            action = next((call.action for call in calls if type(call) is UnwrappedStep), _NOTHING)
            listed = encode_calls(calls) if self._two_views else None
            self._reports.append((reward, action, self._observation, StepDetail(calls=listed)))
        return result

    def _quiet_step(self, step: Callable[[Any], Stepped], action: Any) -> Stepped:
        """Take a step that can have nothing to report, without listening: that costs as much as a CartPole's step."""
        self._is_in_core = True
        try:
            result = step(action)
        finally:
            self._is_in_core = False
        self._mark = self._state.attributes.copy()
        self._final = self._kept_final(result[0]) if result[2] or result[3] else None
        return result

    def _kept_final(self, observation: Any) -> tuple[Any, bytes]:
        """Return an episode's last observation with its stored form, by which to tell if a reset writes over it."""
        return observation, self._stored(observation, MAX_OBSERVATION_BYTES)

    def _core_reset(self, reset: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if self._is_in_core:
            return reset(*arguments, **keywords)
        if self._calls is None:
            self._expect_change("reset")
            return self._in_core(reset, *arguments, **keywords)
        seed, options = keywords.get("seed"), self._options(keywords.get("options"))
        self._state.rebound(self._mark)  # to name what has been replaced and is not plain
        (generator, emulator_state), state = self._randomness(seed), self._state.for_reset()
        result = self._in_core(reset, *arguments, **keywords)
        self._observation, self._reward = self._kept(observation_in(result)), 0.0
        self._calls.append(
            UnwrappedReset(_stored_seed(seed), options, generator, emulator_state, state, self._observation)
        )
        # Wrappers and users often place the environment's bodies just after a reset, and do so in place.
        self._note_state()
        self._is_generator_ahead = False
        return result

    def _core_step(self, step: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if self._is_in_core:
            return step(*arguments, **keywords)
        if self._calls is None:  # a planner's, which is no step of the episode
            self._expect_change("step")
            return self._in_core(step, *arguments, **keywords)
        # Flat on purpose: a simulator leaves the caches cold, and each further function here costs microseconds.
        action = arguments[0] if arguments else keywords.get("action")
        state, attributes, mark, changed = self._state, self._state.attributes, self._mark, None
        if self._before or len(attributes) != len(mark) or not all(map(is_, attributes.values(), mark.values())):
            changed = state.rebound(mark) | (state.differing(self._before) if self._before else {})
            self._before, self._read_position = {}, _position_reader(self._core)
        if self._left and state.in_place.joined() != self._left:
            changed = (changed or {}) | state.in_place.written_since(self._left)
        position = self._read_position()
        self._is_generator_ahead |= position != self._position
        generator = pack_generator(self._core.np_random) if self._is_generator_ahead else None
        if type(action) in _EXACT_ACTIONS or isinstance(action, np.generic):
            given, action_type = self._store_action(action) if self._two_views else _NOTHING, None
        else:
            given = self._stored(action, MAX_ACTION_BYTES)
            action_type = _ACTION_TYPES.get(type(action).__module__.partition(".")[0])

        self._is_in_core = True
        try:
            result = step(*arguments, **keywords)
        finally:
            self._is_in_core = False

        if type(result) is tuple and len(result) == 5 and isinstance(result[1], float) and type(result[2]) in _FLAGS:
            observation, reward, terminated, truncated = result[0], float(result[1]), bool(result[2]), bool(result[3])
        else:
            observation, reward, terminated, truncated = _outcome(result)
        self._mark, self._position = attributes.copy(), self._read_position()
        self._left = self._left and state.in_place.joined()
        if self._position == position:  # what others drew from the generator matters only once a step draws too
            generator = None
        else:
            self._is_generator_ahead = False
        change = None if changed is None and generator is None else state.change(changed or {}, generator)
        if self._two_views:
            self._observation = self._kept(observation)
        self._reward += reward
        self._calls.append(UnwrappedStep(change, given, action_type, self._observation, reward, terminated, truncated))
        return result

    def _in_core(self, call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        self._is_in_core = True
        try:
            return call(*arguments, **keywords)
        finally:
            self._is_in_core = False

    def _get_attribute(self, get: Callable[[str], Any], name: str) -> Any:
        """Hear `call`, `get_attr` and `env_method`, which all find their attribute in this way."""
        found = get(name)
        may_change = name == "step" or (inspect.ismethod(found) and name not in _HARMLESS_CALLS)
        self._expect_change(name if may_change else None)
        return found

    def _set_attribute(self, set_: Callable[..., Any], name: str, value: Any, **keywords: Any) -> Any:
        is_property = isinstance(getattr(type(self._core), name, None), property)
        self._expect_change(name if is_property else None)
        return set_(name, value, **keywords)

    def _expect_change(self, unkept: str | None) -> None:
        """Read the state before someone changes it, so that the next step finds even what is written in place."""
        if self._is_in_core:
            return
        self._before = self._before or self._state.snapshot()
        if unkept is not None:
            self._state.note_unkept(unkept)

    def _note_state(self) -> None:
        self._read_position = _position_reader(self._core)
        self._position = self._read_position()
        self._mark = self._state.mark()
        self._before, self._left = self._state.snapshot(), self._state.in_place.joined()

    def _randomness(self, seed: Any) -> tuple[bytes | None, bytes | None]:
        """Return what a reset starts from. A seed too long to store is kept as the state that it gives a generator."""
        if seed is None:
            return self._read_randomness()
        return (pack_generator(np.random.default_rng(seed)) if _stored_seed(seed) is None else None), None

    def _options(self, options: Any) -> bytes:
        if options is None:
            return NO_OPTIONS
        return encode(Redaction(homes=True).value(decode(self._stored(options, MAX_ACTION_BYTES)), "options"))

    def _kept(self, observation: Any) -> KeptObservation:
        if not self._two_views:
            return _NOTHING
        stored = self._store_observation(observation)
        if self._keeps_observations is None:
            self._keeps_observations = len(stored) <= MAX_KEPT_BYTES
        return stored if self._keeps_observations else digest_of(stored)

    def _stored(self, value: Any, limit: int) -> bytes:
        stored = self._encoder.stored(value, "the value")
        return stored if len(stored) <= limit else encode(self._encoder.as_read_back(value, limit))


class _ArrayEncoder:
    """Stores values by `store_any`, and an array that has the form of the last one by putting its header before it."""

    def __init__(self, store_any: Callable[[Any], bytes]) -> None:
        self._store_any = store_any
        self._form: tuple[Any, Any] | None = None
        self._header = b""

    def store(self, value: Any) -> bytes:
        if type(value) is not np.ndarray:
            return self._store_any(value)
        if (value.dtype, value.shape) == self._form:
            return self._header + value.tobytes()
        stored = self._store_any(value)
        if value.dtype.kind in "biuf" and 0 < value.nbytes < len(stored):
            self._form, self._header = (value.dtype, value.shape), stored[: -value.nbytes]
        return stored


def _position_reader(core: Any) -> Callable[[], Any]:
    """Return a function whose result changes with each draw on the environment's generator, if its steps may draw."""
    if original_type(core).__module__.startswith(DRAW_ONLY_TO_RESET):
        return tuple  # reading the generator before and after a step is a sixth of a tap's cost
    generator = core.np_random
    if type(generator) is np.random.Generator and type(generator.bit_generator) is np.random.PCG64:
        return partial(getattr, generator.bit_generator, "state")
    return partial(pack_generator, generator)


def observation_in(result: Any) -> Any:
    """Return the observation that a call gave. An environment that only its wrapper makes standard may give no info."""
    return result[0] if type(result) is tuple and result else result


def _outcome(result: Any) -> tuple[Any, float, bool, bool]:
    """Return a step's observation, reward and flags. A nonstandard one may have one flag, or one for each agent."""
    reward, terminated, truncated = (*result[1:-1], False, False, False)[:3] if type(result) is tuple else (None,) * 3
    number = scalar_reward(reward)
    return observation_in(result), math.nan if number is None else number, _is_set(terminated), _is_set(truncated)


def _is_set(flag: Any) -> bool:
    return flag if type(flag) is bool else bool(scalar_reward(flag))


def _stored_seed(seed: Any) -> int | None:
    return storable_seed(int(seed)) if isinstance(seed, int | np.integer) and seed >= 0 else None
