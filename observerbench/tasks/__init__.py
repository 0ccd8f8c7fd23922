"""The bundled tasks: a closed registry, and the benchmark wrappers for outside observers.

The names that need NumPy or the emulator are imported when first used, so that listing the tasks stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from observerbench.tasks.components import FixedDirection, ProportionalController
from observerbench.tasks.registry import (
    TASKS,
    TaskSpec,
    get_task_spec,
    make_ctl1_analytic_task,
    make_observer_task,
    observer_task_names,
    task_names,
    task_specs,
)

__all__ = [
    "TASKS",
    "CurrentGap",
    "FixedDirection",
    "InterceptGap",
    "ProportionalController",
    "TaskSpec",
    "evaluate_atari_pong_observer",
    "evaluate_ctl1_analytic_observer",
    "get_task_spec",
    "make_ctl1_analytic_task",
    "make_observer_task",
    "observer_task_names",
    "task_names",
    "task_specs",
]

if TYPE_CHECKING:
    from observerbench.tasks.ctl1.analytic import evaluate_ctl1_analytic_observer
    from observerbench.tasks.pong.estimators import CurrentGap, InterceptGap
    from observerbench.tasks.pong.task import evaluate_atari_pong_observer
else:
    _HOME_OF = {
        "CurrentGap": "pong.estimators",
        "InterceptGap": "pong.estimators",
        "evaluate_atari_pong_observer": "pong.task",
        "evaluate_ctl1_analytic_observer": "ctl1.analytic",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
