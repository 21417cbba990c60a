"""The user's files as one archive, for workers on machines that don't have them."""

from __future__ import annotations

import io
import os
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.core.findings import fault
from runner.core.plan import Plan
from runner.core.secrets import unconcealed
from runner.core.settings import Call
from runner.rollout.workers.ignored import ignored_by_git
from runner.usercode.frames import OURS, is_users, short
from runner.usercode.inputs import ANY_BELOW, files_below, hashes_of_run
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
        contents = _contents(plan)
        roots = list(contents)
        files = {
            f"{number}/{file.relative_to(root).as_posix()}": file
            for number, root in enumerate(roots)
            for file in sorted(contents[root])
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


def _needed(plan: Plan) -> set[Path]:
    """The code and data that the config names, or that the check saw the env read."""
    files = set[str]()
    for name in map(unconcealed, hashes_of_run(plan) | plan.evaluated.env.inputs):
        folder, is_pattern, suffix = name.partition(ANY_BELOW)
        if not is_pattern:
            files.add(name)
        elif Path(folder).is_relative_to(Path.cwd()):  # no path would lead to a copy of any other
            files |= {file for file in files_below(folder) if file.endswith(suffix)}
    return set(map(Path, files))


def _contents(plan: Plan) -> dict[Path, set[Path]]:
    """The files to send, by the folder that they lie below. The working directory comes first."""
    needed, contents, links = _needed(plan), dict[Path, set[Path]](), set[Path]()
    working = Path.cwd().resolve()
    for source, root in [(working, working), *_sources(plan)]:
        if not any(map(source.is_relative_to, contents)):
            is_linked = any(source.is_relative_to(os.path.realpath(link)) for link in links)
            found = set() if is_linked else set(_walk(root))
            links |= set(filter(_is_link, found))
            needed.add(source)
            contents[root] = found - links
    needed = {file for file in needed if file.is_file()}
    # A link leads only to what is sent in any case, and takes nothing else along.
    sent = {file.resolve() for file in needed}.union(*contents.values())
    for link in links:
        target = Path(os.path.realpath(link))
        needed |= {link / f.relative_to(target) for f in sent if f.is_relative_to(target)}
    return {
        root: files | {file for file in needed if file.is_relative_to(root)}
        for root, files in contents.items()
    }


def _sources(plan: Plan) -> Iterator[tuple[Path, Path]]:
    """Each file of the user's code that the config names, and the folder it is imported from."""
    settings = plan.settings
    targets = [settings.env, *settings.wrappers.values(), settings.mapping.function]
    targets += settings.scripts
    for policy in plan.policies:
        targets += [*policy.model.users_parts, policy.settings.algorithm]  # whose actors run there
    entries = [Path(entry).resolve() for entry in sys.path]
    for target in (t.target if isinstance(t, Call) else t for t in targets if t):
        name = target if isinstance(target, str) else f"{getattr(target, '__module__', '')}.x"
        file = None if name.startswith(f"{OURS.name}.") else source_file(name)
        if file and is_users(str(file)):
            yield file, next((folder for folder in file.parents if folder in entries), file.parent)


def _walk(root: Path) -> Iterator[Path]:
    """The files and symbolic links below it that nothing speaks against sending."""
    ignored = ignored_by_git(root)
    if not ignored.isdisjoint([root, *root.parents]):
        return
    for name, folders, files in os.walk(root):
        here, entries = Path(name), [*folders, *files]
        if here != root and any(marker in entries for marker in MARKERS):
            folders.clear()
            continue
        if here != root and {".git", ".gitignore"}.intersection(entries):
            ignored |= ignored_by_git(here)
        paths = {here / entry for entry in entries if entry[0] != "." and entry not in LEFT_OUT}
        paths -= ignored
        folders[:] = [path.name for path in paths if path.is_dir() and not _is_link(path)]
        yield from (p for p in paths if _is_link(p) or (p.is_file() and os.access(p, os.R_OK)))


def _is_link(path: Path) -> bool:
    """Of a path whose folder is a real one. Unlike `is_symlink`, it knows Windows' junctions."""
    return path.is_symlink() or Path(os.path.realpath(path)) != path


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
