"""Reading the values that were logged for steps, a name at a time."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.reader import StepJoin
from observerbench.storage.scan import Integers

COLUMNS = ("name", "number", "numbers", "text", "dtype", "shape")
NUMBER_TYPES = frozenset(np.dtype(code).name for code in "?bhilBHILefd")


class ExtraForm(NamedTuple):
    """The type of a logged value. `dtype` is NumPy's name, `json`, or None for text."""

    dtype: str | None
    shape: tuple[int, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return self.dtype not in (None, "json")


class LoggedValues(NamedTuple):
    """The values of one name that have one form, and for each its position among some steps.

    `array` has numbers in their own type and shape, and anything else as objects. `rows` are as stored.
    """

    form: ExtraForm
    positions: Integers
    array: NDArray[Any]
    rows: pa.Table


class ExtrasReader:
    """Gives the extras of some episodes' steps, which must be asked for in the order of the index."""

    def __init__(self, episodes: EpisodeIndex) -> None:
        self._episodes = episodes
        self._join = StepJoin(episodes, "extras", COLUMNS)

    def values(
        self, places: Integers, steps: Integers, opens_row: NDArray[np.bool_] | None = None
    ) -> dict[str, list[LoggedValues]]:
        """Return what these steps have of each name, by form. Of two values for one step, the later stands.

        With `opens_row`, only the steps that it marks get any, so that several of one row do not repeat its values.
        """
        found: dict[str, list[LoggedValues]] = {}
        if not len(asked := np.arange(len(steps)) if opens_row is None else np.flatnonzero(opens_row)):
            return found
        rows, among_asked = self._join.rows_of(places[asked], steps[asked])
        positions = asked[among_asked]
        for name, of_name in _groups(rows["name"]):
            own = positions[of_name]
            latest = of_name[np.append(own[1:] != own[:-1], True)]
            for form, of_form in _forms(named := rows.drop_columns(["step", "name"]).take(latest)):
                alike, at = named if len(of_form) == len(named) else named.take(of_form), positions[latest[of_form]]
                try:
                    found.setdefault(name, []).append(LoggedValues(form, at, _decoded(form, alike), alike))
                except (ValueError, TypeError):
                    self._name_invalid(name, form, alike, places[at], steps[at])
                    raise
        return found

    def arrays(
        self, places: Integers, steps: Integers, opens_row: NDArray[np.bool_] | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return an array for each name that any of these steps has, with an item for each step.

        Where a step has none, numbers of one shape have NaN, and anything else has None.
        """
        return {name: _column(forms, len(steps)) for name, forms in self.values(places, steps, opens_row).items()}

    def _name_invalid(self, name: str, form: ExtraForm, rows: pa.Table, places: Integers, steps: Integers) -> None:
        """Raise `DamagedError` for the first of some values that cannot be read."""
        for row, (place, step) in enumerate(zip(places, steps, strict=True)):
            try:
                _decoded(form, rows.slice(row, 1))
            except (ValueError, TypeError) as error:
                raise self._episodes[place].damage(f"its extra {name} at step {step} is not valid ({error})") from None


def stored_extras(episode: EpisodeLog) -> dict[str, NDArray[Any]]:
    """Return an array for each name that was logged in an episode, for `Episode.extras`."""
    if not episode.log.files("extras") or not len(episode):
        return {}
    steps = np.arange(len(episode))
    return ExtrasReader(EpisodeIndex.of([episode])).arrays(np.zeros_like(steps), steps)


def extras_by_step(episode: EpisodeLog) -> dict[str, dict[int, Any]]:
    """Return, for each name, the values that an episode has of it by their steps, each in the type that was logged."""
    if not episode.log.files("extras") or not len(episode):
        return {}
    steps = np.arange(len(episode))
    found = ExtrasReader(EpisodeIndex.of([episode])).values(np.zeros_like(steps), steps)
    return {
        name: {step: value for one in forms for step, value in zip(one.positions.tolist(), one.array, strict=True)}
        for name, forms in found.items()
    }


def extra_forms(indexes: Iterable[EpisodeIndex]) -> Iterator[tuple[str, ExtraForm]]:
    """Yield each name that the episodes' steps have with each of its forms, in the order written and with repeats."""
    for index in indexes:
        for rows, places in index.scan("extras", ["step", "name", "dtype", "shape"]):
            taken = rows.filter(rows["step"].to_numpy() < index.lengths[places])
            for name, of_name in _groups(taken["name"]):
                yield from ((name, form) for form, _ in _forms(taken.select(["dtype", "shape"]).take(of_name)))


def _groups(column: pa.ChunkedArray) -> Iterator[tuple[Any, Integers]]:
    """Yield each distinct value, in the order of its first appearance, with the rows that have it."""
    encoded = column.combine_chunks().dictionary_encode("encode")
    codes = encoded.indices.to_numpy()
    return ((value, np.flatnonzero(codes == code)) for code, value in enumerate(encoded.dictionary.to_pylist()))


def _forms(rows: pa.Table) -> Iterator[tuple[ExtraForm, Integers]]:
    forms = rows["dtype"]
    if rows["shape"].null_count < len(rows):
        shapes = pc.binary_join(rows["shape"].cast(pa.list_(pa.string())), ",")
        forms = pc.binary_join_element_wise(forms, shapes, " ", null_handling="replace")
    for _, alike in _groups(forms):
        yield ExtraForm(rows["dtype"][alike[0]].as_py(), tuple(rows["shape"][alike[0]].as_py() or ())), alike


def _decoded(form: ExtraForm, rows: pa.Table) -> NDArray[Any]:
    if not form.is_numeric:
        if rows["text"].null_count:
            raise ValueError("it has no value")
        texts = rows["text"].to_pylist()
        return np.fromiter(map(json.loads, texts) if form.dtype == "json" else texts, object, len(texts))
    if form.dtype not in NUMBER_TYPES:
        raise TypeError(f"its type is {form.dtype}")
    numbers = pc.list_flatten(rows["numbers"]) if form.shape else rows["number"]
    if numbers.null_count:
        raise ValueError("it has no value")
    return np.asarray(numbers.to_numpy()).astype(form.dtype).reshape(len(rows), *form.shape)


def _column(logged: list[LoggedValues], steps: int) -> NDArray[Any]:
    shapes = {values.form.shape if values.form.is_numeric else None for values in logged}
    if len(shapes) > 1 or None in shapes:
        column = np.full(steps, None)
        for values in logged:
            column[values.positions] = np.fromiter(values.array, object, len(values.array))
        return column
    dtype, shape = np.result_type(*(values.array for values in logged)), logged[0].form.shape
    if sum(len(values.array) for values in logged) == steps:
        column = np.empty((steps, *shape), dtype)
    else:
        column = np.full((steps, *shape), np.nan, dtype if dtype.kind == "f" else np.float64)
    for values in logged:
        column[values.positions] = values.array
    return column
