"""Every kind of event, by its stable name."""

from observerbench.schemas.events.base import Event, table_of
from observerbench.schemas.events.batches import BATCH_KINDS
from observerbench.schemas.events.checks import DoctorCheck, Verification
from observerbench.schemas.events.counterfactuals import Branch, Predicted
from observerbench.schemas.events.episodes import (
    AtariStep,
    Checkpoint,
    EnvStep,
    EnvStepBatch,
    EpisodeEnded,
    EpisodeReplayed,
    EpisodeResumed,
    EpisodeStarted,
    StepReplayed,
)
from observerbench.schemas.events.notes import Extra, Label
from observerbench.schemas.events.objects import ObjectsFound
from observerbench.schemas.events.observers import EpisodeMetric, Metric, ObserverStep, ObserverTruth
from observerbench.schemas.events.runs import (
    EnvironmentAttached,
    EnvironmentReset,
    FirstStepSet,
    ProcessDescribed,
    RunConfigured,
    RunEnded,
    RunExcerpted,
    RunResumed,
    RunStarted,
    SplitChanged,
    StepsCorrected,
    VectorState,
)
from observerbench.schemas.events.scalars import Scalar
from observerbench.schemas.events.scores import ScoredAction, ScoredEpisode, ScoredEstimate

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
        EnvironmentAttached,
        EnvironmentReset,
        EpisodeReplayed,
        StepReplayed,
        Label,
        Extra,
        ObjectsFound,
        ScoredEpisode,
        ScoredEstimate,
        ScoredAction,
        VectorState,
        RunExcerpted,
        RunConfigured,
        ProcessDescribed,
        Scalar,
        FirstStepSet,
        SplitChanged,
        StepsCorrected,
    )
}

JOURNAL_KINDS = KINDS | {table_of(kind): kind for kind in (*BATCH_KINDS, EnvStepBatch)}
STEP_TABLES = (table_of(AtariStep), table_of(EnvStep))
