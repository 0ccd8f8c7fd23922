"""The plant: its readouts, its data, and the metrics of a push."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from observerbench.tasks.ctl1.settings import Ctl1Settings

FloatArray = NDArray[np.float64]

_LEAST_GAIN = 1e-12


@dataclass(frozen=True)
class Dataset:
    """One split of the data. Each row of the read-only `states` is (x1, x2, x1·x2), with its noisy target readout."""

    states: FloatArray
    targets: FloatArray


def target_readout(settings: Ctl1Settings) -> FloatArray:
    return np.array([settings.beta1, settings.beta2, settings.gamma])


def nuisance_readout(settings: Ctl1Settings) -> FloatArray:
    weight = settings.nuisance_interaction_weight
    main_effects = (1 - weight) * settings.nuisance_x1, (1 - weight) * settings.nuisance_x2
    return np.array([*main_effects, weight * settings.nuisance_interaction_unit])


def draw_splits(settings: Ctl1Settings) -> tuple[Dataset, Dataset]:
    """Draw the training split and the test split from the settings' seed."""
    generator = np.random.default_rng(settings.seed)
    return _draw(generator, settings.n_train, settings), _draw(generator, settings.n_test, settings)


def _draw(generator: np.random.Generator, count: int, settings: Ctl1Settings) -> Dataset:
    x1, x2 = (generator.binomial(1, settings.p_feature, count) for _ in range(2))
    noise = generator.normal(0, settings.target_noise, count)
    generator.normal(0, settings.collateral_noise, count)  # it cancels in every metric, but moves the stream
    states = np.column_stack([x1, x2, x1 * x2]).astype(np.float64)
    states.flags.writeable = False
    return Dataset(states, states @ target_readout(settings) + noise)


@np.errstate(all="ignore")  # a wild observer scores inf or nan, which the results hold as null
def score(
    settings: Ctl1Settings, test: Dataset, estimates: FloatArray, actions: FloatArray, raw: FloatArray
) -> dict[str, float]:
    """Return the metrics of pushing each test state by its action, along the direction `raw` once that is scaled."""
    raw_gain = float(target_readout(settings) @ raw)
    scale = _scale(settings, raw_gain)
    direction = raw * scale
    gain, collateral = float(target_readout(settings) @ direction), float(nuisance_readout(settings) @ direction)
    errors, gaps = estimates - test.targets, settings.target_ref - test.targets
    baseline, controlled = np.mean(gaps**2), np.mean((gaps - actions * gain) ** 2)
    metrics = {
        "observer_r2": 1 - _ratio(np.mean(errors**2), np.var(test.targets)),
        "observer_mae": np.mean(np.abs(errors)),
        "baseline_target_mse": baseline,
        "control_target_mse": controlled,
        "target_improvement_mse": baseline - controlled,
        "collateral_abs_delta": np.mean(np.abs(actions * collateral)),
        "actuation_energy_l1": np.mean(np.abs(actions)) * np.sum(np.abs(direction)),
        "mean_strength": np.mean(actions),
        "mean_abs_strength": np.mean(np.abs(actions)),
        "raw_target_gain": raw_gain,
        "direction_scale": scale,
        "effective_target_gain": gain,
        "effective_collateral_gain": collateral,
        "collateral_per_target_gain": _ratio(collateral, gain),
    }
    return {name: float(value) for name, value in metrics.items()}


def _scale(settings: Ctl1Settings, raw_gain: float) -> float:
    if not settings.normalize_direction_to_target_gain:
        return 1.0
    return 0.0 if abs(raw_gain) < _LEAST_GAIN else settings.target_actuation_gain / raw_gain


def _ratio(above: float | np.floating, below: float | np.floating) -> float:
    return float(above / below) if below else math.nan
