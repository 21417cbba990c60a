"""Files of scenarios: a list in YAML or JSON, JSON lines, or a table."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import Any

from runner.core.findings import fault, nearest
from runner.store import yaml_files
from runner.store.number_tables import DELIMITERS, TOTAL
from runner.store.text_files import read_text
from runner.store.yaml_files import bad

JSON_SUFFIXES, TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
WHOLE = r"[-+]?(0|[1-9]\d*)"  # 01234 is a code
NUMBER = re.compile(rf"({WHOLE}(\.\d*)?|[-+]?\.\d+)([eE][-+]?\d+)?|[-+]?(inf|Infinity)")
# What a spreadsheet shows for a number, and has no single reading: 1,5  1.234,5  12%  $3  (4)
FORMATTED = re.compile(r"[-+\u2212(]?[$€£]?\s?[-\u2212]?\d[\d.,'\u2019\s]*\s?[%$€£)-]?")
FULL_WIDTH = {ord(each) + 0xFEE0: each for each in "+-.0123456789"}  # as typed in East Asia
NO_VALUE = ("na", "n/a", "#n/a", "nan", "null", "none", "-")


def read_scenarios(file: Path) -> list[Any]:
    if not file.is_file():
        suffixes = (".yaml", ".yml", *JSON_SUFFIXES, *TABLE_SUFFIXES)
        beside = (str(p) for p in file.parent.glob("*") if p.suffix in suffixes)
        help = nearest(file, sorted(beside)) or 'give a list, as in "[{size:3},{size:5}]"'
        raise fault("bad-value", f"there is no file of scenarios {file}", help=help)
    text, suffix = read_text(file), file.suffix.lower()
    read = _table if suffix in TABLE_SUFFIXES else _json if suffix in JSON_SUFFIXES else None
    scenarios = (read or yaml_files.parse_value)(text, file)
    if not scenarios or not isinstance(scenarios, list):
        help = "write a row, or a line such as `- {size: 3}`, for each"
        raise fault("bad-value", f"{file} must hold a list of scenarios", help=help)
    return scenarios


def _json(text: str, file: Path) -> Any:
    """One value, or an object on each line."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _require_unique([key for key, _ in pairs], file, None)
        return dict(pairs)

    values, end, decoder = [], 0, json.JSONDecoder(object_pairs_hook=unique)
    try:
        while start := re.compile(r"\S").search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise bad(file, error.lineno - 1, f"it is not JSON: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise bad(file, None, "it is nested too deeply, or a number is too long") from error
    is_one_value = len(values) == 1 and (file.suffix.lower() == ".json" or type(values[0]) is list)
    return values[0] if is_one_value else values


def _table(text: str, file: Path) -> list[dict[str, Any]]:
    """A row for each scenario, below a header of keys. An empty cell leaves its key out."""
    text = re.sub(r"\Asep=.\n", "\n", text)  # which Excel reads
    first = re.sub(r'"[^"]*"', "", text.lstrip("\n")).partition("\n")[0]
    # The first that splits the header is taken.
    delimiter = next((each for each in DELIMITERS if each in first), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        numbered = [(reader.line_num - 1, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise bad(file, reader.line_num - 1, f"it is not CSV: {error}") from error
    rows = {line: row for line, row in numbered if any(row)}
    if not rows:
        return []
    header, help = rows.pop(top := min(rows)), "begin with one row that names every column"
    _require_unique([key for key in header if key], file, top)
    if any(NUMBER.fullmatch(key) for key in header):
        raise bad(file, top, "its first row holds a number, and no key", help)
    for line, row in rows.items():
        if row == header:
            raise bad(file, line, "the header is repeated", "keep the first")
        if any(cell and not key for key, cell in zip_longest(header, row)):
            raise bad(file, line, "a value has no key above it", help)
        if any(header[len(row) :]):
            raise bad(file, line, "the row has fewer cells than the header", help)
    if len(rows) > 2 and TOTAL.fullmatch(next(filter(None, rows[max(rows)]))):
        raise bad(file, max(rows), "its last row is a total, and no scenario", "delete that row")
    columns = {
        key: _column({line: row[index] for line, row in rows.items() if row[index]}, key, file)
        for index, key in enumerate(header)
        if key
    }
    return [{key: cells[line] for key, cells in columns.items() if line in cells} for line in rows]


def _column(cells: dict[int, str], key: str, file: Path) -> dict[int, Any]:
    """By line. A column holds numbers, truth values, or lists and dicts; or else it is text."""
    if all(cell.lower() in ("true", "false") for cell in cells.values()):
        return {line: cell.lower() == "true" for line, cell in cells.items()}
    if {"yes", "no"} >= {cell.lower() for cell in cells.values()} and set(cells.values()) != {"NO"}:
        help = "write true and false, since the text `no` counts as true; for text, use JSON"
        raise bad(file, min(cells), f"the column {key} holds yes and no", help)
    if all(cell[0] + cell[-1] in ("[]", "{}") for cell in cells.values()):
        return {line: yaml_files.parse_value("\n" * line + c, file) for line, c in cells.items()}
    plain = {line: cell.translate(FULL_WIDTH) for line, cell in cells.items()}
    numbers = {line: cell for line, cell in plain.items() if NUMBER.fullmatch(cell)}
    others = {line: cell for line, cell in cells.items() if line not in numbers}
    if not others:
        return {n: int(c) if re.fullmatch(WHOLE, c) else float(c) for n, c in numbers.items()}
    has_fractions = len(numbers) > len(others) and any("." in cell for cell in numbers.values())
    if has_fractions or all(_is_unclear(cell, bool(numbers)) for cell in others.values()):
        line, cell = next(iter(others.items()))
        help = "write numbers as 1234.5, and leave a cell without a value empty; text that looks"
        help += " like this needs a YAML or JSON file, where it has quotes"
        raise bad(file, line, f"{cell} in the column {key} is no plain number", help)
    return cells


def _is_unclear(cell: str, beside_numbers: bool) -> bool:
    is_code_or_date = cell.isdecimal() or re.fullmatch(r"\d+\.\d\d?\.\d+", cell)
    is_gap = beside_numbers and (cell.lower() in NO_VALUE or cell.startswith("#"))
    return is_gap or bool(FORMATTED.fullmatch(cell) and not is_code_or_date)


def _require_unique(keys: list[str], file: Path, line: int | None) -> None:
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        raise bad(file, line, f"the key {twice[0]} is a duplicate", "keep one")
