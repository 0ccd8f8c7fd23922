"""Checking what Jev answered. The SDK checks only the shape, and takes a probability of 7."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from observerbench.policies.outcomes import normalised, value_of
from observerbench.policies.pong.jev.questions import CHOICE, Questions
from observerbench.recorder.policy import Prediction
from observerbench.schemas.errors import ObenchError


@dataclass(frozen=True, slots=True)
class Reply:
    """One reply of Jev's, with its `answers` by question. `latency_seconds` includes any retries."""

    model: str
    answers: dict[str, dict[str, Any]]
    input_tokens: int | None
    output_tokens: int | None
    latency_seconds: float

    @property
    def cost(self) -> tuple[int | None, int | None, float]:
        return self.input_tokens, self.output_tokens, self.latency_seconds


def check_model(model: str, answered_by: str | None) -> None:
    """Refuse a reply whose model is not `answered_by`, which gave the run's earlier answers if it has any."""
    if not model.strip() or not model.isprintable():
        raise _invalid("it names no valid model")
    if answered_by not in (None, model):
        raise ObenchError(
            f"The model changed in mid-run: {answered_by!r} answered until now, and {model[:80]!r} answers now. "
            "Only the first can finish this run. For a new run, name an exact version with --model."
        )


def read_outcomes(reply: Reply, questions: Questions) -> list[Prediction]:
    """Return a prediction for each action, with the probabilities of a point lost, none and a point scored."""
    _check_reply(reply, questions)
    predictions = []
    for action, (name, question) in enumerate(questions.items()):
        levels = range(len(question["criteria"]))
        probabilities = _probabilities(name, reply.answers[name], levels)
        if not 0 <= (score := reply.answers[name]["score"]) <= levels[-1]:
            raise _invalid(f"the score of {name} is {score}, outside 0 to {levels[-1]}")
        predictions.append(Prediction(action, value_of(probabilities), probabilities, reply.model, *reply.cost))
    return predictions


def read_choice(reply: Reply, questions: Questions) -> tuple[int, list[Prediction]]:
    """Return the action that Jev chose, which need not be its most preferred, and its preference for each."""
    _check_reply(reply, questions)
    answer, options = reply.answers[CHOICE], list(questions[CHOICE]["criteria"])
    if answer["choice"] not in options:
        raise _invalid(f"it chose {answer['choice'][:80]!r}, which was not offered")
    preferences = [
        Prediction(action, preference, None, reply.model, *reply.cost, kind="preference")
        for action, preference in enumerate(_probabilities(CHOICE, answer, options))
    ]
    return options.index(answer["choice"]), preferences


def _check_reply(reply: Reply, questions: Questions) -> None:
    if not all(0 <= (count or 0) < 2**63 for count in (reply.input_tokens, reply.output_tokens)):
        raise _invalid("a token count is out of range")
    for name, question in questions.items():
        if reply.answers.get(name, {}).get("type") != question["type"]:
            raise _invalid(f"{name} has no {question['type']} answer")
        if not 0 <= (confidence := reply.answers[name]["confidence"]) <= 1:
            raise _invalid(f"the confidence of {name} is {confidence}, outside 0 to 1")
    if extra := sorted(reply.answers.keys() - questions.keys()):
        raise _invalid(f"it answers {extra[0][:80]!r}, which was not asked")


def _probabilities(name: str, answer: dict[str, Any], options: Sequence[object]) -> tuple[float, ...]:
    found = answer["probabilities"]
    if set(found) != set(options):
        raise _invalid(f"{name} has probabilities for {str(list(found))[:200]}, not for {list(options)}")
    try:
        return normalised([found[option] for option in options])
    except ValueError as error:
        raise _invalid(f"in {name}, {error}") from None


def _invalid(fault: str) -> ObenchError:
    return ObenchError(f"Jev's answer is invalid: {fault}.")
