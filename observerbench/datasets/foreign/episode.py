"""An episode from another format, as a stream of steps."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, NamedTuple

from observerbench.recorder.packing import scalar_reward
from observerbench.recorder.runs.extras import extra_value
from observerbench.recorder.runs.labels import labels_text
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.batches import ExtraValue
from observerbench.schemas.events.episodes import EndReason, EpisodeStarted, Split, episode_id_of, split_of

ABSENT = object()
"""Stands in a column of infos where the reset or a step did not give its key."""

KeyPath = tuple[Any, ...]
"""The way to a value in nested dictionaries."""


def foreign_reward(reward: Any) -> float:
    if (number := scalar_reward(reward)) is None:
        raise InputError(f"Cannot store the reward {reward!r}: it must be one real number.")
    return number


class Step(NamedTuple):
    """An action, and what followed it. An episode's first stands for the reset, with an observation and an info."""

    observation: Any
    info: Any
    action: Any = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    extras: Mapping[str, Any] = {}

    @property
    def ending(self) -> EndReason:
        """The reason that ends an episode which stops here."""
        return "terminated" if self.terminated else "truncated" if self.truncated else "abandoned"

    def extra_values(self) -> dict[str, ExtraValue]:
        return {name: extra_value(name, value) for name, value in self.extras.items() if value is not None}


@dataclass(frozen=True, slots=True)
class ForeignEpisode:
    """An episode to import. Each call of `steps` gives `length` + 1 anew.

    `split` counts only without a seed, and so does `generator`, which is the stored state that its reset starts from.
    """

    number: int
    length: int
    steps: Callable[[], Iterator[Step]]
    seed: int | None = None
    options: Any = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    split: Split = "train"
    generator: bytes | None = None

    def start(self, run_id: str, game: str) -> EpisodeStarted:
        """Return the episode's start, without its `atari` or `env`."""
        return EpisodeStarted(
            episode_id_of(run_id, self.number),
            position=0,
            run_id=run_id,
            index=self.number,
            game=game,
            seed=self.seed,
            split=self.split if self.seed is None else split_of(self.seed),
            labels=labels_text(self.labels),
        )


def from_the_reset(column: Iterable[Any], length: int, steps: int) -> Iterator[Any]:
    """Return a column of infos with an item for the reset, which one that has only an item a step lacks."""
    return chain([ABSENT], column) if length == steps else iter(column)


def info_rows(columns: Mapping[KeyPath, Iterator[Any]]) -> Iterator[dict[Any, Any]]:
    """Yield one nested dictionary after another, without end."""
    endless = {keys: chain(column, repeat(ABSENT)) for keys, column in columns.items()}
    while True:
        yield nested({keys: value for keys, column in endless.items() if (value := next(column)) is not ABSENT})


def leaves(tree: Mapping[Any, Any], above: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from leaves(value, (*above, key))
        else:
            yield (*above, key), value


def nested(found: Mapping[KeyPath, Any]) -> dict[Any, Any]:
    """Build a nested dictionary from what `leaves` gave."""
    tree: dict[Any, Any] = {}
    for (*above, last), value in found.items():
        branch = tree
        for key in above:
            branch = branch.setdefault(key, {})
        branch[last] = value
    return tree


def place_of(name: str, keys: KeyPath) -> str:
    """Name a place as Python would index it, such as `info['a']['b']`."""
    return name + "".join(f"[{key!r}]" for key in keys)
