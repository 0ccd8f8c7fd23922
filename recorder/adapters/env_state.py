"""Reading and restoring the plain state of an unwrapped environment: its attributes, and MuJoCo's arrays.

A value is *plain* if it is a number, text, a small array, or a small list, tuple or dictionary of those.
"""

from contextlib import suppress
from operator import is_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.adapters.hooks import original_type
from observerbench.recorder.adapters.mujoco_state import (
    DATA,
    NAMES,
    PARAMETERS,
    MujocoArrays,
    mujoco_options,
    restore_mujoco,
)
from observerbench.recorder.adapters.reset_state import restore_generator
from observerbench.schemas.credentials import SECRET, Redaction, with_own_home
from observerbench.schemas.errors import InputError
from observerbench.schemas.unwrapped import EnvState
from observerbench.schemas.values import decode, encode

PlainState = dict[str, bytes]
"""Stored values by name. MuJoCo's arrays have names such as `model.body_mass`."""

MAX_ARRAY_BYTES = 2**14
_MAX_ITEMS = 256  # more than this are a table, such as Taxi's transitions, and reading it would cost many steps
_NUMBERS = frozenset({type(None), bool, int, float})
_TEXTS = frozenset({str, bytes})
_ABSENT = object()

# These are no part of the dynamics, or are kept in another way.
_IGNORED = frozenset(
    {
        *("metadata", "spec", "_np_random", "_np_random_seed", "_ezpickle_args", "_ezpickle_kwargs"),
        *("render_mode", "screen", "surf", "clock", "window", "window_surface", "viewer", "isopen"),
    }
)
# Gymnasium's own environments write these in every reset before they read them.
_OVERWRITTEN = frozenset(
    {
        *("state", "steps_beyond_terminated", "last_u", "s", "lastaction", "dealer", "player", "prev_shaping"),
        *("dealer_top_card_suit", "dealer_top_card_value_str", "sky_polys", "terrain_x", "terrain_y"),
    }
)


class _Read(NamedTuple):
    """An attribute as it was last read. `stored` is None if it is not plain."""

    value: Any
    stored: bytes | None
    is_mutable: bool


class StateReader:
    """Reads one environment's plain state, and knows which of it has changed since the reader was made."""

    def __init__(self, core: Any, most_array_bytes: int = MAX_ARRAY_BYTES) -> None:
        self.attributes: dict[str, Any] = vars(core)
        self._most_array_bytes = most_array_bytes
        self._reads: dict[str, _Read] = {}
        is_gymnasiums = original_type(core).__module__.startswith("gymnasium.envs.")
        self._not_for_reset = _IGNORED | _OVERWRITTEN if is_gymnasiums else _IGNORED
        self._parameters, self._data = MujocoArrays(core, PARAMETERS), MujocoArrays(core, DATA)
        self.in_place = MujocoArrays(core, PARAMETERS + DATA)
        """The arrays that users write to between two steps, as when they push a body."""
        self._core = core
        self._first = self._snapshot(self._not_for_reset) | self._model()
        self._changed: set[str] = set()
        self._unkept: tuple[str, ...] = ()
        self._unkept_told = 0
        self._for_reset: tuple[PlainState, tuple[str, ...], bytes | None] = {}, (), None

    def numbers(self) -> bytes | None:
        """Return what it first read, as an `EnvState`. Text is left out, as it may be a credential under any name."""
        found = {name: stored for name, stored in self._first.items() if not _has_text(decode(stored))}
        return EnvState(_public(found)).encode() if found else None

    def for_reset(self) -> bytes | None:
        """Return an `EnvState` with all that a reset may read and that has ever changed, or None if nothing has."""
        now, first = self._snapshot(self._not_for_reset) | self._model(), self._first
        changed = {name: stored for name, stored in now.items() if name in self._changed or stored != first.get(name)}
        if (changed, self._unkept) != self._for_reset[:2]:
            self._changed.update(changed)
            self._for_reset = changed, self._unkept, EnvState(_public(changed), unkept=self._unkept).encode()
        return self._for_reset[2]

    def snapshot(self) -> PlainState:
        """Return all of the plain state, which is what a step may read."""
        return self._snapshot(_IGNORED) | self._model() | self._data.snapshot()

    def mark(self) -> dict[str, Any]:
        """Return what `rebound` needs to find the attributes that are assigned to from now on."""
        return self.attributes.copy()

    def rebound(self, mark: dict[str, Any]) -> PlainState:
        """Return the plain attributes that have been assigned to since the mark, and note the others as unkept."""
        attributes = self.attributes
        if len(attributes) == len(mark) and all(map(is_, attributes.values(), mark.values())):
            return {}
        now, found = self._snapshot(_IGNORED), {}
        for name, value in attributes.items():
            if value is not mark.get(name, _ABSENT) and name not in _IGNORED:
                if name in now:
                    found[name] = now[name]
                else:
                    self.note_unkept(name)
        return found

    def differing(self, before: PlainState) -> PlainState:
        """Return what is not as in an earlier `snapshot`."""
        return {name: stored for name, stored in self.snapshot().items() if stored != before.get(name)}

    def note_unkept(self, name: str) -> None:
        """Note a call or an assignment whose effect may not be plain. The next change and all later resets name it."""
        if name not in self._unkept:
            self._unkept += (name,)

    def change(self, changed: PlainState, generator: bytes | None) -> bytes | None:
        """Return an `EnvState` of what was changed between two calls, or None if nothing was."""
        unkept, self._unkept_told = self._unkept[self._unkept_told :], len(self._unkept)
        if not (changed or generator or unkept):
            return None
        # A replay that goes on to a later episode must be told again what these are by then.
        self._changed.update(changed)
        return EnvState(_public(changed), generator, unkept).encode()

    def _model(self) -> PlainState:
        return self._parameters.snapshot() | mujoco_options(self._core) if self._parameters.names else {}

    def _snapshot(self, ignored: frozenset[str]) -> PlainState:
        found, reads = {}, self._reads
        for name, value in self.attributes.items():
            if name not in ignored:
                if (read := reads.get(name)) is None or read.value is not value or read.is_mutable:
                    read = reads[name] = self._read(value)
                if read.stored is not None:
                    found[name] = read.stored
        return found

    def _read(self, value: Any) -> _Read:
        parts, is_mutable = [value], False
        for part in parts:
            kind = type(part)
            if kind is list or kind is tuple or kind is dict:
                if len(parts) + len(part) > _MAX_ITEMS:
                    return _Read(value, None, False)
                parts += part.values() if kind is dict else part
                is_mutable |= kind is not tuple
            elif kind is np.ndarray and part.nbytes <= self._most_array_bytes:
                is_mutable = True
            elif not (kind in _NUMBERS or isinstance(part, np.generic) or (kind in _TEXTS and len(part) <= _MAX_ITEMS)):
                return _Read(value, None, False)
        try:
            return _Read(value, encode(value), is_mutable)
        except InputError:
            return _Read(value, None, False)


def restore_state(env: Any, stored: bytes) -> list[str]:
    """Put an `EnvState` into the environment beneath `env`, and return the names of the attributes that this changed.

    An attribute that holds anything but a plain value is left alone, so a recording never replaces a live object.
    """
    state, core = EnvState.decode(stored), env.unwrapped
    if state.generator is not None:
        restore_generator(core, state.generator)
    return [name for name, value in state.attributes.items() if _restore(core, name, value)]


def _restore(core: Any, name: str, stored: bytes) -> bool:
    if name in NAMES:
        return restore_mujoco(core, name, stored)
    attributes = vars(core)
    if name not in attributes and (not name.isidentifier() or _is_code(core, name)):
        return False
    current = attributes.get(name, _ABSENT)
    if name in _IGNORED or SECRET.encode() in stored:
        return False
    try:
        if current is not _ABSENT and encode(current) == stored:
            return False
    except InputError:
        return False
    value = with_own_home(decode(stored))
    if type(current) is type(value) is np.ndarray and _is_shared(current, attributes):
        with suppress(ValueError):  # it has another shape now, or cannot be written
            current[...] = value
            return True
    attributes[name] = value
    return True


def _is_code(core: Any, name: str) -> bool:
    """Return whether the name is that of a method or a property, which an attribute must not hide."""
    found = getattr(type(core), name, None)
    return name.startswith("__") or callable(found) or hasattr(found, "__get__")


def _is_shared(array: NDArray[Any], attributes: dict[str, Any]) -> bool:
    """Return whether the array is a view, or has one. It must then be written in place."""
    return array.base is not None or any(
        type(other) is np.ndarray and other.base is array for other in attributes.values()
    )


def _has_text(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_has_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | bytes) or (isinstance(value, np.ndarray) and value.dtype.kind in "SU")


def _public(values: PlainState) -> PlainState:
    """Return the values with markers for credentials and home folders. MuJoCo's arrays hold neither."""
    return {name: stored if "." in name else _public_value(name, stored) for name, stored in values.items()}


def _public_value(name: str, stored: bytes) -> bytes:
    value, redaction = decode(stored), Redaction(homes=True)
    kept = redaction.value(value, name, name)
    if type(kept) is str:
        kept = redaction.message(kept, name)
    return stored if kept is value else encode(kept)
