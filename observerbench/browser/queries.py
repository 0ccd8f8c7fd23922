"""What a request may ask for. Its address is checked against one of these."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from observerbench.inspection.selection import find_run
from observerbench.storage.sources.source import Source

NonNegativeInt = Annotated[int, Meta(ge=0, le=2**31)]
Name = Annotated[str, Meta(min_length=1, max_length=64)]


class Nothing(Struct):
    pass


class OfRuns(Struct):
    """A query about some runs. `runs` has their ids with commas between them, or is empty for all."""

    runs: str = ""

    def run_ids(self, store: Source) -> list[str]:
        names = set(filter(None, self.runs.split(",")))
        known = names.intersection(store.run_ids()) if names else names
        return sorted(known | {find_run(store, name) for name in names - known})


class CurveQuery(OfRuns):
    group: str = "run"
    y: Literal["total_reward", "agent_return", "steps"] | None = None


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
        """The end counts as one."""
        return range(self.first, min(self.first + self.count, self.last + 1))


class PictureQuery(StepsQuery):
    kind: Literal["screen", "agent"] = "screen"
