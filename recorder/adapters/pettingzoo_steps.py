"""Reading the calls of a PettingZoo environment as the steps of one episode, for its recording and its replay alike."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from itertools import repeat
from operator import add
from typing import Any, NamedTuple

import numpy as np

from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.packing import scalar_reward
from observerbench.schemas.agents import AgentsStep, OutcomeOfAgent, agent_name

NOT_OBSERVED = object()

_NUMBERS = frozenset({int, float, np.int32, np.int64, np.float32, np.float64})
_NO, _YES = repeat(False), repeat(True)


def is_pettingzoo(env: object) -> bool:
    """Return whether it is an environment of either of PettingZoo's interfaces, without importing PettingZoo."""
    module = sys.modules.get("pettingzoo.utils.env")
    return module is not None and isinstance(env, (module.AECEnv, module.ParallelEnv))


def takes_turns(env: object) -> bool:
    return isinstance(env, sys.modules["pettingzoo.utils.env"].AECEnv)


class JointStep(NamedTuple):
    """What followed a step, for all agents together. The flags are set once the game is over."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    agents: AgentsStep


class _Names(dict[Any, str]):
    """The names of the agents that a game has had, by their ids."""

    def __missing__(self, agent: Any) -> str:
        name = self[agent] = agent_name(agent)
        return name


class StepReader(ABC):
    """Follows one environment. Whoever calls that tells the reader of each reset and step.

    `odd_rewards` has those rewards of the last step that were not one number, and so count as NaN.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self.names = _Names()
        self.odd_rewards: dict[str, Any] = {}

    @abstractmethod
    def after_reset(self, result: Any) -> tuple[Any, dict[str, Any]]:
        """Return the observation and the info that the game begins with."""

    @abstractmethod
    def after_step(self, action: Any, result: Any) -> JointStep:
        """Return what followed an action, which is as `stored_action` gave it."""

    @abstractmethod
    def stored_action(self, given: Any, copy: Callable[[Any], Any]) -> Any:
        """Return what the environment is about to be given as the log has it, with a `copy` of each agent's action."""

    @abstractmethod
    def given_action(self, stored: Any) -> Any:
        """Return a stored action as the environment takes it."""

    def ids(self) -> dict[str, Any]:
        """Return the ids of the agents that the game has had or may have, by their names."""
        return {self.names[agent]: agent for agent in (*getattr(self.env, "possible_agents", ()), *self.names)}

    def _reward(self, name: str, given: Any) -> float:
        if (reward := float(given) if type(given) is int else scalar_reward(given)) is None:
            self.odd_rewards[name] = given
        return math.nan if reward is None else reward

    def _infos(self, infos: Mapping[Any, Any], agents: Iterable[Any]) -> dict[str, Any]:
        """Return these agents' infos by their names, apart from the empty ones."""
        found = ((agent, infos[agent]) for agent in agents if agent in infos)
        return {self.names[agent]: info for agent, info in found if type(info) is not dict or info}


class ParallelReader(StepReader):
    """Follows a `ParallelEnv`, whose agents all act at once."""

    _playing: tuple[Any, ...] = ()
    _has_text_ids = False

    def after_reset(self, result: Any) -> tuple[Any, dict[str, Any]]:
        observations, infos = result
        self.names.clear()
        self._note_playing(self.env.agents)
        return self._by_name(observations), self._infos(infos, infos)

    def after_step(self, action: Any, result: Any) -> JointStep:
        observations, rewards, terminations, truncations, infos = result
        after, self.odd_rewards = tuple(self.env.agents), {}
        # Most steps change nothing about who plays. Reading those without a loop saves about 20 µs.
        if (
            self._has_text_ids
            and after == self._playing == tuple(rewards) == tuple(observations) == tuple(action)
            and _NUMBERS.issuperset(map(type, rewards.values()))
            and type(None) not in map(type, action.values())
            and not (any(terminations.values()) or any(truncations.values()))
        ):
            numbers = list(map(float, rewards.values()))
            everyone = AgentsStep(list(map(OutcomeOfAgent, after, numbers, _NO, _NO, _YES)))
            info = {} if infos == self._no_infos else self._infos(infos, infos)
            return JointStep(dict(observations), reduce(add, numbers, 0.0), False, False, info, everyone)
        before, outcomes, total = set(self._playing), [], 0.0
        in_game = dict.fromkeys((*self._playing, *after))
        for agent in {**in_game, **rewards}:
            name = self.names[agent]
            reward = self._reward(name, rewards.get(agent, 0.0))
            if agent in in_game or reward:
                ends = bool(terminations.get(agent)), bool(truncations.get(agent))
                acted = agent in before and action.get(name) is not None
                outcomes.append(OutcomeOfAgent(name, reward, *ends, acted))
                total += reward
        # Some environments go on listing the agents that are done.
        self._note_playing(agent for agent in after if not (terminations.get(agent) or truncations.get(agent)))
        is_over = not self._playing
        is_cut = is_over and any(one.truncated and not one.terminated for one in outcomes)
        info = self._infos(infos, infos)
        return JointStep(self._by_name(observations), total, is_over and not is_cut, is_cut, info, AgentsStep(outcomes))

    def stored_action(self, given: Any, copy: Callable[[Any], Any]) -> Any:
        if self._has_text_ids and tuple(given) == self._playing and _NUMBERS.issuperset(map(type, given.values())):
            return dict(given)
        return {self.names[agent]: copy(action) for agent, action in given.items()}

    def given_action(self, stored: Any) -> Any:
        ids = self.ids()
        return {ids.get(name, name): action for name, action in stored.items()}

    def _note_playing(self, agents: Iterable[Any]) -> None:
        self._playing = tuple(agents)
        self._has_text_ids = set(map(type, self._playing)) == {str}
        self._no_infos: dict[Any, Any] = {agent: {} for agent in self._playing}

    def _by_name(self, values: Mapping[Any, Any]) -> dict[str, Any]:
        names = self.names
        return {names[agent]: value for agent, value in values.items()}


class TurnReader(StepReader):
    """Follows an `AECEnv`, whose agents take turns.

    After each call it asks `observe` once for the `observation` of the `mover`, whose turn it then is. `is_decided`
    tells that every agent is done, although some have not taken their last turns.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.mover: Any = None
        self.observation: Any = NOT_OBSERVED
        self.is_decided = False
        self._observed: list[str] = []
        self._ends: dict[Any, tuple[bool, bool]] = {}  # of the agents that are in the game
        self._is_first_turn = self._is_cut = False

    def after_reset(self, result: Any) -> tuple[Any, dict[str, Any]]:
        self.names.clear()
        self._ends, self._observed = self._read_ends(), []
        self._is_first_turn, self._is_cut, self.is_decided = True, False, False
        return self._pass_to(self.env.agent_selection), self._infos(self.env.infos, self._ends)

    def after_step(self, action: Any, result: Any) -> JointStep:
        return self._turn(self._read_ends(), self.env.agent_selection, self.env.rewards, skipped=False)

    def skip_turn(self) -> JointStep:
        """Pass over the mover's last turn in a game that is decided, and leave the environment where it is."""
        left = {agent: ends for agent, ends in self._ends.items() if agent != self.mover}
        return self._turn(left, next(iter(left), None), {}, skipped=True)

    def note_observed(self, agent: Any) -> None:
        """Note that the loop has asked for another observation. An environment may draw random numbers for each."""
        self._observed.append(self.names[agent])

    def stored_action(self, given: Any, copy: Callable[[Any], Any]) -> Any:
        return None if given is None else copy(given)

    def given_action(self, stored: Any) -> Any:
        return stored

    def _read_ends(self) -> dict[Any, tuple[bool, bool]]:
        env = self.env
        terminations, truncations = env.terminations, env.truncations
        return {agent: (bool(terminations.get(agent)), bool(truncations.get(agent))) for agent in env.agents}

    def _turn(
        self, ends: dict[Any, tuple[bool, bool]], next_mover: Any, rewards: Mapping[Any, Any], *, skipped: bool
    ) -> JointStep:
        mover, earlier, names, self.odd_rewards = self.mover, self._ends, self.names, {}
        observed, self._observed, self._ends = self._observed, [], ends
        observation = self._pass_to(next_mover)
        infos = self.env.infos  # after the observation, as some environments work out their masks with it
        next_info = self._infos(infos, (next_mover,)) if ends else {}
        outcomes, listed, total = [], [], 0.0
        for agent in {mover: None, **earlier, **ends}:
            name, before = names[agent], earlier.get(agent)
            reward, after = self._reward(name, rewards.get(agent, 0.0)), ends.get(agent) or before or (False, False)
            if agent == mover or reward or after != before or name in next_info or self._is_first_turn:
                outcomes.append(OutcomeOfAgent(name, reward, *after, agent == mover and not any(before or ())))
                listed.append(agent)
                total += reward
        if not self.is_decided:
            self._is_cut = (False, True) in (ends or earlier).values()
        self._is_first_turn, self.is_decided = False, bool(ends) and (False, False) not in ends.values()
        agents = AgentsStep(outcomes, names[mover], names[next_mover] if ends else None, observed or None, skipped)
        flags = (False, False) if ends else (not self._is_cut, self._is_cut)
        return JointStep(observation, total, *flags, self._infos(infos, listed), agents)

    def _pass_to(self, mover: Any) -> Any:
        """Make it an agent's turn, and return its observation. That is None if it has none, or the game is over."""
        self.mover, self.observation = mover, NOT_OBSERVED
        if not self._ends:
            return None
        try:
            self.observation = self.env.observe(mover)
        except Exception:  # the loop may never ask for it, and gets the error itself if it does
            return None
        return self.observation


def reader_of(env: Any) -> StepReader:
    return TurnReader(env) if takes_turns(env) else ParallelReader(env)


def with_current_observations(reader: StepReader, observation: Any) -> Any:
    """Return a reader's environment with the attribute `current_observation`, which its resets and steps keep current.

    That has each agent's observation by its id or, where the agents take turns, is that of the mover.
    """
    env, ids = reader.env, reader.ids()

    def keep(call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        result = call(*arguments, **keywords)
        if not takes_turns(env):
            vars(env)["current_observation"] = result[0]
        else:
            vars(env)["current_observation"] = env.observe(env.agent_selection) if env.agents else None
        return result

    shown = observation if takes_turns(env) else {ids[name]: item for name, item in observation.items()}
    vars(env)["current_observation"] = shown
    hook(env, reset=keep, step=keep)
    return env
