"""What every event has in common."""

from datetime import UTC, datetime

from msgspec import Struct


class Event(Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    """An immutable fact. Its tag is its stable name: in the journal, and of its Parquet table.

    It belongs to the episode in its `episode_id`, or where that is absent or null, to its `run_id`.
    A new field goes last, with the default None.
    """


def table_of(kind: type[Event]) -> str:
    return str(kind.__struct_config__.tag)


def now() -> datetime:
    return datetime.now(UTC)
