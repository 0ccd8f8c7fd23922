"""The two predictors that any other should beat."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.effects.contract import FiniteEffectMeasurement, FiniteEffectQuery
from observerbench.recorder.games.pong import centre, tracking_action
from observerbench.schemas.errors import InputError
from observerbench.schemas.observation import ACTIONS

Measurements = Sequence[FiniteEffectMeasurement[dict[str, Any]]]
Queries = Sequence[FiniteEffectQuery[dict[str, Any]]]

_PENALTY = 1.0
_MOVES = np.array([[effect == "up", effect == "down"] for _, effect in ACTIONS], float)
_PADDLE_HEIGHT = 16
_LEAD_FRAMES = 16


class Zero:
    """Predicts that no action has any effect."""

    name = "zero"

    def fit(self, measurements: Measurements) -> None:
        """Learn nothing."""

    def predict(self, queries: Queries) -> list[float]:
        return [0.0] * len(queries)


class Ridge:
    """Fits a linear model of the action's terms less the tracking action's, whose own effect is then exactly 0."""

    name = "ridge"

    def fit(self, measurements: Measurements) -> None:
        if not measurements:
            raise InputError(
                "The predictor ridge needs measurements. Give it a budget, and branches of episodes "
                "whose seeds end in 0 to 5."
            )
        terms = np.array([_terms(measurement.features) for measurement in measurements])
        effects = np.array([measurement.observed_effect for measurement in measurements])
        self._weights = np.linalg.solve(terms.T @ terms + _PENALTY * np.eye(terms.shape[1]), terms.T @ effects)

    def predict(self, queries: Queries) -> list[float]:
        return [float(_terms(query.features) @ self._weights) for query in queries]


def _terms(features: dict[str, Any]) -> NDArray[np.float64]:
    player, _, ball = features["observation"]["objects"]
    move = _MOVES[features["action"]] - _MOVES[tracking_action(player["bbox"], ball["bbox"])]
    gap = nearness = rise = 0.0
    if player["present"] and ball["present"]:
        gap = float(np.tanh((centre(ball["bbox"]) - centre(player["bbox"])) / _PADDLE_HEIGHT))
        vx, rise = ball["velocity"] or (0.0, 0.0)
        if vx > 0 and (distance := player["bbox"][0] - ball["bbox"][0]) >= 0:
            nearness = 1 / (1 + distance / vx / _LEAD_FRAMES)  # 1 at the paddle, a half at that many frames from it
    state = np.outer([1, nearness], [1, gap, abs(gap), np.tanh(rise)])
    return np.outer(move, state).ravel()
