"""A console as a live Gymnasium environment."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.atari.sticky import ale_seed
from observerbench.recorder.policy import checked_action
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.steps import Stepped
from observerbench.replay.atari.agent import agent_simulator, agent_steps
from observerbench.replay.simulators.console.agent import AgentImages, AgentSimulator
from observerbench.replay.simulators.console.simulator import StepRow, step_rows
from observerbench.schemas.atari import Draws


class ConsoleEnv(gymnasium.Env[Any, Any]):
    """An Atari game from a recorded step on. Its sticky draws go on as recorded, and `reset` comes back to that step.

    A step is one of the recording's decisions, with the game's own reward and ends, and the observation that the actor
    saw where that was an array. `make` returns a simulator at that step, and the observation there.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, make: Callable[[], tuple[AgentSimulator, Any]]) -> None:
        self._make = make
        self._simulator, first = make()
        self.current_observation = first
        high = 255 if first.dtype == np.uint8 else 1
        self.observation_space = gymnasium.spaces.Box(0, high, first.shape, first.dtype)
        self.action_space = gymnasium.spaces.Discrete(self._simulator.console.action_count)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Go back to the recorded step. With a seed, the sticky draws from there on are others."""
        super().reset(seed=seed)
        self._simulator, self.current_observation = self._make()
        if seed is not None:
            console = self._simulator.console
            console.set_draws(Draws(seed=ale_seed(seed)), console.sticky.previous)
        return self.current_observation, self._info()

    def step(self, action: Any) -> Stepped:
        simulator, console = self._simulator, self._simulator.console
        hold = simulator.view.skip * console.setup.hold
        step = simulator.step(StepRow(checked_action(action, console.action_count), hold))
        self.current_observation = simulator.preprocessing.past_vector_wrappers(simulator.observations).after
        return self.current_observation, step.reward, step.terminated, step.truncated, self._info()

    def render(self) -> Any:
        return self._simulator.render()

    def _info(self) -> dict[str, Any]:
        return {"lives": self._simulator.console.emulator.ale.lives()}


def agent_at(episode: EpisodeLog, step: int) -> tuple[AgentSimulator, Any]:
    """Return a simulator under the agent's wrappers just before `step`, and what the agent observed there."""
    simulator, observation = agent_simulator(episode), None
    for played in agent_steps(episode, simulator, step):
        observation = played.observation
    tables = episode.steps(step, min(step + 1, len(episode)), StepRow._fields)
    following = next((row for table in tables for row in step_rows(table)), None)
    if observation is None or (following is not None and following.reset_digest is not None):
        first = simulator.preprocessing.first(simulator.first_screen(following and following.carried_screen))
        observation = simulator.preprocessing.past_vector_wrappers(AgentImages(first=first)).first
    return simulator, observation
