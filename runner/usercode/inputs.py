"""The user's files that a result comes from, as hashes: modules, data files and folders of data.

The files of a folder have one hash, under a pattern such as `data/**/*.csv` or `data/**/*`.
"""

from __future__ import annotations

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from runner.core import secrets
from runner.core.plan import Plan
from runner.core.settings import Call, Settings
from runner.usercode.frames import is_users
from runner.usercode.targets import path_of, source_file
from runner.usercode.working_folder import working_folder

Hashes = dict[str, str]  # by path, or by pattern
INSTALLED = {"site-packages", "dist-packages"}
ANY_BELOW = os.path.join("", "**", "*")
OF_RESULTS = {"provenance.json", "sweep.json", "tune.json"}  # each shows that we wrote its folder
# Of a pattern with more than this, the files' sizes and times of change stand for their contents.
MOST_FILES, MOST_BYTES = 2000, 2**26


class Stamp(NamedTuple):
    """What shows that a file has changed, without reading it."""

    size: int
    time: int


def hashes_of(names: Iterable[str]) -> Hashes:
    """Of those that are files which can be read, patterns that match some, or a `$VARIABLE`."""
    hashes, listing = Hashes(), cache(files_below)
    for name in sorted(names):
        folder, is_pattern, suffix = (path := secrets.unconcealed(name)).partition(ANY_BELOW)
        with suppress(OSError, ValueError):
            if name.startswith("$") and name[1:] in os.environ:
                hashes |= secrets.fingerprints([name[1:]])
            elif not is_pattern and os.path.isfile(path):
                hashes[name] = _content_hash(path)
            elif is_pattern and (
                files := {f: stamp for f, stamp in listing(folder).items() if f.endswith(suffix)}
            ):
                hashes[name] = _joint_hash(folder, files)
    return hashes


def _content_hash(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _joint_hash(folder: str, files: dict[str, Stamp]) -> str:
    is_large = len(files) > MOST_FILES or sum(size for size, _ in files.values()) > MOST_BYTES
    contents = {} if is_large else hashes_of(files)
    described = sorted(
        (file.removeprefix(folder).replace(os.sep, "/"), contents.get(file) or tuple(stamp))
        for file, stamp in files.items()
    )
    return hashlib.sha256(ascii(described).encode()).hexdigest()[:16]


def files_below(folder: str) -> dict[str, Stamp]:
    """At any depth, but for hidden files, Python's caches and the folders of our own results."""
    found, visited = {}, set()
    for place, children, files in os.walk(folder or os.curdir, followlinks=True):
        if (real := os.path.realpath(place)) in visited or OF_RESULTS.intersection(files):
            children.clear()
            continue
        visited.add(real)
        children[:] = sorted(child for child in children if not _is_hidden(child))
        for file in (os.path.join(place, name) for name in files if not _is_hidden(name)):
            with suppress(OSError):
                status = os.stat(file)
                found[file] = Stamp(status.st_size, status.st_mtime_ns)
    return found


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def _folders_among(paths: Iterable[str]) -> list[str]:
    """Not those that hold much else than data, as an argument "." or "/tmp" does."""
    general = [Path(working_folder()), Path(tempfile.gettempdir()), Path(os.path.expanduser("~"))]
    folders = (path for path in paths if os.path.isdir(path))
    return [each for each in folders if not any(g.is_relative_to(each) for g in general)]


class InputWatch:
    """Tells an env's data from its output, by what it hears that the env does to files.

    Its data are the files and folders that its arguments name, which another program may read for
    it, and the files of the project that it opens itself.
    """

    def __init__(self, settings: Settings) -> None:
        paths = set(named_files(settings))
        self.named = hashes_of(paths)
        self.folders = {folder: files_below(folder) for folder in _folders_among(paths)}
        self.read: set[str] = set()
        self.written: set[str] = set()  # also folders that it tried to make

    def hear(self, path: str, flags: int) -> None:
        (self.written if flags & (os.O_WRONLY | os.O_RDWR) else self.read).add(path)

    def hashes(self) -> Hashes:
        unchanged = self.named.items() & hashes_of(self.named).items()
        names = [name for name, _ in unchanged if name not in self.written or name in self.read]
        for folder, before in self.folders.items():
            names += self._data_in(folder, before)
        roots = {working_folder(), *map(os.path.dirname, users_modules())}
        names += (
            file
            for file in self.read - self.written - self.named.keys()
            if not any(Path(file).is_relative_to(folder) for folder in self.folders)
            and any(_is_data_of(file, root) for root in roots)
        )
        return hashes_of(map(secrets.concealed, names))

    def _data_in(self, folder: str, before: dict[str, Stamp]) -> list[str]:
        """A pattern for each kind of file that the env leaves alone; of others, those it read."""
        after = files_below(folder)
        changed = {file for file, _ in before.items() ^ after.items()}
        output, read = changed | (self.written & after.keys()), self.read & after.keys()
        if folder in self.written and not read - output:
            return []  # it has made a place for what it will write later
        mixed = {Path(file).suffix for file in output}
        suffixes = {Path(file).suffix for file in after} - mixed - {""}
        patterns = [os.path.join(folder, ANY_BELOW) + suffix for suffix in suffixes]
        if not output:
            patterns.append(os.path.join(folder, ANY_BELOW))  # so that a new kind is seen too
        return patterns + [file for file in read - output if Path(file).suffix not in suffixes]


def _is_data_of(file: str, root: str) -> bool:
    if not Path(file).is_relative_to(root) or file.endswith(".py") or not is_users(file):
        return False
    parts = Path(file).relative_to(root).parts
    is_general = Path(root) == Path(Path(root).anchor)  # which holds /proc and /etc
    return not (is_general or any(_is_hidden(part) or part in INSTALLED for part in parts))


def users_modules() -> Iterator[str]:
    """The files of those that this process has imported."""
    return (file for _, file in users_modules_by_name())


def users_modules_by_name() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if isinstance(file, str) and name != "__main__" and _is_users_own(file):
            yield name, os.path.abspath(file)


@cache  # torch alone brings thousands of modules
def _is_users_own(file: str) -> bool:
    return is_users(file) and INSTALLED.isdisjoint(Path(file).parts)


def named_files(settings: Settings) -> Iterator[str]:
    """Each text among the arguments of the env, its wrappers and its resets, read as a path."""
    arguments = [[call.args, call.kwargs] for call in (settings.env, *settings.wrappers.values())]
    return _as_paths([arguments, settings.train.scenarios])


def hashes_of_run(plan: Plan) -> Hashes:
    """Of the env's files, and of the user's other code that the config names."""
    callbacks = plan.settings.callbacks.values()
    targets = [
        plan.settings.mapping.function,
        plan.settings.eval.baseline,
        *(call.target for call in callbacks),
    ]
    arguments: list[Any] = []
    for policy in plan.policies:
        learner = policy.settings.algorithm if policy.settings.learns else None
        model = (*policy.model.users_parts, learner)
        calls = [each for each in model if isinstance(each, Call)]
        targets += [policy.settings.script_function, *(call.target for call in calls)]
        arguments += [
            policy.settings.script_args,
            policy.settings.log,
            *(call.kwargs for call in calls),
        ]
    sources = (source_file(path_of(target)) for target in targets if target)
    paths = list(_as_paths(arguments))
    patterns = [os.path.join(folder, ANY_BELOW) for folder in _folders_among(paths)]
    code = [str(file) for file in sources if file and is_users(str(file))]
    return hashes_of([*code, *map(secrets.concealed, paths + patterns)]) | plan.env.inputs


def hashes_in_use(plan: Plan) -> Hashes:
    """Of all that play by a resolved plan may rest on: also every module that has been imported."""
    return hashes_of(users_modules()) | hashes_of_run(plan)


def _as_paths(arguments: Any) -> Iterator[str]:
    for text in map(secrets.unconcealed, _texts(arguments)):
        yield os.path.normpath(os.path.join(working_folder(), os.path.expanduser(text)))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield str(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
