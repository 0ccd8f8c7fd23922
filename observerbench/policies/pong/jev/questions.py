"""All that Jev is told. Nothing here knows an episode, so no seed, split, id or outcome can get in."""

from typing import Any

from observerbench.recorder.games.pong import DEADBAND, DOWN, NOOP, RULE_ID, UP

Questions = dict[str, dict[str, Any]]

OUTCOME_LEVELS = (
    "The player loses the first point.",
    "Neither side gets a point within the horizon.",
    "The player wins the first point.",
)
CHOICE = "action"

_RULE = (
    "At each later decision, look at the boxes of the player and the ball. A box's centre is y + height / 2. "
    f"If either is missing, request action {NOOP}. If the ball's centre is more than {DEADBAND:g} pixels above the "
    f"player's, request action {UP} (up). If it is more than {DEADBAND:g} pixels below, request action {DOWN} (down). "
    f"Otherwise request action {NOOP}. Each request is held for control.requested_hold_frames raw frames."
)
_TARGET = (
    "The first point within the horizon, which counts the candidate action's own frames: "
    "+1 if the player scores it, -1 if the player loses it, and 0 if there is none."
)


def state_for(observation: dict[str, Any], horizon: int) -> dict[str, Any]:
    contract = {
        "player_side": "right",
        "outcome_horizon_raw_frames": horizon,
        "continuation_policy_id": RULE_ID,
        "continuation_policy": _RULE,
        "target": _TARGET,
    }
    return {"observation": observation, "task_contract": contract}


def outcome_questions(observation: dict[str, Any]) -> Questions:
    """Return a question for each action, in order. Each names its action, as the model never sees a key."""
    return {
        f"action_{action['id']}": {
            "type": "score",
            "instructions": (
                f"In this Pong position the player requests {_described(action)}, and then follows the "
                "continuation policy of task_contract. What is the outcome that its target defines?"
            ),
            "criteria": list(OUTCOME_LEVELS),
        }
        for action in observation["candidate_actions"]
    }


def choice_questions(observation: dict[str, Any]) -> Questions:
    return {
        CHOICE: {
            "type": "choice",
            "instructions": (
                "In this Pong position, which action should the player request now, "
                "to get the best outcome as task_contract defines it?"
            ),
            "criteria": {
                action["ale_meaning"]: f"Request {_described(action)}." for action in observation["candidate_actions"]
            },
        }
    }


def _described(action: dict[str, Any]) -> str:
    return (
        f"action {action['id']} ({action['ale_meaning']}, whose effect on the paddle is: {action['effect']}) "
        f"for {action['hold_raw_frames']} raw frames"
    )
