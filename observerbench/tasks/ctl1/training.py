"""`ctl1_training_split`."""

from collections.abc import Mapping
from typing import Any

from observerbench.tasks.ctl1.analytic import TASK
from observerbench.tasks.ctl1.plant import Floats, draw_splits
from observerbench.tasks.ctl1.settings import Ctl1Settings
from observerbench.tasks.report import task_settings


def ctl1_training_split(config: Mapping[str, Any]) -> tuple[Floats, Floats]:
    """The data that Ctl-1's bundled observers are fitted on, for fitting your own.

    Args:
        config: The settings that the observer will be evaluated with.

    Returns:
        The `n_train` states, each (x1, x2, x1·x2), and their noisy targets.

    Raises:
        InputError: A setting is not valid.

    Example:
        >>> states, targets = ctl1_training_split({"n_train": 100, "seed": 3})
        >>> states.shape, targets.shape
        ((100, 3), (100,))
    """
    train, _ = draw_splits(task_settings(Ctl1Settings, TASK, config))
    return train.states.copy(), train.targets
