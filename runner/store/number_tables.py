"""Columns of numbers from a table, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runner.core.findings import Fault, brief, fault, nearest
from runner.store.text_files import read_text
from runner.usercode.frames import short

MOST_BYTES = 200_000_000
DELIMITERS = "\t;,|"
MOST_TITLE_ROWS = 100
TOTAL = re.compile(r"(grand )?(total|sum|mean|average):?", re.IGNORECASE)
FLAGS = {"true": "1", "false": "0"}


class Notation(NamedTuple):
    """A way to write numbers."""

    decimal: str
    thousands: str  # any of these

    def read(self, cells: list[str]) -> np.ndarray:
        """NaN for a cell that is no such number."""
        whole = rf"\d+|[1-9]\d{{0,2}}([{self.thousands}]\d{{3}})+" if self.thousands else r"\d+"
        form = re.compile(
            rf"[-+]?(?=[{self.decimal}]?\d)({whole})?([{self.decimal}]\d*)?(e[-+]?\d+)?"
        )
        plain = str.maketrans(self.decimal, ".", self.thousands)
        return np.array([float(c.translate(plain)) if form.fullmatch(c) else np.nan for c in cells])


# The first that fits every cell holds for the whole table.
NOTATIONS = Notation(".", ""), Notation(",", ""), Notation(".", ",'\u2019 "), Notation(",", ". ")


class NumberTable(NamedTuple):
    """Some named columns of a file."""

    file: Path
    names: Sequence[str]
    values: np.ndarray  # [rows, columns]
    numbers: list[int]  # of those rows, as a spreadsheet counts them

    def bad_cell(self, row: int, column: int, problem: str, help: str = "") -> Fault:
        place = f"row {self.numbers[row]}, column {self.names[column]}"
        return _bad(self.file, f"{place}: {problem}", help, self.numbers[row])


def read_numbers(file: Path, names: Sequence[str]) -> NumberTable:
    """The header is the first row that has all those names. Empty rows are passed over."""
    text = read_text(file, MOST_BYTES)
    try:
        delimiter, top, header = _header(text, file, names)
        places = [header.index(_heading(name)) for name in names]
        rows = {
            number: [_tidy(row[place]) if place < len(row) else "" for place in places]
            for number, row in enumerate(_reader(text, delimiter), 1)
            if number > top and _has_values(row, header, file, number)
        }
    except csv.Error as error:
        raise _bad(file, f"it is not CSV: {error}") from error
    if not rows:
        raise _bad(file, "it has no row below its header")
    written = [cell for row in rows.values() for cell in row]
    cells = [FLAGS.get(cell.lower(), cell.lower().replace("\u2212", "-")) for cell in written]
    readings = []
    for notation in NOTATIONS:
        readings.append(notation.read(cells))
        if np.isfinite(readings[-1]).all():
            break
    values = min(readings, key=lambda each: (~np.isfinite(each)).sum())
    table = NumberTable(file, names, values.reshape(len(rows), -1), list(rows))
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        cell = written[bad[0]]
        problem = f"{brief(repr(cell))} is no number like the others" if cell else "it is empty"
        raise table.bad_cell(
            *divmod(int(bad[0]), len(names)), problem, "mend it, or delete the row"
        )
    # The countries that write 1.234 for a thousand part their cells with semicolons, and so on.
    other = NOTATIONS[3] if values is readings[0] else NOTATIONS[2]
    is_doubtful = len(readings) <= 2 and (delimiter, len(readings)) not in ((",", 1), (";", 2))
    if is_doubtful and np.isfinite(x := other.read(cells)).all() and (x != values).any():
        first = int((x != values).argmax())
        problem = f"{written[first]} may mean {values[first]:g} or {x[first]:g}"
        help = "save it with no separator of thousands, and with other than three decimals"
        raise table.bad_cell(*divmod(first, len(names)), problem, help)
    return table


def _header(text: str, file: Path, names: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the row's number, and its cells."""
    wanted = {_heading(name): name for name in names}
    candidates = [
        (delimiter, number, list(map(_tidy, row)))
        for delimiter in DELIMITERS
        for number, row in zip(range(1, MOST_TITLE_ROWS), _reader(text, delimiter), strict=False)
    ]
    if not candidates:
        raise _bad(file, "it is empty")

    def fit(header: list[str]) -> tuple[int, int]:
        return len(wanted.keys() & map(_heading, header)), sum(
            cell[:1].isalpha() for cell in header
        )

    delimiter, top, header = max(candidates, key=lambda each: fit(each[2]))
    headings = list(map(_heading, header))
    for heading, name in wanted.items():
        if heading not in headings:
            raise _bad(file, f"it has no column {name}", nearest(name, filter(None, header)))
        if headings.count(heading) > 1:
            raise _bad(file, f"it has two columns {name}", "rename one", top)
    return delimiter, top, headings


def _has_values(row: list[str], header: list[str], file: Path, number: int) -> bool:
    if any(map(str.strip, row[len(header) :])):  # so its cells may have slipped
        raise _bad(file, f"row {number} has more cells than the header", "", number)
    if row and TOTAL.fullmatch(row[0].strip()):
        raise _bad(file, f"row {number} is a total", "delete that row", number)
    return any(map(str.strip, row))


def _reader(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _heading(cell: str) -> str:
    return _tidy(cell).casefold()


def _tidy(cell: str) -> str:
    """With plain spaces and digits, though a raised digit stays one."""
    return re.sub(
        "[^ -~²³¹\u2070-\u209f]+", lambda x: unicodedata.normalize("NFKC", x[0]), cell
    ).strip()


def _bad(file: Path, problem: str, help: str = "", row: int | None = None) -> Fault:
    where = short(str(file)) + (f":{row}" if row else "")
    return fault("bad-log", f"{file.name} cannot be used: {problem}", where=where, help=help)
