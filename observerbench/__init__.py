"""ObserverBench records episodes exactly, proves it by replay, and lets you query them.

The public Python interface is the names in `__all__` here and in `observerbench.tasks`.
Each is imported when first used, so that importing the package stays light.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from observerbench.branching import branch_episodes as branch_episodes
    from observerbench.branching import record_branch as record_branch
    from observerbench.comparison.runs import compare_runs as compare_runs
    from observerbench.contract import API_CONTRACT_VERSION as API_CONTRACT_VERSION
    from observerbench.contract import ActuationDirectionProvider as ActuationDirectionProvider
    from observerbench.contract import Controller as Controller
    from observerbench.contract import ControlRequest as ControlRequest
    from observerbench.contract import Observation as Observation
    from observerbench.contract import Observer as Observer
    from observerbench.contract import ObserverResult as ObserverResult
    from observerbench.contract import ObserverTask as ObserverTask
    from observerbench.contract import StateEstimator as StateEstimator
    from observerbench.contract import run_observer_task as run_observer_task
    from observerbench.datasets.api import export_episodes as export_episodes
    from observerbench.datasets.api import import_dataset as import_dataset
    from observerbench.datasets.api import transition_batches as transition_batches
    from observerbench.effects.contract import EffectObserverCard as EffectObserverCard
    from observerbench.effects.contract import EffectTaskCard as EffectTaskCard
    from observerbench.effects.contract import FiniteEffectMeasurement as FiniteEffectMeasurement
    from observerbench.effects.contract import FiniteEffectPredictionTask as FiniteEffectPredictionTask
    from observerbench.effects.contract import FiniteEffectPredictor as FiniteEffectPredictor
    from observerbench.effects.contract import FiniteEffectQuery as FiniteEffectQuery
    from observerbench.effects.contract import FiniteEffectTarget as FiniteEffectTarget
    from observerbench.effects.evaluation import evaluate_effect_prediction_csv as evaluate_effect_prediction_csv
    from observerbench.effects.evaluation import run_effect_prediction_task as run_effect_prediction_task
    from observerbench.effects.pong import make_pong_effect_task as make_pong_effect_task
    from observerbench.episode import Episode as Episode
    from observerbench.episode import verify_episodes as verify_episodes
    from observerbench.observer_log import ObserverLog as ObserverLog
    from observerbench.pictures.page import save_page as save_page
    from observerbench.pictures.video import save_video as save_video
    from observerbench.recorder.atari.snapshots import Game as Game
    from observerbench.recorder.atari.snapshots import Snapshot as Snapshot
    from observerbench.recorder.atari.snapshots import load_snapshot as load_snapshot
    from observerbench.recorder.policy import Decision as Decision
    from observerbench.recorder.policy import Policy as Policy
    from observerbench.recorder.policy import Prediction as Prediction
    from observerbench.recorder.wrapper.record_episodes import RecordEpisodes as RecordEpisodes
    from observerbench.recording.api import Run as Run
    from observerbench.recording.api import record as record
    from observerbench.recording.api import resume as resume
    from observerbench.schemas.errors import DamagedError as DamagedError
    from observerbench.schemas.errors import InputError as InputError
    from observerbench.schemas.errors import ObenchError as ObenchError
    from observerbench.schemas.events.checks import Verification as Verification
    from observerbench.store import Store as Store
    from observerbench.store import open_store as open_store
else:
    _HOMES = {
        "contract": [
            "API_CONTRACT_VERSION",
            "ActuationDirectionProvider",
            "ControlRequest",
            "Controller",
            "Observation",
            "Observer",
            "ObserverResult",
            "ObserverTask",
            "StateEstimator",
            "run_observer_task",
        ],
        "observer_log": ["ObserverLog"],
        "comparison.runs": ["compare_runs"],
        "pictures.page": ["save_page"],
        "pictures.video": ["save_video"],
        "datasets.api": ["export_episodes", "import_dataset", "transition_batches"],
        "branching": ["branch_episodes", "record_branch"],
        "effects.contract": [
            "EffectObserverCard",
            "EffectTaskCard",
            "FiniteEffectMeasurement",
            "FiniteEffectPredictionTask",
            "FiniteEffectPredictor",
            "FiniteEffectQuery",
            "FiniteEffectTarget",
        ],
        "effects.evaluation": ["evaluate_effect_prediction_csv", "run_effect_prediction_task"],
        "effects.pong": ["make_pong_effect_task"],
        "episode": ["Episode", "verify_episodes"],
        "recorder.atari.snapshots": ["Game", "Snapshot", "load_snapshot"],
        "recorder.policy": ["Decision", "Policy", "Prediction"],
        "recorder.wrapper.record_episodes": ["RecordEpisodes"],
        "recording.api": ["Run", "record", "resume"],
        "schemas.errors": ["DamagedError", "InputError", "ObenchError"],
        "schemas.events.checks": ["Verification"],
        "store": ["Store", "open_store"],
    }
    _HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__version__: str
