"""Every kind of event, by its stable name."""

from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.events.checks import DoctorCheck, Verification
from observerbench.schemas.events.counterfactuals import Branch, Predicted
from observerbench.schemas.events.episodes import (
    AtariStep,
    Checkpoint,
    EnvStep,
    EpisodeEnded,
    EpisodeResumed,
    EpisodeStarted,
)
from observerbench.schemas.events.observers import EpisodeMetric, Metric, ObserverStep, ObserverTruth
from observerbench.schemas.events.runs import RunEnded, RunResumed, RunStarted

KINDS: dict[str, type[Event]] = {
    table_of(kind): kind
    for kind in (
        RunStarted,
        RunResumed,
        RunEnded,
        EpisodeStarted,
        AtariStep,
        EnvStep,
        Checkpoint,
        EpisodeResumed,
        EpisodeEnded,
        Verification,
        DoctorCheck,
        ObserverStep,
        ObserverTruth,
        EpisodeMetric,
        Metric,
        Branch,
        Predicted,
    )
}
