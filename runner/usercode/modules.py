"""Importing from a project's folders, though this process may hold other modules of those names."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from runner.usercode.frames import is_users
from runner.usercode.repository import file_in

# Packages that were imported inside `modules_from` and forgotten after it, by their place. They are
# put back the next time, since a module may not bear being run twice.
_FORGOTTEN: dict[Path, dict[str, ModuleType]] = {}


@contextmanager
def modules_from(first: Sequence[str], last: Sequence[str]) -> Iterator[None]:
    """Puts folders at both ends of the import path, and sets aside the modules that they replace.

    Afterwards the caller has the path and the modules that it had before.
    """
    first, path = list(dict.fromkeys(first)), [os.path.abspath(entry) for entry in sys.path]
    folders = list(dict.fromkeys([*first, *last]))
    in_front = [] if path[: len(first)] == first else first
    behind = [folder for folder in folders if folder not in [*path, *first]]
    foreign = [folder for folder in folders if folder not in path]

    def shadowed(name: str, file: Path) -> bool:
        return _file_in(folders, name) not in (None, file) and is_users(str(file))

    callers = _loaded(folders)
    set_aside = _unload(folders, shadowed)
    for place, modules in _FORGOTTEN.items():
        if place.name not in sys.modules and place == _place(folders, place.name):
            sys.modules.update(modules)
    sys.path[:] = [*in_front, *sys.path, *behind]
    try:
        yield
    finally:
        for folder in (*in_front, *behind):
            with suppress(ValueError):  # the user's code may have changed the path too
                sys.path.remove(folder)
        inside = _loaded(folders)
        forgotten = _unload(
            folders,
            lambda name, file: _package(name) in set_aside or _file_in(foreign, name) == file,
        )
        for package in forgotten:
            if found := _place(folders, package):
                _FORGOTTEN[found] = {n: m for n, m in inside.items() if _package(n) == package}
        dropped = set_aside | forgotten
        sys.modules.update({name: m for name, m in callers.items() if _package(name) in dropped})


def _package(name: str) -> str:
    return name.partition(".")[0]


def _place(folders: Sequence[str], package: str) -> Path | None:
    """Where those folders hold a top-level package or module, without `.py`."""
    places = (Path(folder, package) for folder in folders)
    return next((p for p in places if p.is_dir() or p.with_suffix(".py").is_file()), None)


def _loaded(folders: Sequence[str]) -> dict[str, ModuleType]:
    """The loaded modules whose top-level name is also that of a file or folder in those."""
    names = set()
    for folder in folders:
        with suppress(OSError):
            names |= {_package(entry) for entry in os.listdir(folder)}
    names -= {"__main__", "runner"}  # which are never replaced
    return {name: m for name, m in sys.modules.copy().items() if _package(name) in names}


def _unload(folders: Sequence[str], test: Callable[[str, Path], bool]) -> set[str]:
    """Forgets each whole package of which a module, by its name and file, passes the test."""
    loaded = _loaded(folders)
    files = {name: getattr(module, "__file__", None) for name, module in loaded.items()}
    packages = {_package(n) for n, file in files.items() if file and test(n, Path(file).resolve())}
    for name in loaded:
        if _package(name) in packages:
            del sys.modules[name]
    return packages


def _file_in(folders: Sequence[str], name: str) -> Path | None:
    """The source that importing that module from those folders would run."""
    files = (file_in(Path(folder), name) for folder in folders)
    return next((file.resolve() for file in files if file), None)
