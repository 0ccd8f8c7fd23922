"""The policies `jev` and `jev-action`. Neither has a fallback: any failure stops the run."""

from typing import TYPE_CHECKING, Any, NamedTuple

from observerbench.policies.outcomes import best_action
from observerbench.policies.pong.jev.answers import Reply, read_choice, read_outcomes
from observerbench.policies.pong.jev.questions import Questions, choice_questions, outcome_questions, state_for
from observerbench.recorder.policy import Decision, Prediction
from observerbench.replay.atari.trials.fork import HORIZON

if TYPE_CHECKING:
    from observerbench.policies.pong.jev.client import JevClient


class Prices(NamedTuple):
    """The price of a million tokens in each direction. The service's replies do not say what they cost."""

    input: float
    output: float


class _Actor:
    local_only = True

    def __init__(self, client: "JevClient", prices: Prices | None = None) -> None:
        self.model = client.model
        self.config = {"model": client.model}
        self._client = client
        self._prices = prices

    def _ask(self, state: dict[str, Any], questions: Questions) -> tuple[Reply, dict[str, Any]]:
        """Ask Jev, and return its reply with the extras that trace it.

        The extras hold the bodies alone, as the key is in the headers.
        """
        reply = self._client.ask(state, questions)
        trace = {
            "request": {"model": self.model, "state": state, "questions": questions},
            "reply": {"model": reply.model, "answers": reply.answers},
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "latency_seconds": reply.latency_seconds,
        }
        if self._prices is not None and reply.input_tokens is not None and reply.output_tokens is not None:
            trace["cost"] = (reply.input_tokens * self._prices.input + reply.output_tokens * self._prices.output) / 1e6
        return reply, {name: value for name, value in trace.items() if value is not None}


class Critic(_Actor):
    """Asks for each action's outcome, and takes the action with the highest value."""

    name = "jev"

    def predict(self, observation: dict[str, Any], horizon: int) -> list[Prediction]:
        questions = outcome_questions(observation)
        return read_outcomes(self._client.ask(state_for(observation, horizon), questions), questions)

    def act(self, observation: dict[str, Any]) -> Decision:
        reply, trace = self._ask(state_for(observation, HORIZON), questions := outcome_questions(observation))
        predictions = read_outcomes(reply, questions)
        return Decision(
            best_action([prediction.value or 0.0 for prediction in predictions]), predictions=predictions, extras=trace
        )


class DirectActor(_Actor):
    """Asks which action to take."""

    name = "jev-action"

    def act(self, observation: dict[str, Any]) -> Decision:
        reply, trace = self._ask(state_for(observation, HORIZON), questions := choice_questions(observation))
        action, preferences = read_choice(reply, questions)
        return Decision(action, predictions=preferences, extras=trace)
