"""Finding out that a result cannot be written, before the play that makes it."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from runner.core.findings import fault
from runner.usercode.frames import short


def require_writable(folder: Path, *files: Path) -> None:
    """The folder need not exist yet, nor the files that will be replaced. Nothing is changed."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    place = folder
    try:
        with tempfile.TemporaryFile(dir=nearest) as trial:
            trial.write(b"0")  # which a full disk refuses
        for place in filter(Path.exists, files):
            place.open("r+b").close()
    except OSError as error:
        raise fault(
            "cannot-write",
            f"{short(str(place))} cannot be written: {error.strerror or error}",
            help="free some disk space, fix the permissions, or close the program that has it open",
        ) from error
