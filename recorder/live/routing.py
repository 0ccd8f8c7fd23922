"""Deciding which environment some logged values are for, when the call does not say.

Values with an item for each copy of a vector are for a vector of that size, and others for a single environment. Of
several, they are for the next that the logging thread steps.

`run.wrap` may also be around each copy inside a vector environment that was not wrapped itself, and then each copy has
one item of each value. Nothing announces such a vector. It is known by what it does: it resets all of its copies before
any steps, and then calls each in turn.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from threading import get_ident
from typing import Any, Protocol

from observerbench.recorder.live.shared import SharedRunState
from observerbench.recorder.runs.extras import Extras, extra_column, extra_items, extra_or_marker, length_of
from observerbench.schemas.errors import InputError


class Recipient(Protocol):
    """A wrapped environment of this process. `extras` are for its next step, and a single one has no `batch_size`."""

    batch_size: int | None
    extras: Extras

    def log_last(self, extras: Extras) -> None:
        """Attach values to the step that it has just taken."""


@dataclass
class _Logged:
    """Values as one environment would take them and, with a `size`, as that many copies of a vector would.

    Once the first copy of `vector` has had its turn, `called` counts those that have. `first_stepped` says that the
    first took a step in its.
    """

    whole: Extras
    split: Extras
    size: int | None = None
    vector: list[Recipient] | None = None
    called: int = 0
    first_stepped: bool = False


class ExtrasRouter:
    """Holds logged values until an environment takes them. `waiting` has them by their thread and a vector's size."""

    def __init__(self, shared: SharedRunState, say: Callable[[str], None]) -> None:
        self.waiting: dict[tuple[int, int | None], _Logged] = {}
        self.last_stepped: Recipient | None = None
        self._shared, self._say = shared, say
        self._by_size: dict[int | None, tuple[Recipient, ...]] = {}
        self._vectors: list[list[Recipient]] = []
        self._latest_began_at: int | None = None

    def add(self, env: Recipient, global_step: int) -> None:
        """Note an environment. Single ones are added at their first reset, and with no step between may be a vector."""
        with self._shared.threads:
            self._by_size[env.batch_size] = (*self._by_size.get(env.batch_size, ()), env)
            if env.batch_size is None:
                if global_step != self._latest_began_at or not self._vectors:
                    self._vectors.append([])
                self._vectors[-1].append(env)
                self._latest_began_at = global_step

    def remove(self, env: Recipient) -> None:
        for key, logged in list(self.waiting.items()):
            if logged.vector is not None and env in logged.vector:
                self._stop_waiting(key)
        with self._shared.threads:
            self._vectors = [vector for vector in self._vectors if env not in vector]
            if others := tuple(other for other in self._by_size.get(env.batch_size, ()) if other is not env):
                self._by_size[env.batch_size] = others
            else:
                self._by_size.pop(env.batch_size, None)

    def log(self, extras: Mapping[str, Any]) -> None:
        """Keep values for the next step: of a vector that has a copy for each of their items, or else of a single."""
        size, in_workers = _common_length(extras), self._shared.worker_sizes()
        vectors, singles = self._vectors_of(size), self._by_size.get(None, ())
        fitting = len(vectors) + len(singles) + sum(in_workers[each] for each in {size or 1, 1})
        if vectors and fitting == 1:
            vectors[0].extras = vectors[0].extras | for_copies(extras, self._say)
        elif vectors:
            self._wait(size, _Logged(for_copies(extras, self._say), {}), is_sole=False)
        elif size is not None and size in in_workers:
            self._post(size, for_copies(extras, self._say), is_sole=fitting == 1)
        elif singles or not (self._by_size or in_workers):
            logged = _Logged(for_one(extras, self._say), {})
            if any(len(vector) == size != 1 for vector in self._vectors):
                logged.split, logged.size = for_copies(extras, self._say), size
            self._wait(None, logged, is_sole=fitting <= 1)
        elif 1 in in_workers:
            self._post(1, for_one(extras, self._say), is_sole=fitting == 1)
        elif extras:
            raise wrong_length(extras, {size for size in (*self._by_size, *in_workers) if size is not None})

    def log_last(self, extras: Mapping[str, Any]) -> None:
        """Attach values to the last step of the one environment that they can be for."""
        size, singles = _common_length(extras), self._by_size.get(None, ())
        vectors, in_workers = self._vectors_of(size), self._shared.worker_sizes()
        if not extras:
            return
        if self.last_stepped is None and not in_workers:
            raise no_step_yet()
        if len(vectors) == 1 and self.last_stepped not in singles and size not in in_workers:
            vectors[0].log_last(for_copies(extras, self._say))
        elif len(singles) == 1 and not (vectors or in_workers):
            singles[0].log_last(for_one(extras, self._say))
        elif vectors or singles or in_workers:
            raise _unclear("log_last", next(iter(extras)), "this run has several, or has them in workers")
        elif self._by_size:
            raise wrong_length(extras, {size for size in self._by_size if size is not None})
        else:
            self._say("Every environment of the run is closed, so the values of log_last are not kept.")

    def take(self, env: Recipient, *, is_step: bool) -> Extras:
        """Return an environment's values as it steps. A reset gets none, but is a copy's turn in its vector."""
        key = get_ident(), env.batch_size
        if key not in self.waiting and len(self._by_size.get(env.batch_size, ())) == 1:  # any thread may log for it
            key = next((other for other in list(self.waiting) if other[1] == env.batch_size), key)
        if (logged := self.waiting.get(key)) is None:
            return {}
        if logged.size is not None:
            begun = (vector for vector in self._vectors if len(vector) == logged.size and vector[0] is env)
            if (vector := logged.vector or next(begun, None)) is not None and vector[logged.called] is env:
                logged.vector = vector
                return self._take_turn(key, vector, is_step)
            if is_step:
                self._stop_waiting(key)
        if not is_step or self.waiting.pop(key, None) is None:
            return {}
        return logged.whole

    def _vectors_of(self, size: int | None) -> tuple[Recipient, ...]:
        return () if size is None else self._by_size.get(size, ())

    def _wait(self, size: int | None, logged: _Logged, *, is_sole: bool) -> None:
        """Keep values for this thread's next step. They join any that no environment has taken yet."""
        self._stop_waiting(key := (get_ident(), size))
        if (earlier := self.waiting.get(key)) is not None:
            if not is_sole:
                _check_distinct(earlier.whole, logged.whole)
            same_size = logged.size if logged.size == earlier.size else None
            logged = _Logged(earlier.whole | logged.whole, earlier.split | logged.split, same_size)
        self.waiting[key] = logged

    def _post(self, size: int, extras: Extras, *, is_sole: bool) -> None:
        with self._shared.locked():
            if not is_sole:
                _check_distinct(self._shared.untaken_extras(size), extras)
            self._shared.post_extras(size, {name: extra_items(column) for name, column in extras.items()})

    def _stop_waiting(self, key: tuple[int, int | None]) -> None:
        """Give up waiting for the next copy's turn. If only the first has had one, they are no vector."""
        if (logged := self.waiting.get(key)) is None or (vector := logged.vector) is None:
            return
        logged.vector = logged.size = None
        if logged.called > 1 or logged.first_stepped:
            del self.waiting[key]
        if logged.called == 1:
            self._vectors = [other for other in self._vectors if other is not vector]
            if logged.first_stepped:
                vector[0].log_last(logged.whole)

    def _take_turn(self, key: tuple[int, int | None], vector: list[Recipient], is_step: bool) -> Extras:
        """Return this copy's share of the values. The first copy's wait for the second's turn, which shows a vector."""
        logged = self.waiting[key]
        turn, logged.called = logged.called, logged.called + 1
        if turn == 0:
            logged.first_stepped = is_step
            return {}
        if logged.called == logged.size:
            del self.waiting[key]
        if turn == 1 and logged.first_stepped:
            vector[0].log_last(row_of(logged.split, 0))
        return row_of(logged.split, turn)


def for_copies(extras: Mapping[str, Any], say: Callable[[str], None]) -> Extras:
    """Return values that have an item for each copy as the extras of those."""
    return {name: extra_column(name, value, say) for name, value in extras.items()}


def for_one(extras: Mapping[str, Any], say: Callable[[str], None]) -> Extras:
    """Return values as the extras of a single environment."""
    return {name: [extra_or_marker(name, value, say)] for name, value in extras.items()}


def row_of(extras: Extras, row: int) -> Extras:
    """Return one copy's share of some extras."""
    return {name: column[row : row + 1] for name, column in extras.items()}


def check_length(extras: Mapping[str, Any], size: int) -> None:
    """Refuse values that lack an item for each of so many copies."""
    if extras and _common_length(extras) != size:
        raise wrong_length(extras, {size})


def wrong_length(extras: Mapping[str, Any], sizes: set[int]) -> InputError:
    """Return the error for values that do not have an item for each copy of a vector of one of these sizes."""
    lengths = {name: length_of(value) for name, value in extras.items()}
    name = next((name for name in extras if lengths[name] not in sizes), next(iter(extras)))
    found = "is one value" if lengths[name] is None else f"has {lengths[name]} items"
    copies = " or ".join(map(str, sorted(sizes)))
    return InputError(f"The extra {name} {found}, and needs one for each of the {copies} copies.")


def no_step_yet() -> InputError:
    return InputError("There is no step to log for yet. log_last comes after a step, and log before one.")


def _common_length(extras: Mapping[str, Any]) -> int | None:
    lengths = set(map(length_of, extras.values()))
    return lengths.pop() if len(lengths) == 1 else None


def _check_distinct(untaken: Mapping[str, Any], extras: Extras) -> None:
    """Refuse a second value of one name before a step, as it may be meant for another environment than the first."""
    for name in extras:
        if name in untaken:
            raise _unclear("log", name, "no environment has stepped with its last value")


def _unclear(method: str, name: str, reason: str) -> InputError:
    return InputError(
        f"It is not clear which environment the extra {name} is for, as {reason}. "
        f"Give the environment as the first argument: run.{method}(envs, {name}=...)"
    )
