"""The bundled observers: ridge fits of the target on some of the state's parts."""

from dataclasses import dataclass

import numpy as np

from observerbench.observers.contract import Observer
from observerbench.tasks.components import FixedDirection
from observerbench.tasks.ctl1.plant import Dataset, FloatArray, draw_splits
from observerbench.tasks.ctl1.settings import Ctl1Settings

_FEATURES = {"first_order": [0, 1], "lifted_interaction": [0, 1, 2], "interaction_only": [2]}


@dataclass(frozen=True)
class LinearEstimator:
    coefficients: FloatArray
    intercept: float
    name: str = "ridge"

    def estimate(self, state: FloatArray) -> float:
        return float(self.coefficients.dot(state)) + self.intercept


def bundled_observers(settings: Ctl1Settings) -> list[Observer[FloatArray, float, FloatArray]]:
    train, _ = draw_splits(settings)
    observers = []
    for name, features in _FEATURES.items():
        if name != "interaction_only" or settings.include_interaction_only:
            fitted = _fit(train, features, settings.ridge)
            direction = FixedDirection(fitted.coefficients, "fitted-coefficients")
            observers.append(Observer(name, fitted, direction, {"implementation": "bundled", "features": features}))
    return observers


def _fit(train: Dataset, features: list[int], ridge: float) -> LinearEstimator:
    design = np.column_stack([np.ones(len(train.targets)), train.states[:, features]])
    penalty = np.diag([0.0, *[ridge] * len(features)])
    # Not `solve`: with no ridge, a feature that never occurs makes the system singular.
    weights = np.linalg.lstsq(design.T @ design + penalty, design.T @ train.targets)[0]
    coefficients = np.zeros(3)
    coefficients[features] = weights[1:]
    return LinearEstimator(coefficients, float(weights[0]))
