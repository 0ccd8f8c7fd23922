"""A table of text cells from a CSV file, as spreadsheets and people save one."""

import csv
import io
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from observerbench.config.text import read_text
from observerbench.config.yaml_file import normal_key
from observerbench.schemas.errors import InputError

MAX_SHEET_BYTES = 256 * 2**20
_DELIMITERS = ",;\t|"
_CELL = r'(?<![^,;\t|])(?:[^\S\t]|")*({})[\s"]*([,;\t|]|$)'  # a whole cell, and the mark that ends it
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)

Line = tuple[int, list[str]]


class SheetRow(NamedTuple):
    """A row's cells by column. Its `number` counts from 1 at the top of the file, as a spreadsheet does."""

    number: int
    cells: dict[str, str]


class Sheet:
    """Reads the rows under the first line that names the `required` columns. Other columns are ignored.

    `aliases` maps other names that a required column may have to its own.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        required: Sequence[str],
        optional: Sequence[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.path, aliases = path, aliases or {}
        text = read_text(path, MAX_SHEET_BYTES).translate({0xFEFF: None, 0x200B: None})
        # The sniffer sees only the header's required cells: titles, notes and decimal commas would mislead it.
        cell = re.compile(_CELL.format("|".join([*required, *aliases]).replace("_", "[-_ ]")), re.IGNORECASE)
        if len(sample := max(map(cell.findall, text.split("\n")), key=len)) < 2:
            raise InputError(f"{path} has no header row with the columns {', '.join(required)}. Save it as CSV.")
        self._delimiter = csv.Sniffer().sniff("".join(map("".join, sample)), _DELIMITERS).delimiter
        lines = list(self._lines(text))
        number, header = max(lines, key=lambda line: len({*required, *aliases} & {*map(normal_key, line[1])}))
        given = list(map(normal_key, header))
        names = [name if aliases.get(name) in given else aliases.get(name, name) for name in given]
        if lacking := [name for name in required if name not in names]:
            raise self.error(number, f"the header is missing the column {' and '.join(lacking)}")
        self.columns = {name: names.index(name) for name in (*required, *optional) if name in names}
        if repeated := [name for name in self.columns if names.count(name) > 1]:
            raise self.error(number, f"the column {repeated[0]} is repeated. Keep one of them")
        width = max(index for index, name in enumerate(names) if name) + 1
        self.rows = [self._row(line, width) for line in lines if line[0] > number and line[1] != header]
        plain = (cell for row in self.rows for cell in row.cells.values() if not _MAYBE_THOUSANDS.fullmatch(cell))
        marks = {mark for cell in plain if _NUMBER.fullmatch(cell) for mark in ".," if mark in cell}
        self._decimal_marks = marks or ({".", ","} if self._delimiter == ";" else {"."})

    def error(self, number: int, fault: str) -> InputError:
        return InputError(f"{self.path}, row {number}: {fault}.")

    def number(self, row: SheetRow, column: str) -> float:
        """Return a cell's number, which may have a decimal point or comma.

        `1,234` is taken only where the rest of the file shows what its mark is.
        """
        cell = row.cells[column]
        text = cell.replace("−", "-")
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            raise self.error(row.number, f"{column} must be a finite number, found {cell[:80]!r}")
        if _MAYBE_THOUSANDS.fullmatch(text) and text[-4] not in self._decimal_marks:
            fix = f"Write {text[:-4]}{text[-3:]} or {text}0"
            raise self.error(row.number, f"{column} is {cell!r}, which could be thousands or a decimal. {fix}")
        return value

    def _row(self, line: Line, width: int) -> SheetRow:
        number, cells = line
        if any(cells[width:]):
            fault = f"it has more cells than the header's {width}"
            if self._delimiter == ",":
                fault += ". Write decimals with a point, or save the file with semicolons"
            raise self.error(number, fault)
        return SheetRow(number, {name: cells[at] if at < len(cells) else "" for name, at in self.columns.items()})

    def _lines(self, text: str) -> Iterator[Line]:
        reader, number = csv.reader(io.StringIO(text), delimiter=self._delimiter, skipinitialspace=True), 0
        try:
            for number, cells in enumerate(reader, 1):
                if any(stripped := [cell.strip() for cell in cells]):
                    yield number, stripped
        except csv.Error as error:
            raise self.error(number + 1, f"this is not CSV ({error}). Look for a quote that is not closed") from None
