"""The adapter for Stable-Baselines3's vector environments. They are known by their class, and SB3 is never imported."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.reset_state import checked_seed
from observerbench.recorder.adapters.vector_api import (
    ResetRequest,
    VectorAdapter,
    VectorListener,
    VectorStep,
    reporting_failure,
)
from observerbench.recorder.adapters.workers import REPORTS
from observerbench.recorder.spaces import Spaces
from observerbench.recorder.steps import PerCopy


def is_sb3_vector(envs: object) -> bool:
    classes = type(envs).__mro__
    return any(kind.__name__ == "VecEnv" and kind.__module__.startswith("stable_baselines3.") for kind in classes)


class Sb3Vector(VectorAdapter):
    kind = "sb3"
    autoreset = AutoresetMode.SAME_STEP

    def __init__(self, envs: Any) -> None:
        super().__init__(envs, "venv")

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
            _, _, dones, infos = result = call()
            take_from(infos)
            for done, info in zip(dones, self.base.reset_infos, strict=True):
                if not done:  # a worker sends the info of its last reset again with every step
                    info.pop(REPORTS, None)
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
            reporting_failure(listener, call, actions)

        def step_wait(call: Callable[[], Any]) -> Any:
            result = reporting_failure(listener, call)
            listener.after_step(self._read_step(*result))
            return result

        return hook(layer, reset=reset, step_async=step_async, step_wait=step_wait)

    def _read_step(self, observations: Any, rewards: Any, dones: Any, infos: Sequence[dict[str, Any]]) -> VectorStep:
        """SB3 has one flag for an end, and puts the rest of what it knows about that in `info`."""
        own, dones = PerCopy(map(dict, infos)), np.asarray(dones, bool)
        truncated = np.array([info.pop("TimeLimit.truncated", False) for info in own], bool) & dones
        finals = {row: own[row].pop("terminal_observation") for row in np.flatnonzero(dones).tolist()}
        reset_info = PerCopy(self.base.reset_infos)
        return VectorStep(observations, rewards, dones & ~truncated, truncated, finals, own, reset_info)
