"""Stored values: a lossless msgpack codec for what environments take and return.

It keeps dtypes, shapes and the difference between tuples and lists, and refuses anything else by name.
A subclass, such as an IntEnum or a named tuple, is stored as its base.
"""

import reprlib
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgpack
import msgspec
import numpy as np

from observerbench.schemas.equivalents import plain_equivalent
from observerbench.schemas.errors import DamagedError, InputError
from observerbench.schemas.format import MAX_NESTING

MARKER_START = "<not stored: "
MAX_JSON_ITEMS = 256
MAX_READABLE_ITEMS = 2**16
MAX_JSON_BYTES = 16_384
_SMALL_BYTES = 4096
_MAX_REPEATED_ITEMS = 2**16
_MAX_INTEGER_BITS = 14_000  # Python refuses to print an integer of more than 4,300 digits
_ARRAY, _SCALAR, TUPLE_CODE, BIG_INT_CODE, _GRAPH = range(1, 6)
_DTYPE_KINDS = "biufcSUmM"
_BASES: tuple[tuple[type, Any], ...] = ((int, int.__int__), (float, float.__float__), (str, str.__str__))
_PLAIN = frozenset({type(None), bool, float, str, bytes})


def encode(value: object, name: str = "value") -> bytes:
    """Return a value's stored form. `name` says what it is, for the message that refuses it."""
    try:
        # Most observations are small arrays, and take this shorter way.
        if type(value) is np.ndarray and 0 < value.nbytes <= _SMALL_BYTES and value.dtype.kind != "U":
            return _array_start(value.dtype, value.shape) + value.tobytes()
        return _pack(_flatten(value, 0, _Visits()))
    except _Refusal as refusal:
        raise InputError(
            f"Cannot store {name}{''.join(f'[{key!r}]' for key in refusal.path)}: it is {refusal.what}. "
            "Use numbers, text, bytes, None, NumPy arrays, and lists, tuples or dictionaries of those."
        ) from None
    except UnicodeEncodeError as error:
        raise InputError(f"Cannot store {name}: it holds text that is not valid Unicode ({error}).") from None


def storable(value: Any, unstorable: Callable[[str, str], None], name: str = "value") -> Any:
    """Return the value with a plain equivalent for each part that `encode` refuses, and a marker where there is none.

    `unstorable` is told the place and the type of each marked part.
    """
    parents: list[int] = []
    visits = _Visits()
    circular: set[int] = set()  # once a container is found inside itself, it is not entered again

    def plain(value: Any, name: str) -> Any:
        if type(value) in (float, bool, bytes, type(None)):
            return value
        if id(value) in parents:
            circular.add(id(value))
        has_room = len(parents) < MAX_NESTING or isinstance(value, int | str | np.generic | np.ndarray)
        if has_room and id(value) not in circular:
            parents.append(id(value))
            try:
                with suppress(Exception):  # a user's type can raise anything when it is read
                    return contents(value, name)
            finally:
                parents.pop()
        unstorable(name, kind := type_name(value))
        return marker(kind)

    def contents(value: Any, name: str) -> Any:
        if isinstance(value, Mapping | list | tuple):
            visits.enter(value)
        if isinstance(value, Mapping):
            return {(key := _storable_key(given)): plain(item, f"{name}[{key!r}]") for given, item in value.items()}
        if isinstance(value, tuple) or type(value) is list:
            items = [plain(item, f"{name}[…]") for item in value]
            if type(value) is list:
                return items
            return type(value)(*items) if _is_graph(value) else tuple(items)
        if isinstance(value, str) and not (isinstance(value, np.str_) and _is_unicode(value)):
            return str.__str__(value).encode(errors="backslashreplace").decode()
        try:
            _flatten(value, 0, _Visits())
        except _Refusal:
            if (equivalent := plain_equivalent(value)) is value:
                raise
            return plain(equivalent, name)
        return value

    return plain(value, name)


def type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def marker(what: str) -> str:
    """Return the text that is stored in place of something that cannot be."""
    return f"{MARKER_START}{what}>"


def integer_action(action: Any) -> int | None:
    """Return the action as the integer that SQL shows in `requested_action`, or None if it is no such number."""
    if isinstance(action, int | np.integer):
        return int(action) if -(2**63) <= int(action) < 2**63 else None
    return integer_action(action[()]) if type(action) is np.ndarray and action.ndim == 0 else None


def _is_unicode(text: Any) -> bool:
    """Return whether NumPy's text, or an array of it, is free of the lone surrogates that UTF-8 cannot hold."""
    points = np.frombuffer(text.tobytes(), np.dtype(np.uint32).newbyteorder(text.dtype.byteorder))
    return not ((points >= 0xD800) & (points < 0xE000)).any()


def _storable_key(key: object) -> object:
    try:
        return storable(_key(plain_equivalent(key)), lambda name, kind: None)
    except _Refusal:
        with suppress(ValueError):  # an integer too long to print
            if isinstance(key, tuple | frozenset | int):
                return repr(key)
        return f"<{type(key).__qualname__}>"


def _is_graph(value: object) -> bool:
    return type(value).__name__ == "GraphInstance" and type(value).__module__.startswith("gymnasium.")


def decode(data: bytes) -> Any:
    try:
        return _unpack(data, 0)
    except (ValueError, TypeError, struct.error, SyntaxError, msgpack.UnpackException) as error:
        raise DamagedError(f"A stored value is damaged: {str(error) or type(error).__name__}.") from None


def as_lists(value: Any) -> Any:
    """Return the value with lists and Python's numbers in place of NumPy's."""
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_lists, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def small_json(value: object) -> str | None:
    """Return the JSON that is stored beside a value, or None if that is large. Large arrays inside it become null."""
    if type(value) is np.ndarray:
        if value.size > MAX_JSON_ITEMS:
            return None
        value = value.tolist()
    try:
        text = _to_json(value)
    except TypeError:  # a dictionary key that JSON has no form for
        return None
    return text.decode() if len(text) <= MAX_JSON_BYTES else None


def readable_json(stored: bytes) -> str:
    """Return a stored value as JSON, however long. Only a huge array is replaced, by a text that says where it is."""
    return _to_json(_readable(decode(stored))).decode()


def _readable(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size > MAX_READABLE_ITEMS:
        return f"<{value.dtype} array of shape {value.shape}: see episode.infos()>"
    if isinstance(value, np.ndarray | np.generic):
        listed = value.astype(float).tolist() if value.dtype.kind == "f" else value.tolist()
        return listed if value.dtype.kind in "biuf" else _readable(listed)
    if isinstance(value, dict):
        return {key if type(key) in (str, int) else str(key): _readable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_readable, value))
    return str(value) if isinstance(value, complex | np.generic) else value


class _Refusal(Exception):
    def __init__(self, what: str) -> None:
        self.what = what
        self.path: list[object] = []


class _Visits:
    """Bounds the work on a value that holds the same containers many times over, which can double at each level."""

    __slots__ = ("_repeated_items", "_seen")

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}
        self._repeated_items = 0

    def enter(self, container: Any) -> None:
        if id(container) in self._seen:
            self._repeated_items += len(container)
            if self._repeated_items > _MAX_REPEATED_ITEMS:
                raise _Refusal(f"made of containers that repeat more than {_MAX_REPEATED_ITEMS:,} items")
        self._seen[id(container)] = container


def _flatten(value: Any, depth: int, visits: _Visits) -> Any:
    """Return the same value in types that msgpack has."""
    kind = type(value)
    if (kind is np.ndarray or kind is np.str_) and value.dtype.kind == "U" and not _is_unicode(value):
        raise _Refusal("text that is not valid Unicode")
    if kind is np.ndarray:
        return msgspec.msgpack.Ext(_ARRAY, _header(value.dtype, value.shape) + value.tobytes())
    if kind is int:
        if -(2**63) <= value < 2**64:
            return value
        if value.bit_length() > _MAX_INTEGER_BITS:
            raise _Refusal(f"an integer of {value.bit_length():,} bits")
        return msgspec.msgpack.Ext(BIG_INT_CODE, hex(value).encode())
    if kind in _PLAIN:
        return value
    if kind is dict and depth < MAX_NESTING:  # every step's info, so its usual parts are spared a call
        if depth:
            visits.enter(value)
        flat = {}
        for key, item in value.items():
            if type(item) is np.float64:
                item = msgspec.msgpack.Ext(_SCALAR, _DOUBLE_HEADER + _pack_double(item))
            elif type(item) not in _PLAIN:
                item = _item(key, item, depth, visits)
            flat[key if type(key) is str else _key(key)] = item
        return flat
    if isinstance(value, np.generic):
        return msgspec.msgpack.Ext(_SCALAR, _header(value.dtype, ()) + value.tobytes())
    for base, plain in _BASES:
        if isinstance(value, base):  # such as an IntEnum
            return _flatten(plain(value), depth, visits)
    if depth >= MAX_NESTING:
        raise _Refusal(f"nested more than {MAX_NESTING} deep")
    if isinstance(value, Mapping | list | tuple):
        visits.enter(value)
    if isinstance(value, Mapping):
        try:
            return _flatten(dict(value), depth, visits)
        except _Refusal:
            raise
        except Exception:  # a user's type can raise anything when it is read
            raise _Refusal(f"a {type_name(value)} that cannot be read") from None
    if kind is list:
        return [_item(index, item, depth, visits) for index, item in enumerate(value)]
    if isinstance(value, tuple):
        items = _pack([_item(index, item, depth, visits) for index, item in enumerate(value)])
        return msgspec.msgpack.Ext(_GRAPH if _is_graph(value) else TUPLE_CODE, items)
    raise _Refusal(f"a {type_name(value)}")


def _item(key: object, value: object, depth: int, visits: _Visits) -> Any:
    try:
        return _flatten(value, depth + 1, visits)
    except _Refusal as refusal:
        refusal.path.insert(0, key)
        raise


def _key(key: object) -> object:
    if type(key) not in _PLAIN and isinstance(key, np.generic | int | str):
        key = key.item() if isinstance(key, np.generic) else _flatten(key, 0, _Visits())
    if type(key) in _PLAIN or (type(key) is int and -(2**63) <= key < 2**64):
        return key
    shown = "a long integer" if type(key) is int else reprlib.repr(key)
    raise _Refusal(f"a dictionary with the key {shown}, and keys must be text or plain numbers")


@lru_cache(maxsize=256)
def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    if dtype.kind not in _DTYPE_KINDS:
        raise _Refusal(f"an array of dtype {dtype}")
    name = dtype.str.encode()
    return struct.pack(f"<BB{len(name)}s{len(shape)}I", len(name), len(shape), name, *shape)


@lru_cache(maxsize=256)
def _array_start(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Return the bytes that come before the items of any such array."""
    array = np.zeros(shape, dtype)
    return _pack(_flatten(array, 0, _Visits()))[: -array.nbytes]


def _array(data: bytes) -> np.ndarray[Any, Any]:
    length, rank = struct.unpack_from("BB", data)
    name, *shape = struct.unpack_from(f"<{length}s{rank}I", data, 2)
    dtype = np.dtype(name.decode())
    if dtype.kind not in _DTYPE_KINDS:
        raise ValueError(f"dtype {dtype} is not allowed")
    if dtype.itemsize == 0:
        return np.zeros((), dtype)
    return np.frombuffer(data, dtype, offset=2 + length + 4 * rank).reshape(shape).copy()


def _unpack(data: bytes, depth: int) -> Any:
    def extension(code: int, body: bytes) -> object:
        if code in (_ARRAY, _SCALAR):
            return _array(body) if code == _ARRAY else _array(body)[()]
        if code == BIG_INT_CODE:
            return int(body, 16)
        if code not in (TUPLE_CODE, _GRAPH) or depth >= MAX_NESTING:
            raise ValueError(f"extension {code} is unknown, or nested more than {MAX_NESTING} deep")
        items = _unpack(body, depth + 1)
        if code == TUPLE_CODE:
            return tuple(items)
        from gymnasium.spaces import GraphInstance

        return GraphInstance(*items)

    return msgpack.unpackb(data, ext_hook=extension, strict_map_key=False)


def _jsonable(value: Any) -> object:
    if type(value) is np.float64:
        return float(value)
    if isinstance(value, np.ndarray | np.generic):
        plain = value.size <= MAX_JSON_ITEMS and value.dtype.kind != "c" and value.dtype != np.longdouble
        return value.tolist() if plain else None
    return dict(value)


_DOUBLE_HEADER, _pack_double = _header(np.dtype(np.float64), ()), struct.Struct("d").pack
_pack = msgspec.msgpack.Encoder().encode
_to_json = msgspec.json.Encoder(enc_hook=_jsonable).encode
