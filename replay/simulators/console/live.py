"""A console as a live Gymnasium environment."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.atari.sticky import ale_seed
from observerbench.recorder.policy import checked_action
from observerbench.recorder.runs.copies import description_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.value_rows import Stepped
from observerbench.replay.agent.screen import AgentRow, AgentScreen, agent_rows, agent_view_of
from observerbench.replay.seek import check_step, console_at
from observerbench.replay.simulators.console.agent import agent_screen, checked_agent_steps
from observerbench.schemas.atari import Draws
from observerbench.schemas.environment import AgentView


class ConsoleEnv(gymnasium.Env[Any, Any]):
    """An Atari game from a recorded step on. Its sticky draws go on as the recording's did, and `reset` comes back
    here.

    A step is one of the recording's decisions, with the game's own reward and ends, and the observation that the actor
    saw where that was an array. `make` gives the screen at that step.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, make: Callable[[], tuple[AgentScreen, Any]], view: AgentView) -> None:
        self._make, self._view = make, view
        self._screen, first = make()
        high = 255 if first.dtype == np.uint8 else 1
        self.observation_space = gymnasium.spaces.Box(0, high, first.shape, first.dtype)
        self.action_space = gymnasium.spaces.Discrete(self._screen.console.action_count)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """With a seed, the sticky draws from here on are others."""
        super().reset(seed=seed)
        self._screen, first = self._make()
        if seed is not None:
            self._screen.console.set_draws(Draws(seed=ale_seed(seed)), self._screen.console.sticky.previous)
        return first, self._info()

    def step(self, action: Any) -> Stepped:
        console = self._screen.console
        row = AgentRow(checked_action(action, console.action_count), self._view.skip * console.setup.hold)
        step, _, observation = self._screen.play(row)
        return (
            self._screen.past_vector(observation, first=False),
            step.reward,
            step.terminated,
            step.truncated,
            self._info(),
        )

    def render(self) -> Any:
        return self._screen.console.rgb

    def _info(self) -> dict[str, Any]:
        return {"lives": self._screen.console.emulator.ale.lives()}


def console_env(episode: EpisodeLog, step: int) -> ConsoleEnv:
    step = check_step(episode, step)
    if (view := agent_view_of(episode)) is not None:
        return ConsoleEnv(partial(_agent_at, episode, step), view)
    described = description_of(episode)
    view = AgentView("rgb" if described is None else described.kwargs.get("obs_type", "rgb"))

    def make() -> tuple[AgentScreen, Any]:
        screen = AgentScreen(view, console_at(episode, step))
        return screen, screen.screen()

    return ConsoleEnv(make, view)


def _agent_at(episode: EpisodeLog, step: int) -> tuple[AgentScreen, Any]:
    screen, observation = agent_screen(episode), None
    for seen in checked_agent_steps(episode, screen, step):
        observation = seen.observation
    following = next(
        (
            row
            for rows in episode.steps(step, min(step + 1, len(episode)), AgentRow._fields)
            for row in agent_rows(rows)
        ),
        None,
    )
    if observation is None or (following is not None and following.reset_digest is not None):
        observation = screen.past_vector(screen.begin(following and following.carried_screen), first=True)
    return screen, observation
