"""What must be equal for values to share a chart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from observerbench.query.env_groups import acting_wrappers, shared_arguments, task_arguments
from observerbench.schemas.environment import Environment

UNKNOWN_GAME = "unknown"  # that of an import which named no environment
_MOST_KEPT_APART = 2


class ChartTask(NamedTuple):
    """What was played, and how it was scored.

    `arguments` are those that the environment was made with. `environment` numbers those of one run that agree in all
    of these first three. `cut` is empty for whole games. `wrappers` are named only for rewards that came through them.
    `agent` is set for what one of several agents got, and is empty for the sum over them.
    """

    game: str = ""
    arguments: str = ""
    split: str = ""
    environment: int = 1
    cut: str = ""
    has_wrapped_rewards: bool = False
    wrappers: str = ""
    agent: str = ""


class ChartKey(NamedTuple):
    """A chart: the page's `section` that it stands in, the `name` of what it measures, and its task."""

    section: str
    name: str
    task: ChartTask = ChartTask()


class WrappedEnvironment(NamedTuple):
    """What one `run.wrap` recorded in one attempt: some copies, each with its description if that is known.

    `rules` are those of each copy's Atari game. Unlike its arguments, they do not depend on how it was recorded.
    """

    copies: int
    descriptions: Sequence[Environment]
    rules: Sequence[dict[str, Any]]

    @property
    def arguments(self) -> str:
        """The arguments that all copies share, as text. Others, as from domain randomisation, do not separate tasks."""
        return shared_arguments(self.rules or [task_arguments(one) for one in self.descriptions])

    @property
    def wrappers(self) -> str:
        return ", ".join(dict.fromkeys(name for one in self.descriptions for name in one.wrapper_names))

    @property
    def setup(self) -> tuple[int, frozenset[str]]:
        """What tells it from another with the same arguments: its number of copies, and the wrappers that act."""
        return self.copies, acting_wrappers(self.descriptions)


def environment_numbers(environments: Sequence[tuple[object, object]]) -> list[int]:
    """Count off a run's environments, given as their task and their setup, from 1 within each task.

    More than two that are alike have one number: they are copies that were wrapped one by one, or an environment that
    is made anew for each evaluation.
    """
    alike = Counter(environments)
    seen: defaultdict[object, dict[object, int]] = defaultdict(dict)
    numbers = []
    for place, (task, setup) in enumerate(environments):
        identity = (setup, place if alike[task, setup] <= _MOST_KEPT_APART else None)
        numbers.append(seen[task].setdefault(identity, len(seen[task]) + 1))
    return numbers
