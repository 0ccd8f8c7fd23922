"""Deciding which of a process's single environments some logged values are for.

Usually they are for the next one to step. But `run.wrap` may also be around each copy inside a vector environment that
was not wrapped itself, and then each copy has one item of each value. Nothing announces such a vector. It is known by
what it does: it resets all of its copies before any steps, and then calls each in turn.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.steps import ExtraColumn

LogLast = Callable[[Mapping[str, ExtraColumn]], None]
"""Attaches values to the step that an environment has just taken. It also stands for that environment here."""


@dataclass
class _Logged:
    """Values as one environment would take them and, if they could be for the copies in `vector`, as those would.

    `called` counts the copies that have had their turn, and `first_stepped` says that the first took a step in its.
    """

    whole: Extras
    split: Extras
    vector: list[LogLast] | None
    called: int = 0
    first_stepped: bool = False


class SingleEnvExtras:
    """Holds logged values until an environment takes them. `logged` is None while there are none."""

    def __init__(self) -> None:
        self.logged: _Logged | None = None
        self._vectors: list[list[LogLast]] = []
        self._latest_began_at: int | None = None

    def add(self, env: LogLast, global_step: int) -> None:
        """Note an environment's first reset. Those with no step between their first resets may be one vector."""
        if global_step != self._latest_began_at or not self._vectors:
            self._vectors.append([])
        self._vectors[-1].append(env)
        self._latest_began_at = global_step

    def remove(self, env: LogLast) -> None:
        self.settle()
        self._vectors = [vector for vector in self._vectors if env not in vector]

    def has_vector(self, size: int | None) -> bool:
        return self._vector_of(size) is not None

    def post(self, whole: Extras, split: Extras, size: int | None) -> None:
        """Keep values for the next step. `split` has them with `size` rows, if they could be for a vector."""
        self.settle()
        vector = self._vector_of(size)
        if (earlier := self.logged) is not None:
            whole, split = earlier.whole | whole, earlier.split | split
            vector = vector if vector is earlier.vector else None
        self.logged = _Logged(whole, split, vector)

    def take(self, env: LogLast, *, is_step: bool) -> Extras:
        """Return an environment's values as it steps. A reset gets none, but is a copy's turn in its vector."""
        if (logged := self.logged) is not None and logged.vector is not None:
            if logged.vector[logged.called] == env:
                return self._take_turn(logged, logged.vector, is_step)
            if is_step:
                self.settle()
        if not is_step or self.logged is None:
            return {}
        whole, self.logged = self.logged.whole, None
        return whole

    def settle(self) -> None:
        """Give up waiting for the next copy's turn. If only the first has had one, they are no vector."""
        if (logged := self.logged) is None or logged.vector is None or not logged.called:
            return
        vector, logged.vector = logged.vector, None
        if logged.called > 1 or logged.first_stepped:
            self.logged = None
        if logged.called == 1:
            self._vectors = [other for other in self._vectors if other is not vector]
            if logged.first_stepped:
                vector[0](logged.whole)

    def _take_turn(self, logged: _Logged, vector: list[LogLast], is_step: bool) -> Extras:
        """Return this copy's share of the values. The first copy's wait for the second's turn, which shows a vector."""
        turn, logged.called = logged.called, logged.called + 1
        if turn == 0:
            logged.first_stepped = is_step
            return {}
        if logged.called == len(vector):
            self.logged = None
        if turn == 1 and logged.first_stepped:
            vector[0]({name: column[:1] for name, column in logged.split.items()})
        return {name: column[turn : turn + 1] for name, column in logged.split.items()}

    def _vector_of(self, size: int | None) -> list[LogLast] | None:
        return next((vector for vector in self._vectors if len(vector) == size != 1), None)
