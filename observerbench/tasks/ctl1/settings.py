"""The settings of Ctl-1 and of its sweep."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from observerbench.config.settings import Seed

SampleCount = Annotated[int, Meta(ge=1, le=10**7)]
Proportion = Annotated[float, Meta(ge=0, le=1)]
NonNegative = Annotated[float, Meta(ge=0)]


class SharedSettings(Struct, frozen=True):
    """The settings that a sweep holds fixed."""

    n_train: SampleCount = 4000
    n_test: SampleCount = 4000
    p_feature: Proportion = 0.35
    target_noise: NonNegative = 0.03
    collateral_noise: NonNegative = 0.03
    target_ref: float = 1.0
    controller_gain: float = 0.8
    max_strength: NonNegative = 2.0
    beta1: float = 0.35
    beta2: float = 0.25
    nuisance_x1: float = 0.9
    nuisance_x2: float = -0.25
    nuisance_interaction_unit: float = 1.0
    normalize_direction_to_target_gain: bool = True
    target_actuation_gain: float = 0.85
    ridge: NonNegative = 1e-6
    include_interaction_only: bool = False
    store: str | None = None


class Ctl1Settings(SharedSettings, frozen=True):
    task: Literal["ctl1_analytic"] | None = None
    seed: Seed = 0
    gamma: float = 1.15
    nuisance_interaction_weight: Proportion = 0.0


class SweepSettings(SharedSettings, frozen=True):
    task: Literal["ctl1_sweep"] | None = None
    seeds: tuple[Seed, ...] = tuple(range(10))
    gammas: tuple[float, ...] = (0.0, 0.5, 1.15)
    nuisance_interaction_weights: tuple[Proportion, ...] = (0.0, 0.5)
