import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from observerbench.schemas.events import KINDS
from observerbench.schemas.observation_column import observation_column
from observerbench.storage.log import Log
from observerbench.storage.segment import SegmentWriter
from tests.support.strategies import instances, observations


def episode_of_event(event):
    return getattr(event, "episode_id", None) or ""


@pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))
@settings(max_examples=15)
@given(data=st.data())
def test_events_come_back_from_arrow_and_parquet_unchanged(kind, data):
    events = data.draw(st.lists(instances(kind), min_size=1, max_size=4))
    with SegmentWriter(None) as segment:
        segment.write_events(events, 0)
        # Sealing puts an episode's rows together, and keeps their order.
        found = Log("", segment.finish()).events(kind)
        assert sorted(found, key=episode_of_event) == sorted(events, key=episode_of_event)


@given(st.lists(st.none() | observations(), max_size=5))
def test_the_observation_column_equals_the_dictionaries(rows):
    column = observation_column(rows)
    column.validate(full=True)
    assert column.to_pylist() == [row and row.to_dict() for row in rows]
