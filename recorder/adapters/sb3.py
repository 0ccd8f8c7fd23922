"""The adapter for Stable-Baselines3's vector environments. They are known by their class, and SB3 is never imported."""

from collections.abc import Callable, Container, Sequence
from itertools import compress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.reset_state import checked_seed
from observerbench.recorder.adapters.vector_api import (
    CopiesAdapter,
    ResetRequest,
    VectorListener,
    VectorStep,
    linked_layers,
    reporting_failure,
)
from observerbench.recorder.adapters.workers import REPORTS
from observerbench.recorder.spaces import Spaces
from observerbench.recorder.steps import Info, PerCopy

Sb3Stepped = tuple[Any, Any, Any, Sequence[dict[str, Any]]]


def is_sb3_vector(envs: object, names: Container[str] = ("VecEnv",)) -> bool:
    """Return whether it is of a class of SB3's that has one of these names."""
    classes = type(envs).__mro__
    return any(kind.__name__ in names and kind.__module__.startswith("stable_baselines3.") for kind in classes)


class Sb3Vector(CopiesAdapter):
    kind = "sb3"
    autoreset = AutoresetMode.SAME_STEP

    def __init__(self, envs: Any) -> None:
        super().__init__(linked_layers(envs, "venv"))
        self._none_ended = np.zeros(self.size, bool)

    def spaces(self, layer: Any) -> Spaces:
        return Spaces(layer.observation_space, layer.action_space)

    def call(self, name: str, *arguments: Any) -> Sequence[Any]:
        answers: Sequence[Any] = self.base.env_method(name, *arguments)
        return answers

    def intercept_reports(self, before: Callable[[], None], receive: Callable[[int, Any], None]) -> Callable[[], None]:
        def take_from(infos: Sequence[dict[str, Any]]) -> None:
            for copy, info in enumerate(infos):
                if REPORTS in info:
                    receive(copy, info.pop(REPORTS))

        def reset(call: Callable[[], Any]) -> Any:
            before()
            observations = call()
            take_from(self.base.reset_infos)
            return observations

        def step_async(call: Callable[[Any], None], actions: Any) -> None:
            before()
            call(actions)

        def step_wait(call: Callable[[], Any]) -> Any:
            result = call()
            take_from(result[3])
            take_from(self.base.reset_infos)
            return result

        return hook(self.base, reset=reset, step_async=step_async, step_wait=step_wait)

    def listen(self, layer: Any, listener: VectorListener) -> Callable[[], None]:
        def reset(call: Callable[[], Any]) -> Any:
            # `seed()` and `set_options()` leave these for the next reset.
            seeds = dict(enumerate(map(checked_seed, self.base._seeds)))
            options = {copy: given or None for copy, given in enumerate(self.base._options)}
            listener.before_reset(ResetRequest(seeds, options, (None, None)))
            observations = reporting_failure(listener, call)
            listener.after_reset(observations, PerCopy(map(dict, self.base.reset_infos)))
            return observations

        def step_async(call: Callable[[Any], None], actions: Any) -> None:
            listener.before_step(actions)
            try:
                call(actions)
            except BaseException as error:
                listener.failed(error)
                raise

        def step_wait(call: Callable[[], Any]) -> Any:
            try:
                result = call()
            except BaseException as error:
                listener.failed(error)
                raise
            listener.after_step(read_sb3_step(result, self._none_ended, self.base.reset_infos, listener.wants_info))
            return result

        return hook(layer, reset=reset, step_async=step_async, step_wait=step_wait)


def read_sb3_step(result: Sb3Stepped, none_ended: NDArray[np.bool_], reset_infos: Any, with_info: bool) -> VectorStep:
    """Put SB3's step into the form that all adapters share. It has one flag for an end, and the rest in `info`."""
    observations, rewards, dones, infos = result
    terminated = truncated = none_ended  # NumPy's calls are most of the cost here, so a usual step has none
    finals: dict[int, Any] = {}
    if any(ended := dones.tolist() if type(dones) is np.ndarray else dones):
        terminated, truncated = terminated.copy(), truncated.copy()
        for row in compress(range(len(ended)), ended):
            (truncated if infos[row].get("TimeLimit.truncated") else terminated)[row] = True
            finals[row] = infos[row].get("terminal_observation")
    if not with_info:
        return VectorStep(observations, rewards, terminated, truncated, finals, [], [])
    own = PerCopy(map(dict, infos))
    for info in own:
        info.pop("TimeLimit.truncated", None)
    for row in finals:
        own[row].pop("terminal_observation", None)
    reset_info: Info = PerCopy(reset_infos) if finals else []
    return VectorStep(observations, rewards, terminated, truncated, finals, own if any(own) else [], reset_info)
