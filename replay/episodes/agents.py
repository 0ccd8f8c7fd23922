"""Reading what the steps of a multi-agent episode have of each agent."""

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.reader import Chunk
from observerbench.schemas.agents import AgentsStep
from observerbench.schemas.errors import DamagedError

_TOTALS = pa.schema({"place": pa.int64(), "agent": pa.string(), "turns": pa.int64(), "own_return": pa.float64()})


def agents_steps(chunk: Chunk) -> list[AgentsStep]:
    """Return each row of a chunk's column `agents`."""
    try:
        return msgspec.convert(chunk.column("agents").to_pylist(), list[AgentsStep])
    except msgspec.ValidationError as error:
        raise DamagedError(
            f"Run {chunk.episodes.run_id} is damaged: a step's agents are not valid ({error})."
        ) from None


def agents_of(episode: EpisodeLog) -> list[str]:
    """Return the names of an episode's agents in the order of their appearance, or none if it is not of several."""
    if kind_of(episode).agents is None:
        return []
    names: list[str] = agent_totals(EpisodeIndex.of([episode]))["agent"].to_pylist()
    return names


def agent_totals(episodes: EpisodeIndex) -> pa.Table:
    """Return a row for each agent of each episode, as the view `agent_returns` does, with `place` for the episode.

    An episode's agents are in the order in which they appeared.
    """
    totals = [_TOTALS.empty_table()]
    for rows, places in episodes.scan("env_steps", ["step", "agents"]):
        counted = np.flatnonzero(rows["step"].to_numpy() < episodes.lengths[places])
        listed = pc.struct_field(rows["agents"].take(counted).combine_chunks(), "outcomes")
        outcomes = pc.list_flatten(listed)
        columns = {
            "place": places[counted][pc.list_parent_indices(listed).to_numpy()],
            "agent": outcomes.field("agent"),
            "turns": outcomes.field("acted"),
            "own_return": outcomes.field("reward"),
        }
        totals.append(_summed(pa.table(columns).cast(_TOTALS)))
    return _summed(pa.concat_tables(totals))


def _summed(rows: pa.Table) -> pa.Table:
    numbered = rows.append_column("row", [np.arange(len(rows))])
    sums = [("turns", "sum"), ("own_return", "sum"), ("row", "min")]
    groups = numbered.group_by(["place", "agent"], use_threads=False).aggregate(sums)
    ordered = groups.sort_by([("place", "ascending"), ("row_min", "ascending")])
    return ordered.select(["place", "agent", "turns_sum", "own_return_sum"]).rename_columns(_TOTALS.names)
