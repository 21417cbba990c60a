"""The user's files as one archive, for workers on machines that don't have them."""

from __future__ import annotations

import io
import os
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.data.findings import fault
from runner.data.plan import Plan
from runner.data.settings import Call
from runner.usercode.frames import OURS, is_users, short
from runner.usercode.targets import source_file

MOST_BYTES = 100_000_000
LEFT_OUT = {"outputs", "multirun", "wandb", "ray_results", "node_modules", "__pycache__"}
# A folder that holds one of these is a virtual environment, a run or a sweep.
MARKERS = ("pyvenv.cfg", "conda-meta", "metrics.jsonl", "sweep.json")


@dataclass(frozen=True)
class CodeArchive:
    """The folders that hold a run's code, zipped."""

    archive: bytes  # a numbered folder for each one that was packed; 0 is the working directory
    path: tuple[str, ...]  # what to put on sys.path, within the archive

    @classmethod
    def of(cls, plan: Plan) -> CodeArchive:
        roots = _roots(plan)
        files = {
            f"{number}/{file.relative_to(root).as_posix()}": file
            for number, root in enumerate(roots)
            for file in _files(root)
        }
        _require_small(list(files.values()))
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", strict_timestamps=False) as archive:
            for name, file in files.items():
                archive.write(file, name)
        entries = [Path(entry).resolve() for entry in sys.path if is_users(entry)]
        path = [
            f"{number}/{entry.relative_to(root).as_posix()}"
            for entry in (*entries, *roots)
            for number, root in enumerate(roots)
            if entry.is_relative_to(root)
        ]
        return cls(buffer.getvalue(), tuple(dict.fromkeys(path)))

    def unpack(self, folder: Path) -> None:
        """Makes this process work in the copy."""
        with zipfile.ZipFile(io.BytesIO(self.archive)) as archive:
            for entry in archive.infolist():  # with its mode, since it may be a simulator
                os.chmod(archive.extract(entry, folder), entry.external_attr >> 16 & 0o777 | 0o600)
        (folder / "0").mkdir(exist_ok=True)
        os.chdir(folder / "0")
        sys.path[:0] = [str(folder / entry) for entry in self.path]


def _roots(plan: Plan) -> list[Path]:
    """The working directory, and any other folder from which the run imports the user's code."""
    settings, roots = plan.settings, [Path.cwd().resolve()]
    targets = [settings.env, *settings.wrappers.values(), settings.mapping.function]
    for policy in plan.policies:
        targets += [policy.settings.script_function, policy.model.network]
        targets += (
            [policy.model.distribution] if isinstance(policy.model.distribution, Call) else []
        )
    entries = [Path(entry).resolve() for entry in sys.path]
    for target in (t.target if isinstance(t, Call) else t for t in targets if t):
        name = target if isinstance(target, str) else f"{getattr(target, '__module__', '')}.x"
        file = None if name.startswith(f"{OURS.name}.") else source_file(name)
        if file and is_users(str(file)) and not any(map(file.is_relative_to, roots)):
            above = (folder for folder in file.parents if folder in entries)
            roots.append(next(above, file.parent))
    return roots


def _files(root: Path) -> Iterator[Path]:
    seen = set()
    for name, folders, files in os.walk(root, followlinks=True):
        here = Path(name)
        foreign = here != root and any(marker in (*folders, *files) for marker in MARKERS)
        if foreign or here.resolve() in seen:
            folders.clear()
            continue
        seen.add(here.resolve())
        folders[:] = [below for below in folders if below[0] != "." and below not in LEFT_OUT]
        found = (here / file for file in files if file[0] != ".")
        yield from (file for file in found if file.is_file() and os.access(file, os.R_OK))


def _require_small(files: list[Path]) -> None:
    sizes = {file: file.stat().st_size for file in files}
    if (total := sum(sizes.values())) > MOST_BYTES:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        raise fault(
            "too-large",
            "the files that the cluster's nodes would be sent are too large",
            expected=f"at most {MOST_BYTES / 1e6:g} MB",
            got=f"{total / 1e6:,.0f} MB in {len(files):,} files, the largest being "
            + ", ".join(f"{short(str(file))} ({sizes[file] / 1e6:,.0f} MB)" for file in largest),
            help="run from a folder that holds only your code; put data where every node reads it",
        )
