"""What the episodes hold beside their transitions, and which of that has no place in the file."""

from collections.abc import Iterator, Sequence

from observerbench.datasets.archive.rows import travelling_tables
from observerbench.datasets.batches import POSITIONED, Batch, outlines_of
from observerbench.datasets.bulk import count_rows, scattered
from observerbench.schemas.events import STEP_TABLES

_OPTIONAL = ("by_agent", "agent_reward", "info")
# Their contents are in the file, or are only a cache.
_PLACED = (*POSITIONED, "episode_replays", "replayed_steps", "labels", "extras")


def filled_columns(batches: Sequence[Batch]) -> set[str]:
    """Which of the steps' optional columns have any value."""
    filled = set()
    for batch in batches:
        for table in STEP_TABLES:
            for group, places, _ in scattered(batch.log, table, batch.ids, ["episode_id", *_OPTIONAL]):
                names = group.column_names[1:]
                filled |= {name for name in names if group[name].is_valid().to_numpy()[places].any()}
    return filled


def left_out(batches: Sequence[Batch], filled: set[str]) -> Iterator[str]:
    lost = []
    if "info" in filled or any(outline.has_info for outline in outlines_of(batches)):
        lost.append("infos")
    if any(outline.has_options for outline in outlines_of(batches)):
        lost.append("reset options")
    lost += sorted({table.replace("_", " ") for batch in batches for table in _other_tables(batch)})
    if lost:
        yield f"Flat Parquet has no place for these, which are left out: {', '.join(lost)}. An archive holds them."


def _other_tables(batch: Batch) -> Iterator[str]:
    tables = (table for table in travelling_tables(batch.log) if table not in _PLACED)
    return (table for table in tables if count_rows(batch.log, table, batch.ids))
