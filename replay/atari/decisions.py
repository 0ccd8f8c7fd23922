"""An Atari game from a recorded step on, played by the rules that its agent had, to the end of the agent's episode."""

import math
from typing import Any

import gymnasium
import numpy as np
from msgspec.structs import replace

from observerbench.recorder.adapters.standing import StandIn
from observerbench.recorder.policy import checked_action
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.steps import Stepped
from observerbench.replay.atari.live import agent_at
from observerbench.replay.atari.own_steps import own_steps
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.simulators.console.agent import AgentSimulator
from observerbench.schemas.atari import LIFE_LOST, Draws, Setup
from observerbench.schemas.environment import AgentRules
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import AtariStep

_GAMES_OWN = AgentRules(reward_bounds=(-math.inf, math.inf))


class DecisionEnv(gymnasium.Env[Any, Any], StandIn):
    """Plays one decision of the agent's at each step. The limits in `rules` count from where it is made.

    `row` is the game's side of the last step.
    """

    def __init__(self, simulator: AgentSimulator, observation: Any, rules: AgentRules = _GAMES_OWN) -> None:
        self.console = simulator.console
        self.current_observation = observation
        self.row: AtariStep
        high = 255 if observation.dtype == np.uint8 else 1
        self.observation_space = gymnasium.spaces.Box(0, high, observation.shape, observation.dtype)
        self.action_space = gymnasium.spaces.Discrete(self.console.action_count)
        self._simulator, self._rules = simulator, rules
        self._own_steps_left = math.inf if rules.own_limit is None else rules.own_limit
        self._decisions_left = math.inf if rules.agent_limit is None else rules.agent_limit

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        raise InputError("This game cannot be reset. Call env_at again.")

    def count_from_here(self) -> Setup:
        """Have the console count its steps and frames from here on, as in a new episode, and return its rules."""
        console, limit = self.console, self.console.setup.time_limit
        console.setup = replace(console.setup, time_limit=limit and limit - console.steps)
        console.steps = console.raw_frames = 0
        return console.setup

    def redraw(self, seed: int) -> None:
        """Go on with other sticky draws."""
        self.console.set_draws(Draws(seed=seed), self.console.sticky.previous)

    def step(self, action: Any) -> Stepped:
        simulator, console, rules = self._simulator, self.console, self._rules

        def ends(played: AtariStep) -> bool:
            self._own_steps_left -= 1
            is_cut = rules.ends_with_a_life and "life" in simulator.view.cut_by and LIFE_LOST in played.events
            return is_cut or self._own_steps_left <= 0 or console.over

        self.row, screen = simulator.decide(checked_action(action, console.action_count), ends)
        self._decisions_left -= 1
        self.current_observation = simulator.preprocessing.later(screen)
        is_last_life_lost = "life" not in simulator.view.cut_by and not console.emulator.ale.lives()
        has_died = rules.ends_with_a_life and LIFE_LOST in self.row.events and not is_last_life_lost
        reward = math.nan if rules.reward_bounds is None else float(np.clip(self.row.reward, *rules.reward_bounds))
        truncated = self.row.truncated or min(self._own_steps_left, self._decisions_left) <= 0
        return self.current_observation, reward, self.row.terminated or has_died, truncated, {}


def decisions_at(episode: EpisodeLog, step: int, rules: AgentRules) -> DecisionEnv:
    """Return the game under its agent's wrappers, just before one of the agent's own steps."""
    simulator, observation = agent_at(episode, step)
    own_taken = decisions_taken = 0
    has_begun = not rules.counts_from_first_decision
    for rows in episode.steps(0, step, ["by_agent", "hold_frames", "agent_terminated", "agent_truncated"]):
        for by_agent, frames, terminated, truncated in zip(*rows.to_pydict().values(), strict=True):
            has_begun = has_begun or by_agent
            own_taken += frames // simulator.console.setup.hold if has_begun else 0
            decisions_taken = 0 if terminated or truncated else decisions_taken + bool(by_agent)
    own_limit, agent_limit = rules.own_limit, rules.agent_limit
    left = replace(
        rules, own_limit=own_limit and own_limit - own_taken, agent_limit=agent_limit and agent_limit - decisions_taken
    )
    return DecisionEnv(simulator, observation, left)


def own_steps_at(episode: EpisodeLog, step: int) -> DecisionEnv:
    """Return the unwrapped game just before one of its own steps, under its own time limit."""
    simulator, observation = own_steps(episode).simulator_at(step)
    if limit := kind_of(episode).environment.max_episode_steps:
        console = simulator.console
        console.setup = replace(console.setup, time_limit=console.steps + limit - step)
    return DecisionEnv(simulator, observation)


def next_decision(episode: EpisodeLog, step: int) -> int:
    """Return the first of the agent's own steps from `step` on, or the episode's length if there is none."""
    return next((at for at, own in enumerate(episode.column("by_agent", step), step) if own is not False), len(episode))


def is_agents_end(episode: EpisodeLog, step: int) -> bool:
    """Return whether one of the agent's episodes ended with this step."""
    return any(any(episode.column(name, step, step + 1)) for name in ("agent_terminated", "agent_truncated"))


def shows_ends_with_a_life(episode: EpisodeLog) -> bool:
    """Return whether one of the agent's episodes terminated before the game did. Format 2 has no other sign of that."""
    return any(episode.column("agent_terminated", 0, max(len(episode) - 1, 0)))
