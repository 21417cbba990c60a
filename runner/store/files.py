"""Writing files so that a crash leaves the old ones whole, and naming them safely."""

from __future__ import annotations

import csv
import io
import itertools
import json
import math
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from runner.core.findings import fault, printable
from runner.store.format import FIRST_FORMAT, require_format
from runner.usercode.frames import short

Row = Sequence[object]  # of a CSV file


@contextmanager
def writing(file: Path) -> Iterator[None]:
    """Inside, an error of the system becomes a fault that names the file."""
    try:
        yield
    except OSError as error:
        raise fault(
            "cannot-write",
            f"{short(str(file))} cannot be written: {error.strerror or error}",
            note="the files that were written before it are whole",
            help="free some disk space, fix the permissions, or close the program that has it open;"
            " `resume` continues a run that this has ended",
        ) from error


def require_writable(folder: Path, *files: Path) -> None:
    """Before the work that makes a result. Nothing need exist yet, and nothing is changed."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    with writing(folder), tempfile.TemporaryFile(dir=nearest) as trial:
        trial.write(b"0")  # which a full disk refuses
    for file in files:
        with writing(file), suppress(FileNotFoundError):
            file.open("r+b").close()


def write_atomically(file: Path, write: Callable[[IO[bytes]], Any]) -> None:
    temporary = file.with_name(f"{file.name}.partial")
    try:
        with writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as stream:
                write(stream)
                stream.flush()
                os.fsync(stream.fileno())
            _replace(temporary, file)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _replace(new: Path, old: Path) -> None:
    for _ in range(20):  # Windows refuses while a reader, such as a virus scanner, has it open
        with suppress(PermissionError):
            return os.replace(new, old)
        time.sleep(0.1)
    return os.replace(new, old)


def write_bytes(file: Path, data: bytes | memoryview) -> None:
    write_atomically(file, lambda stream: stream.write(data))


def write_text(file: Path, text: str) -> None:
    write_bytes(file, text.encode("utf-8", "backslashreplace"))


def write_json(file: Path, data: dict[str, Any], format: int = FIRST_FORMAT) -> None:
    write_text(file, json.dumps({"format": format, **data}, indent=1) + "\n")


def write_csv(file: Path, rows: Iterable[Row]) -> None:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    # Without a byte order mark, Excel reads UTF-8 as the local code page.
    write_bytes(file, text.getvalue().encode("utf-8-sig"))


def _cell(value: object) -> object:
    """A value for a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return "" if isinstance(value, float) and math.isnan(value) else value


def read_json(file: Path) -> dict[str, Any]:
    try:
        data = json.loads(file.read_text(encoding="utf-8-sig"))
        version = data.pop("format")
    except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
        raise fault("bad-run", f"{short(str(file))} is missing or damaged: {error}") from error
    require_format(version, file)
    return dict(data)


def new_folder(wanted: Path) -> Path:
    """Creates it, with a number after its name if another process was first."""
    with writing(wanted):
        wanted.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = wanted if number == 1 else wanted.with_name(f"{wanted.name}_{number}")
            with suppress(FileExistsError):
                path.mkdir()
                break
    return path


def file_name(text: str) -> str:
    """Users' text as one safe part of a path, on any system and in any shell."""
    name = re.sub(r"[^\w.+-]+", "_", text).strip("._-")[:80] or "_"
    return f"_{name}" if re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name) else name


def distinct(names: Iterable[str], separator: str = "_") -> list[str]:
    """With a number after those that an earlier one took, whatever the case."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in taken:
            candidate = f"{name}{separator}{(number := number + 1)}"
        taken[candidate.casefold()] = candidate
    return list(taken.values())
