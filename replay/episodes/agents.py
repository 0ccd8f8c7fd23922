"""Reading what the steps of a multi-agent episode have of each agent."""

from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import Form, kind_of
from observerbench.replay.episodes.reader import Chunk
from observerbench.schemas.agents import AgentsStep
from observerbench.schemas.errors import DamagedError, InputError
from observerbench.storage.scan import Integers

_TOTALS = pa.schema({"place": pa.int64(), "agent": pa.string(), "turns": pa.int64(), "own_return": pa.float64()})


def agents_steps(chunk: Chunk) -> list[AgentsStep]:
    """Return each row of a chunk's column `agents`."""
    try:
        return msgspec.convert(chunk.column("agents").to_pylist(), list[AgentsStep])
    except msgspec.ValidationError as error:
        raise DamagedError(
            f"Run {chunk.episodes.run_id} is damaged: a step's agents are not valid ({error})."
        ) from None


def check_has_no_wrappers(episode: EpisodeLog) -> None:
    """Raise if wrappers stood between a multi-agent environment and its log, which then lacks the view `env`."""
    if wrappers := kind_of(episode).environment.multi_agent.wrappers:
        raise InputError(
            f"Episode {episode.id} cannot give the observations 'env': its log has only what came through "
            f"{' and '.join(wrappers)}. Leave the choice out."
        )


def agent_returns(episode: EpisodeLog) -> dict[str, float]:
    """Return each agent's own return, in the order of their appearance. It is empty unless there are several agents."""
    totals = agent_totals(EpisodeIndex.of([episode])).to_pydict()
    return dict(zip(totals["agent"], totals["own_return"], strict=True))


def agent_totals(episodes: EpisodeIndex) -> pa.Table:
    """Return a row for each agent of each episode, as the view `agent_returns` does, with `place` for the episode.

    An episode's agents are in the order in which they appeared. An episode of a single agent has no row.
    """
    totals = [
        _summed(outcomes)
        for _, places in episodes.of_form(Form.MULTI_AGENT)
        for outcomes in _outcomes(episodes.take(places), places)
    ]
    return _summed(pa.concat_tables(totals)) if totals else _TOTALS.empty_table()


def _outcomes(games: EpisodeIndex, their_places: Integers) -> Iterator[pa.Table]:
    """Yield tables with a row for each agent's outcome in each step of some multi-agent episodes."""
    for rows, places in games.scan("env_steps", ["step", "agents"]):
        counted = np.flatnonzero(rows["step"].to_numpy() < games.lengths[places])
        listed = pc.struct_field(rows["agents"].take(counted).combine_chunks(), "outcomes")
        outcomes = pc.list_flatten(listed)
        columns = {
            "place": their_places[places[counted][pc.list_parent_indices(listed).to_numpy()]],
            "agent": outcomes.field("agent"),
            "turns": outcomes.field("acted"),
            "own_return": outcomes.field("reward"),
        }
        yield pa.table(columns).cast(_TOTALS)


def _summed(rows: pa.Table) -> pa.Table:
    numbered = rows.append_column("row", [np.arange(len(rows))])
    sums = [("turns", "sum"), ("own_return", "sum"), ("row", "min")]
    groups = numbered.group_by(["place", "agent"], use_threads=False).aggregate(sums)
    ordered = groups.sort_by([("place", "ascending"), ("row_min", "ascending")])
    return ordered.select(["place", "agent", "turns_sum", "own_return_sum"]).rename_columns(_TOTALS.names)
