"""Writing files so that a crash leaves the old ones whole, and naming them safely."""

from __future__ import annotations

import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from runner.core.findings import fault
from runner.store.format import FIRST_FORMAT, require_format
from runner.usercode.frames import short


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
            help="free some disk space or fix the permissions; `resume` then continues a run",
        ) from error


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
