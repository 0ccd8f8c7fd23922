"""`observerbench.effect_prediction.v0`. The task owns the budget, the split, the targets and the scoring."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

from observerbench.schemas.errors import InputError

CONTRACT_VERSION = "observerbench.effect_prediction.v0"

Features = TypeVar("Features", covariant=True)
Accepted = TypeVar("Accepted", contravariant=True)


@dataclass(frozen=True)
class FiniteEffectMeasurement(Generic[Features]):
    """An intervention whose effect the predictor may see."""

    measurement_id: str
    features: Features
    observed_effect: float
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_observed(self, self.measurement_id)


@dataclass(frozen=True)
class FiniteEffectQuery(Generic[Features]):
    """A held-out intervention, without its effect."""

    query_id: str
    features: Features
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_id(self.query_id)


@dataclass(frozen=True)
class FiniteEffectTarget:
    """A query's effect, which only the scoring reads."""

    query_id: str
    observed_effect: float

    def __post_init__(self) -> None:
        _check_observed(self, self.query_id)


@dataclass(frozen=True)
class EffectTaskCard:
    """What a task measures, and how."""

    task_name: str
    task_version: str
    summary: str
    model_or_substrate: str
    access_regime: str
    estimand: str
    intervention_family: str
    measurement_design: str
    validation_target: str
    train_split: str
    evaluation_split: str
    primary_metrics: Sequence[str] = ("mae", "rmse")
    known_scope_limits: Sequence[str] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class EffectObserverCard:
    """What a predictor is, and what it had access to."""

    observer_name: str
    observer_version: str
    observer_family: str
    access_regime: str
    measurement_basis: str
    fit_procedure: str
    implementation: str
    known_failure_modes: Sequence[str] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FiniteEffectPredictionTask(Generic[Features]):
    """Measurements to learn from, and queries to predict. Each query has exactly one target, in any order."""

    name: str
    version: str
    measurements: Sequence[FiniteEffectMeasurement[Features]] = field(repr=False)
    queries: Sequence[FiniteEffectQuery[Features]] = field(repr=False)
    targets: Sequence[FiniteEffectTarget] = field(repr=False)
    card: EffectTaskCard

    def __post_init__(self) -> None:
        for name in ("measurements", "queries", "targets"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        _distinct("measurement", (measurement.measurement_id for measurement in self.measurements))
        asked = _distinct("query", (query.query_id for query in self.queries))
        known = _distinct("target", (target.query_id for target in self.targets))
        if not asked:
            raise InputError(f"The task {self.name!r} has no queries.")
        if odd := sorted(asked ^ known):
            raise InputError(
                f"{odd[0]!r} has {'a query and no target' if odd[0] in asked else 'a target and no query'}."
            )


@runtime_checkable
class FiniteEffectPredictor(Protocol[Accepted]):
    """Predicts the effects of interventions. `fit` is called once, and then `predict`."""

    @property
    def name(self) -> str:
        """What the results call it."""

    def fit(self, measurements: Sequence[FiniteEffectMeasurement[Accepted]], /) -> object:
        """Learn from the measurements. What it returns is ignored."""

    def predict(self, queries: Sequence[FiniteEffectQuery[Accepted]], /) -> Iterable[float]:
        """Return one finite effect for each query, in their order."""


@dataclass(frozen=True)
class EffectResult:
    """A predictor's errors on a task. `measurement_budget` is the number of measurements that the task gave."""

    task_name: str
    task_version: str
    observer_name: str
    observer_version: str
    measurement_budget: int
    n_queries: int
    metrics: dict[str, float]
    contract_version: str = CONTRACT_VERSION


def finite(value: Any, what: str) -> float:
    """Return the value as a float, or raise an `InputError` that calls it `what` if it is not one finite number."""
    try:
        if not isinstance(value, str | bytes) and not getattr(value, "ndim", 0) and math.isfinite(value):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{what} must be a finite number, found {value!r}.")


def _check_id(identity: object) -> None:
    if not isinstance(identity, str) or not identity.strip():
        raise InputError(f"An id must be non-empty text, found {identity!r}.")


def _check_observed(record: Any, identity: str) -> None:
    _check_id(identity)
    object.__setattr__(record, "observed_effect", finite(record.observed_effect, f"The effect of {identity!r}"))


def _distinct(role: str, ids: Iterable[str]) -> set[str]:
    counts = Counter(ids)
    if repeated := [identity for identity, count in counts.items() if count > 1]:
        raise InputError(f"The {role} id {repeated[0]!r} is a duplicate.")
    return set(counts)
