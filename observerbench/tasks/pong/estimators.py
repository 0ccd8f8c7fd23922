"""The bundled estimators. Each gives the paddle's centre minus where it should be, in pixels."""

from typing import Any

from observerbench.policies.pong.intercept import intercept_gap
from observerbench.recorder.games.pong import centre


class CurrentGap:
    """Aims to keep the paddle level with the ball. With either missing, the gap is 0."""

    name = "current_gap"

    def estimate(self, state: dict[str, Any]) -> float:
        """Return the paddle's centre minus the ball's, in pixels."""
        player, _, ball = state["objects"]
        return centre(player["bbox"]) - centre(ball["bbox"]) if player["present"] and ball["present"] else 0.0


class InterceptGap:
    """Aims to keep the paddle where the `intercept` policy would have it."""

    name = "intercept_gap"

    def estimate(self, state: dict[str, Any]) -> float:
        """Return the paddle's centre minus the `intercept` policy's aim, in pixels."""
        return intercept_gap(state)
