"""What is read of each run: its samples, and the facts that say what it is."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from observerbench.compare.curves import RunCurve
from observerbench.query.env_groups import GroupEpisodes
from observerbench.replay.episodes.kind import Form
from observerbench.schemas.environment import Environment
from observerbench.schemas.events.episodes import AtariStart
from observerbench.schemas.events.runs import RunStarted

SampleEnding = Literal["finished", "cut", "stopped"]
"""How a sample ended. `cut` is by a step or frame limit.

`stopped` is interrupted, abandoned, failed or still being recorded.
"""
PairingKey = int | str
"""What pairs two samples: a seed, the id of an episode that was scored offline, or the root of a first branch."""
WRAPPED_RETURN = "wrapped_return"
"""The metric for returns that came out of wrappers, in a comparison that also has the environment's own."""
AGENT_RETURN_PREFIX = "return."
"""What comes before an agent's name, in the metric for its own return in a game of several agents."""

Returns = TypeVar("Returns")


def returns_by_name(
    total: Returns, agents: Returns, reward_source: str | None, wrapped_name: str, metrics: Iterable[str]
) -> dict[str, Returns]:
    """Name an episode's `total_reward` and `agent_return` as metrics, given the other `metrics` that it has.

    In a game of several agents the total is their sum, which must not pass for anybody's return.
    """
    if any(name.startswith(AGENT_RETURN_PREFIX) for name in metrics):
        return {"summed_return": total}
    return {wrapped_name if reward_source == "wrapped" else "return": total, "agent_return": agents}


@dataclass(frozen=True)
class Sample:
    """The scores of one episode, of one training run, or of one run that has no episodes. Every score is finite.

    A `repeat` has the seed, the actions and the scores of an earlier episode of its run.
    """

    key: PairingKey | None
    ending: SampleEnding
    scores: dict[str, float]
    repeat: bool = False


@dataclass(frozen=True)
class Training:
    """How a training run was scored: on its last episodes of this `split`, of which there were `averaged`.

    The first of those ended at `first_step`, and the run got to `last_step`. `curves` has every episode of the split.
    """

    split: str
    averaged: int
    first_step: int
    last_step: int
    curves: dict[str, RunCurve]


@dataclass(eq=False)
class RunSamples:
    """What is read of one run in one game. `form`, `atari` and `environment` are those of its first chosen episode.

    `models` answered its bundled policy.
    """

    started: RunStarted
    settings: dict[str, Any]
    status: str
    metrics: dict[str, float]
    samples: list[Sample] = field(default_factory=list)
    episodes: int = 0
    """The number of its episodes, chosen or not."""
    labels: dict[str, Any] = field(default_factory=dict)
    command: str | None = None
    code_revision: str | None = None
    first_seed: int | None = None
    """The lowest seed that a training run gave its training environments."""
    game: str | None = None
    env_id: str = ""
    """The id of its environment, which for Atari is not the name of its `game`."""
    training: Training | None = None
    form: Form | None = None
    atari: AtariStart | None = None
    environment: Environment | None = None
    vector_wrappers: tuple[str, ...] = ()
    models: list[str] = field(default_factory=list)
    offline: bool = False
    superseded: int = 0
    """How many of the chosen episodes a later attempt has taken the place of."""
    left_out: list[GroupEpisodes] = field(default_factory=list)
    """A training run's environments that are in no score, because they are set up differently from its main one."""
    steps_aside: int = 0
    """How many of a training run's global steps were taken in other environments than its main one."""
    not_finite: Counter[str] = field(default_factory=Counter)
    """The number of last episodes that a training run's mean leaves out for lack of a finite value, by score."""
    reward_sources: Counter[str] = field(default_factory=Counter)
    """How many of the chosen episodes have each `reward_source`."""
    unsummed: Counter[str] = field(default_factory=Counter)
    """For each extra that is summed, how many of its values in the chosen episodes are not single numbers."""

    @property
    def title(self) -> str:
        """What a note calls the run."""
        return f"{self.started.name} ({self.started.run_id})" if self.started.name else self.started.run_id

    @property
    def last_step(self) -> int:
        """The global step that a training run got to."""
        return 0 if self.training is None else self.training.last_step

    @property
    def trained_steps(self) -> int:
        """The steps that a training run took in its main environment."""
        return self.last_step - self.steps_aside
