"""Environments of several agents: how they are described, and what a step has of each agent.

An episode is one game, and its steps are ordinary rows of `env_steps`, whose reward is the sum over the agents. Where
all agents act at once, a row's observation and action are dictionaries by the agents' names. Where they take turns, a
row is one turn, and has the observation and the action of its mover. Either way its `info` is by the agents' names.
"""

from typing import Any

import numpy as np
from msgspec import Struct


class MultiAgent(Struct, frozen=True):
    """How an environment's agents play. Its two spaces are dictionaries, with the agents that it lists beforehand.

    `layers` are the wrappers and conversions that PettingZoo's own games come with, innermost first, each with its
    arguments. `wrappers` names any others.
    """

    takes_turns: bool
    layers: list[tuple[str, dict[str, Any]]] = []
    wrappers: tuple[str, ...] = ()


class OutcomeOfAgent(Struct, frozen=True, gc=False):
    """What one agent got from a step, whether it is done after it, and whether it chose an action in it."""

    agent: str
    reward: float
    terminated: bool
    truncated: bool
    acted: bool


class AgentsStep(Struct, frozen=True, gc=False):
    """The agents' side of one step. Where they act at once, it has an outcome for each, and nothing else.

    A turn has outcomes for its `mover` and for the agents that it brought in, rewarded or ended. The observation after
    it is that of `next_mover`, who has an outcome too if it has an `info`. `observed` are the agents whose observations
    the loop asked for before the turn, apart from the first of the mover's.

    An agent that is done has a last turn without an action. That turn is `skipped` if the loop left the game before it:
    the environment then took no step, and was only asked for the observation.
    """

    outcomes: list[OutcomeOfAgent]
    mover: str | None = None
    next_mover: str | None = None
    observed: list[str] | None = None
    skipped: bool = False


def agent_name(agent: Any) -> str:
    """Return the name that an agent has in the log: its id if that is text, and else the id as Python prints it."""
    return str(_plain(agent))


def _plain(agent: Any) -> Any:
    if isinstance(agent, tuple):
        return tuple(map(_plain, agent))
    return agent.item() if isinstance(agent, np.generic) else agent
