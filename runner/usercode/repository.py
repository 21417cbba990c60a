"""The folders that a user's file imports from, wherever it lies in its repository."""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from runner.usercode.frames import OURS, is_users

MOST_FILES = 200  # that are read for their imports


def parse(file: Path) -> ast.Module:
    """A file's syntax tree, which is empty if it has none. Importing it will say what is wrong."""
    try:
        return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


def package_root(file: Path) -> Path:
    """The folder above the file's outermost package, or the file's folder if it is in none."""
    root = file.parent
    while (root / "__init__.py").exists():
        root = root.parent
    return root


def import_folders(file: Path) -> list[Path]:
    """What a file needs on the import path."""
    file = file.resolve()
    homes = own_imports(file).values()
    return list(dict.fromkeys([package_root(file), *homes, file.parent]))


def own_imports(file: Path) -> dict[str, Path]:
    """The modules that a file imports from the folders above it, each with that folder.

    Those that it imports through other such modules are included.
    """
    homes: dict[str, Path] = {}
    files = [file, *_package_files(package_root(file), file)] if _is_projects(file) else []
    for importer in files:  # which grows
        for names, folders in _imports(importer):
            for name, home, source in _find(names, folders, importer):
                if len(folders) > 1:  # or the import is relative, and needs no folder on the path
                    homes.setdefault(name, home)
                reached = (source, *_package_files(home, source))
                files += [f for f in reached if f not in files and len(files) < MOST_FILES]
    return homes


def _is_projects(file: Path) -> bool:
    return is_users(str(file)) and not file.is_relative_to(OURS.parent / "envs")


def _package_files(root: Path, file: Path) -> list[Path]:
    """The `__init__.py` of each package between a folder and a file below it."""
    inside = (folder for folder in file.parents if root in folder.parents)
    return [init for folder in inside if (init := folder / "__init__.py").is_file()]


def _imports(file: Path) -> Iterator[tuple[list[str], list[Path]]]:
    """For each import in the file, the dotted names that may be modules, and where they may lie."""
    above = [place for folder in file.parents for place in (folder, folder / "src")]
    for node in ast.walk(parse(file)):
        if isinstance(node, ast.Import):
            yield from (([alias.name], above) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            lasts = (*(alias.name for alias in node.names), "")
            names = [".".join(filter(None, [node.module, last])) for last in lasts]
            yield names, list(file.parents)[node.level - 1 : node.level] if node.level else above


def _find(names: list[str], folders: list[Path], importer: Path) -> list[tuple[str, Path, Path]]:
    """Those of the modules that lie in the nearest folder with any, with that and their source."""
    never = {"", OURS.name, *sys.stdlib_module_names}
    names = [name for name in names if name.partition(".")[0] not in never]
    for folder in folders:
        sources = ((name, file_in(folder, name)) for name in names)
        if found := [(name, folder, file) for name, file in sources if file and file != importer]:
            return found
    return []


def file_in(folder: Path, name: str) -> Path | None:
    """The source that importing that module from that folder would run."""
    place = folder.joinpath(*name.split("."))
    sources = (place / "__init__.py", place.with_name(f"{place.name}.py"))
    return next((source for source in sources if source.is_file()), None)


def uncover(homes: dict[str, Path]) -> None:
    """Import the packages of those modules by hand, where something else would take their name.

    A folder with no `__init__.py` loses to any module of its name, wherever that is on the path;
    and a checkout of ours has a folder `envs`, as many repositories do.
    """
    hidden = {name.partition(".")[0]: home for name, home in homes.items() if _hidden(name, home)}
    for package, home in sorted(hidden.items(), key=lambda item: bool(file_in(item[1], item[0]))):
        if file_in(home, package):
            import_spec(PathFinder.find_spec(package, [str(home)]))
        else:
            import_empty(package, home / package)


def import_spec(spec: ModuleSpec | None) -> None:
    """Run a module that Python's own search would not find, and keep it under its name."""
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise


def import_empty(package: str, folder: Path) -> None:
    """Make a folder importable as that package, without running an `__init__.py`."""
    spec = ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[package] = importlib.util.module_from_spec(spec)


def _hidden(name: str, home: Path) -> bool:
    package, _, rest = name.partition(".")
    loaded = sys.modules.get(package)
    spec = getattr(loaded, "__spec__", None) if loaded else PathFinder.find_spec(package)
    if spec is None:
        return False
    places = [Path(place).resolve() for place in spec.submodule_search_locations or ()]
    if home.resolve() / package in places:
        return False
    if places == [OURS.parent / "envs"]:
        return True
    is_bare_folder = bool(rest) and not file_in(home, package)
    return is_bare_folder and not loaded and not any(file_in(place, rest) for place in places)


def find_nearby(package: str, importer: Path) -> Path | None:
    """The folder, in or around the importer's repository, that holds a module of that name."""
    for folder in dict.fromkeys([*list(importer.resolve().parents)[:3], Path.cwd()]):
        if folder in (Path.home(), Path(folder.anchor)):  # too large to search
            continue
        for depth in ("", "*/", "*/*/"):
            modules = folder.glob(f"{depth}{package}.py")
            packages = (file.parent for file in folder.glob(f"{depth}{package}/*.py"))
            if found := next((p for p in (*modules, *packages) if is_users(str(p))), None):
                return found.parent
    return None
