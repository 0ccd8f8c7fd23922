"""A table of text cells from a CSV file, as spreadsheets and people save one."""

import csv
import io
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from observerbench.config.text import read_text
from observerbench.config.yaml_file import normal_key
from observerbench.schemas.errors import InputError

MAX_SHEET_BYTES = 256 * 2**20
_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)

Line = tuple[int, list[str]]


@dataclass(frozen=True, slots=True)
class Row:
    """`number` counts from 1 at the top of the file, as a spreadsheet does."""

    number: int
    cells: dict[str, str]


class Sheet:
    """The rows under the first line that names the `required` columns. Other columns are ignored."""

    def __init__(self, path: str | os.PathLike[str], required: Sequence[str], optional: Sequence[str] = ()) -> None:
        self.path = path
        text = read_text(path, MAX_SHEET_BYTES).translate({0xFEFF: None, 0x200B: None})
        self._delimiter, (number, header), lines = self._find_header(text, required)
        names = list(map(normal_key, header))
        self.columns = {name: names.index(name) for name in (*required, *optional) if name in names}
        if repeated := [name for name in self.columns if names.count(name) > 1]:
            raise self.error(number, f"the column {repeated[0]} is repeated. Keep one of them")
        width = max(index for index, name in enumerate(names) if name) + 1
        self.rows = [self._row(line, width) for line in lines if line[1] != header]
        plain = (cell for row in self.rows for cell in row.cells.values() if not _MAYBE_THOUSANDS.fullmatch(cell))
        marks = {mark for cell in plain if _NUMBER.fullmatch(cell) for mark in ".," if mark in cell}
        self._decimal_marks = marks or {".", *"," * (self._delimiter == ";")}

    def error(self, number: int, fault: str) -> InputError:
        return InputError(f"{self.path}, row {number}: {fault}.")

    def number(self, row: Row, column: str) -> float:
        """A decimal point or comma. `1,234` is taken only where the rest of the file shows what its mark is."""
        cell = row.cells[column]
        text = cell.replace("−", "-")
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            raise self.error(row.number, f"{column} must be a finite number, found {cell[:80]!r}")
        if _MAYBE_THOUSANDS.fullmatch(text) and text[-4] not in self._decimal_marks:
            fix = f"Write {text[:-4]}{text[-3:]} or {text}0"
            raise self.error(row.number, f"{column} is {cell!r}, which could be thousands or a decimal. {fix}")
        return value

    def _row(self, line: Line, width: int) -> Row:
        number, cells = line
        if any(cells[width:]):
            hint = " Write decimals with a point, or save the file with semicolons" * (self._delimiter == ",")
            raise self.error(number, f"it has more cells than the header's {width}.{hint}".rstrip("."))
        return Row(number, {name: cells[at] if at < len(cells) else "" for name, at in self.columns.items()})

    def _find_header(self, text: str, required: Sequence[str]) -> tuple[str, Line, Iterator[Line]]:
        nearest: tuple[int, list[str]] = 0, list(required)
        for delimiter in _DELIMITERS:
            lines = self._lines(text, delimiter)
            for line in lines:
                names = set(map(normal_key, line[1]))
                if not (lacking := [name for name in required if name not in names]):
                    return delimiter, line, lines
                if len(lacking) < len(nearest[1]):
                    nearest = line[0], lacking
        if nearest[0]:
            raise self.error(nearest[0], f"the header is missing the column {' and '.join(nearest[1])}")
        raise InputError(f"{self.path} has no header row with the columns {', '.join(required)}. Save it as CSV.")

    def _lines(self, text: str, delimiter: str) -> Iterator[Line]:
        number = 0
        try:
            for number, cells in enumerate(
                csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
            ):
                if any(stripped := [cell.strip() for cell in cells]):
                    yield number, stripped
        except csv.Error as error:
            raise self.error(number + 1, f"this is not CSV ({error}). Look for a quote that is not closed") from None
