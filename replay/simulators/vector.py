"""A vector environment that cannot be taken apart, as one simulator."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy as shallow_copy
from copy import deepcopy
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

from observerbench.recorder.adapters.ale_answers import Answers, with_true_finals
from observerbench.recorder.adapters.ale_vector import is_ale_vector
from observerbench.recorder.adapters.env_state import restore_state
from observerbench.recorder.adapters.gymnasium_vector import read_infos, read_step, reset_copies
from observerbench.recorder.adapters.outermost import leave_alone
from observerbench.recorder.adapters.reset_state import restore_generator
from observerbench.recorder.adapters.standing import StandIn, redraw_layers
from observerbench.recorder.adapters.vector_api import VectorStep
from observerbench.recorder.adapters.whole_vector import changed_others
from observerbench.recorder.packing import info_of, row_of
from observerbench.recorder.spaces import ARRAY_SPACES, batch_values
from observerbench.recorder.steps import Info, Values
from observerbench.replay.simulators.environment import StepResult
from observerbench.schemas.credentials import with_own_home
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.errors import CannotVerifyError, InputError
from observerbench.schemas.values import decode


class VectorInputs(NamedTuple):
    """The actions of some copies, as an array of numbers or of objects. Each other copy gets its last action again."""

    copies: NDArray[np.int64]
    actions: NDArray[Any]


class VectorResult(NamedTuple):
    """What a step returned for all the copies. `space` is that of one copy's observations."""

    space: spaces.Space[Any]
    batch: VectorStep

    def of_copy(self, copy: int) -> StepResult:
        """Return one copy's part. If the step also reset the copy, this is from before that reset."""
        batch = self.batch
        observation = batch.finals[copy] if copy in batch.finals else row_of(batch.observations, copy)
        info = info_of(batch.info, copy)
        return StepResult(observation, batch.rewards[copy], batch.terminated[copy], batch.truncated[copy], info)


class VectorSimulator:
    """Plays all the copies of `env` together, and closes it in `close`.

    `resetting` marks the copies that will spend the next step on an automatic reset.
    """

    def __init__(self, env: Any, *, same_step: bool) -> None:
        leave_alone(env)
        self.env = env
        self.resetting = np.zeros(env.num_envs, bool)
        self._size: int = env.num_envs
        self._same_step = same_step
        self._ale_answers = Answers(self._size) if is_ale_vector(env) else None
        self._actions: NDArray[Any] = np.empty(self._size, object)
        if isinstance(env.single_action_space, ARRAY_SPACES):
            self._actions = cast(NDArray[Any], create_empty_array(env.single_action_space, self._size))
        # The batches of observations and of infos since the last step, and which of them shows each copy, or -1.
        self._shown: list[tuple[Values, Info]] = []
        self._shown_in = np.full(self._size, -1)

    def reset(self, calls: Sequence[ResetCall]) -> "VectorSimulator":
        """Make the resets that came between two steps. There may be none, as copies also reset themselves.

        The result is the simulator itself, whose `standing` tells what an episode that begins now begins with.
        """
        for call in calls:
            self._reset(call)
        return self

    def standing(self, copy: int) -> StepResult | None:
        """Return the observation and info that the copy showed last, or None if it was never reset."""
        if (which := self._shown_in[copy]) < 0:
            return None
        observations, infos = self._shown[which]
        return StepResult(row_of(observations, copy), info=info_of(infos, copy))

    def standing_without_infos(self) -> Any:
        """Return the batch of observations that shows every copy, or None if there are several or one has an info."""
        if len(self._shown) != 1 or self._shown_in.any() or self._shown[0][1]:
            return None
        return self._shown[0][0]

    def step(self, inputs: VectorInputs) -> VectorResult:
        space = self.env.single_observation_space
        observations, *others = deepcopy(self.env.step(self._all_actions(inputs)))  # it may reuse its arrays
        batch = read_step((batch_values(space, observations, self._size), *others), same_step=self._same_step)
        if self._ale_answers is not None:
            batch = with_true_finals(batch, self._ale_answers.received(batch.reset_info))
        self._shown = [(batch.observations, batch.reset_info)]
        self._shown_in[:] = 0
        if not self._same_step:
            self.resetting = np.logical_or(batch.terminated, batch.truncated)
        return VectorResult(space, batch)

    def render(self) -> Any:
        """Return a picture of each copy."""
        return None if self.env.render_mode is None else self.env.render()

    def render_copy(self, index: int) -> Any:
        """Return one copy's picture. CartPole's vector takes 2 ms to draw each copy, so it is given only that one."""
        if type(self.env) is CartPoleVectorEnv and self.env.render_mode is not None:
            alone: Any = shallow_copy(self.env)
            alone.num_envs, alone.state, alone.screens = 1, alone.state[:, [index]], None
            return alone.render()[0]
        pictures = self.render()
        return None if pictures is None else pictures[index]

    def save(self) -> None:
        """Return None, because Gymnasium has no way to save all of a vector environment."""

    def restore(self, states: Sequence[bytes]) -> None:
        """Put each `EnvState` into the environment."""
        for state in states:
            restore_state(self.env, state)

    def resume(self, checkpoint: bytes) -> None:
        """Go to a checkpoint, from which the next call is a step. Any copy may spend that on an automatic reset."""
        with suppress(Exception):  # a reset may make what no checkpoint holds, but it may also need options
            self.env.reset(seed=0)
        restore_state(self.env, checkpoint)
        self.resetting[:] = not self._same_step

    def close(self) -> None:
        self.env.close()

    def _all_actions(self, inputs: VectorInputs) -> Any:
        space, actions = self.env.single_action_space, inputs.actions
        if self._actions.dtype == object:
            self._actions[inputs.copies] = actions
            return concatenate(space, list(self._actions), cast(Any, create_empty_array(space, self._size)))
        if actions.dtype == object and len(actions):
            actions = np.stack(list(actions))
        elif actions.dtype != object:  # doubles compute other last digits than the floats of the space
            self._actions = self._actions.astype(actions.dtype, copy=False)
        if len(actions):
            self._actions[inputs.copies] = actions
        return self._actions.copy()

    def _reset(self, call: ResetCall) -> None:
        if call.state is not None:
            restore_state(self.env, call.state)
        if call.generator is not None:
            restore_generator(self.env, call.generator)
        elif not self._shown and (call.seed is None or self._leaves_ale_unseeded(call)):
            raise CannotVerifyError("Its vector environment was first reset without a seed, and shows no generator.")
        options = with_own_home(decode(call.options))
        copies = reset_copies(options, self._size)
        observations, infos = deepcopy(self.env.reset(seed=call.seed, options=options))
        info = read_infos(infos, self._size)
        shown = batch_values(self.env.single_observation_space, observations, self._size)
        if self._ale_answers is not None:
            self._ale_answers.received(info)
        elif self._shown and changed_others(self._shown[-1][0], shown, copies, self._size):
            copies = list(range(self._size))
        if len(copies) == self._size:
            self._shown = []
        self._shown_in[copies] = len(self._shown)
        self._shown.append((shown, info))
        self.resetting[copies] = False

    def _leaves_ale_unseeded(self, call: ResetCall) -> bool:
        """Return whether the call gives any of ALE's copies a negative seed, which ALE takes for none."""
        return self._ale_answers is not None and bool(np.min(call.seed) < 0)


class CopyOfVector(gymnasium.Env[Any, Any], StandIn):
    """One copy of a `VectorSimulator` as a Gymnasium environment, to step until its episode ends."""

    def __init__(self, simulator: VectorSimulator, copy: int) -> None:
        self._simulator, self._copy = simulator, copy
        self.observation_space = simulator.env.single_observation_space
        self.action_space = simulator.env.single_action_space
        self.render_mode = simulator.env.render_mode
        self.can_redraw = not is_ale_vector(simulator.env)
        self._over = False
        self.observation: Any = None
        """What the copy showed where the replay left it."""

    def show(self, result: VectorResult | None = None) -> "CopyOfVector":
        """Take the `observation` that the copy's next step is chosen on, or else the one that this step gave it."""
        shown = self._simulator.standing(self._copy) if result is None else result.of_copy(self._copy)
        self.observation = cast(StepResult, shown).observation
        return self

    def redraw(self, seed: int) -> None:
        redraw_layers(self._simulator.env, (), seed)

    def render(self) -> Any:
        return self._simulator.render_copy(self._copy)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, Any]:
        if self._over:
            raise InputError("The episode is over. Call env_at again for another.")
        inputs = VectorInputs(np.array([self._copy]), np.fromiter([action], object, 1))
        result = self._simulator.step(inputs).of_copy(self._copy)
        self._over = bool(result.terminated or result.truncated)
        return result.observation, result.reward, result.terminated, result.truncated, result.info

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        raise InputError("One copy of this vector environment cannot be reset alone. Call env_at again.")

    def close(self) -> None:
        self._simulator.close()
