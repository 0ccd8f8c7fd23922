"""Branches of a PettingZoo game, which one policy plays for all agents, or one policy for each."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from observerbench.recorder.adapters.pettingzoo_env import PettingZooRecording
from observerbench.recorder.adapters.pettingzoo_steps import takes_turns
from observerbench.recorder.live.run import LiveRun
from observerbench.recorder.policy import Decision, Policy, Prediction, as_policy
from observerbench.replay.branching.player import Ask, BranchSample, LiveBranch, LivePlayer
from observerbench.schemas.agents import agent_name
from observerbench.schemas.errors import InputError


class Team:
    """A policy for each agent, as one policy. It takes the observations of those who act, and answers by their ids."""

    def __init__(self, members: Mapping[Any, Any]) -> None:
        self._members = {agent_name(agent): as_policy(policy) for agent, policy in members.items()}
        self.name = ", ".join(f"{agent}: {policy.name}" for agent, policy in self._members.items())
        self.config = {agent: policy.config for agent, policy in self._members.items() if hasattr(policy, "config")}

    def reset(self, seed: int) -> None:
        """Reset each policy once, and each with another seed."""
        for place, policy in enumerate({id(policy): policy for policy in self._members.values()}.values()):
            if reset := getattr(policy, "reset", None):
                reset(seed ^ place)

    def act(self, observations: Mapping[Any, Any]) -> Decision:
        """Ask each agent's policy. Its extras get the agent's name before theirs, as in `player_0.value`."""
        actions: dict[Any, Any] = {}
        extras: dict[str, Any] = {}
        predictions: list[Prediction] = []
        for agent, observation in observations.items():
            if (name := agent_name(agent)) not in self._members:
                raise InputError(
                    f"{name} has to act, and has no policy. There are those of: {', '.join(self._members)}"
                )
            answer = self._members[name].act(observation)
            decision = answer if isinstance(answer, Decision) else Decision(answer)
            actions[agent] = decision.action
            extras |= {f"{name}.{key}": value for key, value in (decision.extras or {}).items()}
            predictions += decision.predictions
        return Decision(actions, predictions=predictions, extras=extras)


class PettingZooPlayer(LivePlayer):
    """Plays in the PettingZoo environment that the parent's replayer restores."""

    @staticmethod
    def policy_of(given: Any) -> Policy:
        return Team(given) if isinstance(given, Mapping) else as_policy(given)

    def _record(self, env: Any, run: LiveRun) -> LiveBranch:
        return (_TurnBranch if takes_turns(env) else _ParallelBranch)(env, PettingZooRecording(env, run).group)


class _ParallelBranch(LiveBranch):
    """A sample in which all agents act at once. The policy is shown the observations of those who are still playing."""

    def _begin(self, sample: BranchSample) -> None:
        observations, _ = self.env.reset(seed=sample.seed)
        self._observations = {agent: observations[agent] for agent in self.env.agents if agent in observations}

    def _step(self, ask: Ask) -> bool:
        env = self.env
        space = spaces.Dict([(agent, env.action_space(agent)) for agent in self._observations])
        observations, _, terminated, truncated, _ = env.step(ask(self._observations, space))
        playing = (agent for agent in env.agents if not (terminated.get(agent) or truncated.get(agent)))
        self._observations = {agent: observations.get(agent) for agent in playing}
        return not self._observations


class _TurnBranch(LiveBranch):
    """A sample in which agents take turns. No policy is asked for the last turn of an agent that is done."""

    def _begin(self, sample: BranchSample) -> None:
        self.env.reset(seed=sample.seed)
        self._is_team = isinstance(sample.policy, Team)

    def _step(self, ask: Ask) -> bool:
        env, mover = self.env, self.env.agent_selection
        if self._is_done(mover):
            env.step(None)
        elif self._is_team:
            env.step(ask({mover: env.observe(mover)}, spaces.Dict([(mover, env.action_space(mover))]))[mover])
        else:
            env.step(ask(env.observe(mover), env.action_space(mover)))
        while env.agents and all(map(self._is_done, env.agents)):  # a game that is decided is never cut short
            env.step(None)
        return not env.agents

    def _is_done(self, agent: Any) -> bool:
        return bool(self.env.terminations.get(agent) or self.env.truncations.get(agent))
