"""The policies `jev` and `jev-action`. Neither has a fallback: any failure stops the run."""

from typing import TYPE_CHECKING, Any

from observerbench.policies.outcomes import best_action
from observerbench.policies.pong.jev.answers import read_choice, read_outcomes
from observerbench.policies.pong.jev.questions import choice_questions, outcome_questions, state_for
from observerbench.recorder.policy import Decision, Prediction
from observerbench.replay.branch.fork import HORIZON

if TYPE_CHECKING:
    from observerbench.policies.pong.jev.client import JevClient


class Critic:
    """Asks for each action's outcome, and takes the action with the highest value."""

    name = "jev"
    local_only = True

    def __init__(self, client: "JevClient") -> None:
        self._client = client

    def predict(self, observation: dict[str, Any], horizon: int) -> list[Prediction]:
        questions = outcome_questions(observation)
        return read_outcomes(self._client.ask(state_for(observation, horizon), questions), questions)

    def act(self, observation: dict[str, Any]) -> Decision:
        predictions = self.predict(observation, HORIZON)
        return Decision(best_action([prediction.value or 0.0 for prediction in predictions]), None, predictions)


class DirectActor:
    """Asks which action to take."""

    name = "jev-action"
    local_only = True

    def __init__(self, client: "JevClient") -> None:
        self._client = client

    def act(self, observation: dict[str, Any]) -> Decision:
        questions = choice_questions(observation)
        action, preferences = read_choice(self._client.ask(state_for(observation, HORIZON), questions), questions)
        return Decision(action, None, preferences)
