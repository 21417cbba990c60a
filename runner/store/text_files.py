"""Reading a user's text file in the encoding in which it was saved."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from runner.core.findings import Finding, fault
from runner.process.console import Console
from runner.usercode.frames import short

MOST_BYTES = 1_000_000
# Unicode, and the code pages of Windows. Rarer ones would often be taken for these.
ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258"),
    *("cp874", "cp932", "cp949", "gb18030", "big5hkscs"),
]


def read_text(file: Path, most_bytes: int = MOST_BYTES) -> str:
    """With \\n at the end of each line, whatever it had."""

    def unusable(problem: str, help: str = "") -> Exception:
        message = f"{file.name} cannot be used: {problem}"
        return fault("bad-yaml", message, where=short(str(file)), help=help)

    try:
        with file.open("rb") as stream:
            raw = stream.read(most_bytes + 1)
    except OSError as error:
        raise unusable(f"it cannot be read: {error.strerror}") from error
    if len(raw) > most_bytes:
        raise unusable(f"it is larger than the limit of {most_bytes:,} bytes")
    import chardet  # only now, since `list` reads none but our own files

    found = chardet.detect(
        raw, max_bytes=most_bytes, include_encodings=ENCODINGS, no_match_encoding=None
    )
    if not (encoding := found["encoding"]):
        raise unusable("its encoding is unknown", "save it as UTF-8")
    text = re.sub(r"\r\n?", "\n", raw.decode(encoding).lstrip("\ufeff"))
    if not encoding.lower().startswith("utf") and not text.isascii():
        example = next(line.strip() for line in text.split("\n") if not line.isascii())
        _name_code_page(short(str(file)), encoding, example)
    return text


@functools.cache  # Hydra reads a file many times
def _name_code_page(file: str, encoding: str, example: str) -> None:
    message = f"{file} is not Unicode, and is read as {encoding}"
    help = "if that line is garbled, save the file as UTF-8"
    Console().report(Finding("code-page", message, "note", got=example, help=help))
