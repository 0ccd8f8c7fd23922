"""Arbitrary events, made from their own annotations."""

from datetime import UTC, datetime

from hypothesis import strategies as st
from msgspec import inspect

from observerbench.schemas.events import KINDS
from observerbench.schemas.observation import ObjectObservation, pack_box

_BOX = st.none() | st.tuples(*[st.integers(-20, 250)] * 2, *[st.integers(1, 160)] * 2)


@st.composite
def observations(draw):
    history = draw(st.lists(st.tuples(_BOX, _BOX, _BOX), min_size=1, max_size=4))
    earlier = draw(st.sets(st.integers(-180, -1), min_size=len(history) - 1, max_size=len(history) - 1))
    return ObjectObservation(
        source=draw(st.sampled_from(["ram", "vision"])),
        hold=draw(st.integers(1, 60)),
        sticky=draw(st.floats(0, 1)),
        last_action=draw(st.none() | st.integers(0, 5)),
        offsets=(*sorted(earlier), 0),
        history=b"".join(pack_box(box) for boxes in history for box in boxes),
        ages=draw(st.tuples(*[st.none() | st.integers(0, 10**5)] * 3)),
        events=tuple(draw(st.lists(st.sampled_from(["point_scored", "point_lost"]), max_size=2))),
    )


def instances(kind):
    return _values(inspect.type_info(kind))


def _values(info):
    match info:
        case inspect.Metadata(type=inner, extra={"arrow": "uint64"}):
            return st.integers(0, 2**64 - 1)
        case inspect.Metadata(type=inner):
            return _values(inner)
        case inspect.UnionType(types=types):
            return st.one_of(*map(_values, types))
        case inspect.StructType(cls=cls, fields=fields):
            plain = st.builds(
                cls, **{field.name: _values(field.type) for field in fields if cls is not ObjectObservation}
            )
            return observations() if cls is ObjectObservation else plain
        case inspect.CollectionType(item_type=item):
            return st.lists(_values(item), max_size=3).map(list if isinstance(info, inspect.ListType) else tuple)
        case inspect.IntType(ge=low, le=high, lt=above):
            return st.integers(-(2**63) if low is None else low, high or (above or 2**63) - 1)
        case inspect.FloatType(ge=low, le=high):
            return st.floats(low, high, allow_nan=False)
        case inspect.BytesType(min_length=size):
            return st.binary(max_size=8) if size is None else st.integers(0, 255).map(lambda byte: bytes([byte]) * size)
        case inspect.LiteralType(values=values):
            return st.sampled_from(values)
    return {
        inspect.NoneType: st.none(),
        inspect.BoolType: st.booleans(),
        inspect.StrType: st.text(max_size=6),
        inspect.DateTimeType: st.datetimes(datetime(2000, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)),
    }[type(info)]


EVENTS = st.one_of(*map(instances, KINDS.values()))
