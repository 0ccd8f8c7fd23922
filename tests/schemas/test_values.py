import json
from collections import namedtuple
from http import HTTPMethod, HTTPStatus

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from observerbench import DamagedError, InputError
from observerbench.replay.verdict import first_difference
from observerbench.schemas.values import decode, encode, small_json

DTYPES = arrays.scalar_dtypes() | arrays.unicode_string_dtypes(max_len=3)
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
    | DTYPES.flatmap(arrays.from_dtype)
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.text(max_size=3) | st.integers(-9, 9), inner, max_size=3)
    ),
    max_leaves=8,
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)
STORED = encode({"a": (np.ones((2, 2), np.float32), np.int8(1), 2**70)})


@given(VALUES)
def test_a_value_comes_back_with_its_types_dtypes_and_shapes(value):
    assert first_difference("value", value, decode(encode(value))) is None
    json.loads(small_json(value) or "null", parse_constant=pytest.fail)  # SQL's JSON has no NaN


@given(JSON_VALUES)
def test_a_small_plain_value_is_the_same_in_json(value):
    assert json.loads(small_json(value)) == value


def test_an_array_that_is_not_contiguous_keeps_its_order():
    array = np.arange(12).reshape(3, 4).T[::-1]
    assert decode(encode(array)).tolist() == array.tolist()


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ({"a": [1, {2}]}, r"info\['a'\]\[1\]: it is a set"),
        ({"a": np.array([None])}, "dtype object"),
        ({(1, 2): 3}, r"key \(1, 2\)"),
        ({"a": "\ud800"}, "not valid Unicode"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(value, named):
    with pytest.raises(InputError, match=named):
        encode(value, "info")


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(InputError, match="nested more than 32"):
        encode(loop)


def test_every_cut_or_lengthened_value_is_called_damaged():
    for data in (*(STORED[:length] for length in range(len(STORED))), STORED + b"\0"):
        with pytest.raises(DamagedError, match="A stored value is damaged"):
            decode(data)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"<f4", b"|O8", "dtype object"),
        (b"<f4", b"<f8", "reshape"),
        (b"<f4", b"<?4", "data type"),
        (b"0x4", b"0xg", "base 16"),
    ],
)
def test_an_altered_header_is_called_damaged_with_its_cause(old, new, cause):
    with pytest.raises(DamagedError, match=cause):
        decode(STORED.replace(old, new))


def test_damage_that_msgpack_has_no_words_for_is_named_by_its_type():
    with pytest.raises(DamagedError, match="damaged: FormatError"):
        decode(b"\xc1")


def test_an_altered_byte_is_called_damaged_or_changes_the_value():
    for at in range(len(STORED)):
        for flip in (0x04, 0x80, 0xFF):
            altered = STORED[:at] + bytes([STORED[at] ^ flip]) + STORED[at + 1 :]
            try:
                value = decode(altered)
            except DamagedError:
                continue
            assert encode(value) != STORED, (at, flip)


def test_json_holds_small_values_only():
    assert small_json({"x": np.array([1, 2]), "image": np.zeros(1000)}) == '{"x":[1,2],"image":null}'
    assert small_json(np.zeros(1000)) is None


def test_subclasses_and_numpy_keys_are_stored_as_their_bases():
    value = {np.int64(3): HTTPStatus.OK, HTTPMethod.GET: namedtuple("Point", "x y")(1, HTTPMethod.PUT)}
    assert first_difference("value", {3: 200, "GET": (1, "PUT")}, decode(encode(value))) is None
    assert json.loads(small_json(decode(encode(value)))) == {"3": 200, "GET": [1, "PUT"]}
