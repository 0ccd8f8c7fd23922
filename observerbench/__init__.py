"""ObserverBench records episodes exactly, proves it by replay, and lets you query them.

The public Python interface is the names in `__all__` here and in `observerbench.tasks`.
Each is imported when first used, so that importing the package stays light.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from observerbench.episode import Episode as Episode
    from observerbench.episode import verify_episodes as verify_episodes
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
