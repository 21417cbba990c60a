"""A run's folder: its files, and writing them so that a crash leaves the old ones whole."""

from __future__ import annotations

import itertools
import json
import os
import re
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from runner.data.findings import Finding, Report, fault, nearest
from runner.data.plan import Plan
from runner.data.settings import Config
from runner.store import yaml_files
from runner.store.format import (
    FORMAT,
    StoredPlan,
    read_plan,
    require_format,
    write_plan,
)
from runner.usercode.frames import short


@contextmanager
def writing(file: Path) -> Iterator[None]:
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


def write_text(file: Path, text: str) -> None:
    write_atomically(file, lambda stream: stream.write(text.encode("utf-8", "backslashreplace")))


def write_json(file: Path, data: dict[str, Any]) -> None:
    write_text(file, json.dumps({"format": FORMAT, **data}, indent=1) + "\n")


def read_json(file: Path) -> dict[str, Any]:
    try:
        data = json.loads(file.read_text(encoding="utf-8-sig"))
        version = data.pop("format")
    except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
        raise fault("bad-run", f"{short(str(file))} is missing or damaged: {error}") from error
    require_format(version, file)
    return dict(data)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def existing(cls, path: str | Path, planned: bool = True) -> RunFolder:
        """Unless `planned`, a run that was stopped while its env was being checked will do."""
        folder = cls(Path(path).expanduser().absolute())
        begun = all((folder.path / name).is_file() for name in ("config.yaml", "provenance.json"))
        if not folder.holds_run and (planned or not begun):
            runs = sorted(
                p.parent
                for pattern in ("*/plan.json", "*/*/plan.json")
                for p in folder.path.glob(pattern)
            )
            help = f'runs lie below it, such as "{short(str(runs[-1]))}"' if runs else ""
            problem = "holds no run" if folder.path.exists() else "does not exist"
            raise fault(
                "bad-run", f"{path} {problem}", help=help or "name the folder that holds plan.json"
            )
        return folder

    def __str__(self) -> str:
        return short(str(self.path))

    @property
    def holds_run(self) -> bool:
        return (self.path / "plan.json").is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when the process ends, however it ends."""
        import filelock

        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / ".lock")
            try:
                lock.acquire(timeout=2)
            except filelock.Timeout:
                help = "wait for that process or stop it; or choose another hydra.run.dir"
                raise fault("run-in-use", f"another process is writing {self}", help=help) from None
        try:
            yield
        finally:
            lock.release()

    def config(self) -> Config:
        file = self.path / "config.yaml"
        return yaml_files.parse(yaml_files.read_text(file), file)

    def write_plan(self, plan: Plan) -> None:
        write_json(self.path / "plan.json", write_plan(plan))

    def plan(self) -> StoredPlan:
        data = read_json(self.path / "plan.json")
        try:
            return read_plan(data)
        except (KeyError, TypeError, ValueError) as error:
            raise fault("bad-run", f"plan.json of {self} is damaged: {error!r}") from error

    def write_summary(
        self, status: str, reason: str, steps: int, metrics: dict[str, float]
    ) -> None:
        summary = {
            "status": status,
            "reason": reason,
            "steps": steps,
            "metrics": dict(sorted(metrics.items())),
        }
        write_json(self.path / "summary.json", summary)

    def summary(self) -> dict[str, Any]:
        file = self.path / "summary.json"
        return (
            read_json(file)
            if file.exists()
            else {"status": "not started", "reason": "", "metrics": {}}
        )

    def checkpoint_at(self, steps: int) -> Path:
        return self.path / "checkpoints" / f"step_{steps:010d}.pt"

    @property
    def best_checkpoint(self) -> Path:
        return self.path / "checkpoints" / "best.pt"

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        found = [
            file for file in self.path.glob("checkpoints/step_*.pt") if file.stem[5:].isdigit()
        ]
        return sorted(found, key=lambda file: int(file.stem[5:]))

    def latest_checkpoint(self, report: Report) -> Path | None:
        """The newest one that is whole."""
        for file in reversed(self.checkpoints()):
            if is_whole(file):
                return file
            message = f"{short(str(file))} is damaged, and is passed over for the one before it"
            report(Finding("damaged-checkpoint", message, "warning"))
        return None

    def checkpoint(self, which: str | int | Path, report: Report) -> Path:
        """`which` is latest, best, a number of steps, or a file's name or path."""
        name = str(which)
        if name == "latest":
            if file := self.latest_checkpoint(report):
                return file
            raise fault(
                "bad-run",
                f"{self} has no whole checkpoint",
                help=f'python -m runner resume "{self}"',
            )
        own = self.path / "checkpoints"
        places = (
            [self.checkpoint_at(int(name))]
            if name.isdigit()
            else [own / name, own / f"{name}.pt", self.path / name, Path(name)]
        )
        file = next((place for place in places if place.is_file()), None)
        if file is None:
            known = ["latest", *sorted(other.stem for other in own.glob("*.pt"))]
            raise fault("bad-run", f"{self} has no checkpoint {name}", help=nearest(name, known))
        if not is_whole(file):
            raise fault(
                "damaged-checkpoint", f"{short(str(file))} is damaged", help="choose another"
            )
        return file.absolute()


def run_and_checkpoint(
    path: str | Path, which: str | int, report: Report
) -> tuple[RunFolder, Path]:
    """`path` is a run's folder, or one checkpoint in it."""
    given = Path(path).expanduser().absolute()
    if given.parent.name == "checkpoints" and not given.is_dir():
        given, which = given.parent.parent, given.name
    folder = RunFolder.existing(given)
    return folder, folder.checkpoint(which, report)


def is_whole(file: Path) -> bool:
    """torch.load does not check the archive's checksums."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None and bool(archive.namelist())
    except Exception:  # a damaged archive can fail in zipfile, zlib, struct or the codecs
        return False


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
