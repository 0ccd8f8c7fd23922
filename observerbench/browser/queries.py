"""What a request may ask for. Its address is checked against one of these."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from observerbench.inspection.selection import meanings
from observerbench.schemas.events.episodes import run_id_of
from observerbench.storage.sources.source import Source

NonNegativeInt = Annotated[int, Meta(ge=0, le=2**31)]
Position = Annotated[int, Meta(ge=0, le=2**53)]
Name = Annotated[str, Meta(min_length=1, max_length=300)]


class OfRuns(Struct):
    """A query about some runs. `runs` has their ids with commas between them, or is empty for all."""

    runs: str = ""

    @property
    def names(self) -> set[str]:
        return set(filter(None, self.runs.split(",")))

    def resolved(self, store: Source) -> tuple[list[str], list[str]]:
        """Return the ids of the runs that are meant, and the names that mean none, as of a run that was removed."""
        known = self.names.intersection(store.run_ids()) if self.names else set()
        found = {name: meanings(store, name) for name in self.names - known}
        run_ids = known | {run_id_of(one) for some in found.values() for one in some}
        return sorted(run_ids), sorted(name for name, some in found.items() if not some)


class ChartQuery(Struct):
    """A query for a chart from `first` to `last` on its axis, which counts global steps or milliseconds.

    `lines` has commas between the lines, and dots between the ids of the runs that each one averages.
    """

    chart: Name
    lines: str
    first: Position
    last: Position
    axis: Literal["step", "time"] = "step"

    @property
    def run_lines(self) -> list[list[str]]:
        return [line.split(".") for line in self.lines.split(",")]

    @property
    def window(self) -> range:
        return range(self.first, max(self.first, self.last) + 1)


class PlayingQuery(OfRuns):
    """A query about a global `step` of some runs, or about the `time` in milliseconds since each began."""

    step: Position = 0
    time: Position | None = None


class ListQuery(OfRuns):
    where: Annotated[str, Meta(max_length=4000)] = ""
    sort: Literal["episode_id", "global_step", "total_reward", "agent_return", "steps", "seed", "end_reason"] | None = (
        None
    )
    descending: bool = False
    page: Annotated[int, Meta(ge=1, le=2**31)] = 1


class EpisodeQuery(Struct):
    episode: Name


class PairQuery(Struct):
    a: Name
    b: Name


class StepsQuery(Struct):
    """A query for an episode's steps. `last` is its length as its page knows it, which a live episode outgrows."""

    episode: Name
    last: NonNegativeInt
    first: NonNegativeInt = 0
    count: Annotated[int, Meta(ge=1, le=256)] = 1

    @property
    def steps(self) -> range:
        """The steps that are asked for. The episode's end counts as one."""
        return range(self.first, min(self.first + self.count, self.last + 1))


class PictureQuery(StepsQuery):
    kind: Literal["screen", "agent"] = "screen"
