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


@given(VALUES)
def test_a_value_comes_back_with_its_types_dtypes_and_shapes(value):
    assert first_difference("value", value, decode(encode(value))) is None
    assert isinstance(small_json(value), str | None)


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


@given(st.data())
def test_altered_bytes_decode_or_are_called_damaged(data):
    stored = bytearray(encode({"a": (np.ones((2, 2), np.float32), np.int8(1), 2**70)}))
    stored[data.draw(st.integers(0, len(stored) - 1))] = data.draw(st.integers(0, 255))
    try:
        encode(decode(bytes(stored)))
    except (DamagedError, InputError) as error:
        assert "damaged" in str(error) or "Cannot store" in str(error)


def test_json_holds_small_values_only():
    assert small_json({"x": np.array([1, 2]), "image": np.zeros(1000)}) == '{"x":[1,2],"image":null}'
    assert small_json(np.zeros(1000)) is None


def test_subclasses_and_numpy_keys_are_stored_as_their_bases():
    value = {np.int64(3): HTTPStatus.OK, HTTPMethod.GET: namedtuple("Point", "x y")(1, HTTPMethod.PUT)}
    assert first_difference("value", {3: 200, "GET": (1, "PUT")}, decode(encode(value))) is None
    assert isinstance(small_json(value), str | None)
