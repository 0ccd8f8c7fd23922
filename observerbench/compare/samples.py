"""What is read of each run: its samples, and the facts that say what it is."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from observerbench.replay.episodes.kind import Form
from observerbench.schemas.environment import Environment
from observerbench.schemas.events.episodes import AtariStart
from observerbench.schemas.events.runs import RunStarted

SampleEnding = Literal["finished", "cut", "stopped"]
"""How a sample ended. `cut` is by a step or frame limit.

`stopped` is interrupted, abandoned, failed or still being recorded.
"""
PairingKey = int | str
"""What pairs two samples: a seed, or the id of an episode that was scored offline."""
WRAPPED_RETURN = "wrapped_return"
"""The metric for returns that came out of wrappers, in a comparison that also has the environment's own."""


@dataclass(frozen=True)
class Sample:
    """The scores of one episode, or of one run that has no episodes. Every score is finite.

    A `repeat` has the seed, the actions and the scores of an earlier episode of its run.
    """

    key: PairingKey | None
    ending: SampleEnding
    scores: dict[str, float]
    repeat: bool = False


@dataclass
class RunSamples:
    """What is read of one run. `form`, `atari` and `environment` are those of its first chosen episode.

    `models` answered its bundled policy.
    """

    started: RunStarted
    settings: dict[str, Any]
    status: str
    metrics: dict[str, float]
    samples: list[Sample] = field(default_factory=list)
    episodes: int = 0
    """The number of its episodes, chosen or not."""
    games: set[str] = field(default_factory=set)
    form: Form | None = None
    atari: AtariStart | None = None
    environment: Environment | None = None
    vector_wrappers: tuple[str, ...] = ()
    models: list[str] = field(default_factory=list)
    offline: bool = False
    superseded: int = 0
    of_other_splits: int = 0
    """These two count the chosen episodes that are no samples."""
    reward_sources: Counter[str] = field(default_factory=Counter)
    """How many of the chosen episodes have each `reward_source`."""
    unsummed: Counter[str] = field(default_factory=Counter)
    """For each extra that is summed, how many of its values in the chosen episodes are not single numbers."""
