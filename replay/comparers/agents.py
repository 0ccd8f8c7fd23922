"""Comparing what an environment of several agents returns with what an episode stored."""

from collections.abc import Mapping
from typing import Any

import msgspec

from observerbench.replay.comparers.values import ValueComparer
from observerbench.replay.simulators.environment import StepResult
from observerbench.replay.verdict import first_difference
from observerbench.schemas.agents import AgentsStep


class AgentsComparer(ValueComparer):
    """Compares each agent's outcome too. The keys of `info` that it leaves out are those in each agent's own."""

    def step(self, recorded: Any, result: StepResult) -> None:
        """Compare a `RecordedStep` and its `AgentsStep`. An agent's reward is named before the sum of all."""
        joint, agents = recorded
        if agents != result.agents:  # or a reward is NaN
            self.note(joint.step, "agents", first_difference("agents", _by_name(agents), _by_name(result.agents)))
        super().step(joint, result)

    def _compare_info(self, step: int, name: str, stored: Any, made: Any) -> None:
        if not (isinstance(stored, dict) and isinstance(made, Mapping)):
            super()._compare_info(step, name, stored, made)
            return
        for agent in {**stored, **made}:
            super()._compare_info(step, f"{name}.{agent}", stored.get(agent, {}), made.get(agent, {}))


def _by_name(agents: AgentsStep | None) -> dict[str, Any] | None:
    """Return a step's fields in a form in which a difference names its agent."""
    if agents is None:
        return None
    outcomes = {outcome.agent: msgspec.structs.asdict(outcome) for outcome in agents.outcomes}
    return msgspec.structs.asdict(agents) | {"outcomes": outcomes, "count": len(agents.outcomes)}
