"""From a `_target_` to the object that it names, and back."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any, cast

from runner.core.findings import Fault, fault, nearest
from runner.core.settings import Target
from runner.usercode.imports import explain_import
from runner.usercode.legacy import hooks
from runner.usercode.repository import (
    file_in,
    import_empty,
    import_folders,
    import_spec,
    own_imports,
    uncover,
)
from runner.usercode.working_folder import working_folder

PASS_AGAIN = (
    "it was defined in a script or notebook: pass it again in Python, as in"
    " runner.resume(RUN, env=..., wrappers=[...], mapping=...), or move it to a module"
)


def locate(target: Target, key: str, any_value: bool = False) -> Callable[..., Any]:
    """The callable for `module.Name`, `module:Name` or `path/file.py:Name`."""
    hooks.install()
    if callable(target):
        return target
    if target.startswith("__main__.") or "<" in target:
        raise fault("bad-target", f"{key}: {target} has no import path", help=PASS_AGAIN)
    found, names = _module(target, key)
    for name in names:
        if not hasattr(found, name):
            known = [n for n, value in vars(found).items() if callable(value) and n[0] != "_"]
            known += [m.name for m in pkgutil.iter_modules(getattr(found, "__path__", []))]
            owner = getattr(found, "__name__", found)
            raise fault("bad-target", f"{key}: {owner} has no {name}", help=nearest(name, known))
        found = getattr(found, name)
    if not (callable(found) or any_value):
        raise fault(
            "bad-target",
            f"{key}: {target} is a {type(found).__name__}, not a class or function",
            help="name something that can be called, as module.Name or path/file.py:Name",
        )
    return cast(Callable[..., Any], found)


def file_of(target: str) -> Path | None:
    """The file in a target of the form `path/file.py:Name`."""
    file, colon, _ = target.rpartition(":")
    return Path(file) if colon and file.endswith(".py") else None


def _module(target: str, key: str) -> tuple[Any, list[str]]:
    """The module that a target begins with, and the names that follow it."""
    if file := file_of(target):
        return _load_file(file, key), target.rpartition(":")[2].split(".")
    names = target.replace(":", ".").split(".")
    if target.endswith(".py") or not all(name.isidentifier() for name in names):
        help = "write module.Name, or path/file.py:Name"
        raise fault("bad-target", f"{key}: {target} is not an import path", help=help)
    here = Path(working_folder())
    for count in range(len(names) - 1, 0, -1):
        name = ".".join(names[:count])
        if name not in sys.modules and (file := file_in(here, name)):
            _reach_imports(file, {name: here}, key)
            break
    module = import_module(names.pop(0), key)
    while names and hasattr(module, "__path__"):
        # A package's function may hide the module that it is named after; a last name means it.
        if hasattr(module, names[0]) and len(names) == 1:
            break
        if isinstance(found := getattr(module, names[0], None), ModuleType):
            module, names = found, names[1:]
        elif importlib.util.find_spec(inner := f"{module.__name__}.{names[0]}"):
            module, names = import_module(inner, key), names[1:]
        else:
            break
    return module, names


def _reach_imports(file: Path, homes: dict[str, Path], key: str) -> None:
    """Let a file import from its repository. `homes` says where it is itself imported from."""
    homes = homes | own_imports(file)
    sys.path += [home for home in dict.fromkeys(map(str, homes.values())) if home not in sys.path]
    try:
        uncover(homes)
    except (Exception, SystemExit) as error:
        raise Fault(explain_import(error, file.stem, key)) from error


def import_module(name: str, key: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise Fault(explain_import(error, name, key)) from error


def _load_file(file: Path, key: str) -> ModuleType:
    whole = Path(working_folder(), file).resolve()
    if not whole.is_file():
        help = nearest(file.name, (other.name for other in whole.parent.glob("*.py")))
        note = f"the working directory is {working_folder()}; use a project that has moved from"
        note += " its folder"
        raise fault("bad-target", f"{key}: there is no file {file}", note=note, help=help)
    try:
        return _import_file(whole, key)
    except Fault as failure:
        if not _skip_package_file(whole, failure.__cause__):
            raise
        try:
            return _load_file(file, key)
        except Fault as second:  # unless the file lacks a package too, it needs what was skipped
            raise second if second.findings[0].code == "missing-package" else failure from None


def _skip_package_file(file: Path, error: BaseException | None) -> bool:
    """Put an empty package in the place of one whose `__init__.py` needs what is not installed.

    In many repositories that file imports every env, and so every simulator.
    """
    if not isinstance(error, ModuleNotFoundError):
        return False
    frames = {Path(f.f_code.co_filename).resolve(): (f, n) for f, n in walk_tb(error.__traceback__)}
    for init in (folder / "__init__.py" for folder in file.parents if file not in frames):
        if init in frames and (name := frames[init][0].f_globals["__name__"]) not in sys.modules:
            import_empty(name, init.parent)
            hooks.record(hooks.Use(f"{name} without {error.name}", str(init), frames[init][1]))
            return True
    return False


def _import_file(file: Path, key: str) -> ModuleType:
    folders = import_folders(file)
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    # Within its package, so that relative imports work.
    name = ".".join(file.with_suffix("").relative_to(folders[0]).parts)
    _reach_imports(file, {name: folders[0]} if "." in name else {}, key)
    if source_file(f"{name}.x") == file:
        return import_module(name, key)
    name = f"_{file.stem}_file"  # its own name is taken, or is not one that Python can import
    if getattr(sys.modules.get(name), "__file__", None) != str(file):
        try:
            import_spec(importlib.util.spec_from_file_location(name, file))
        except (Exception, SystemExit) as error:
            raise Fault(explain_import(error, name, key)) from error
    return sys.modules[name]


def source_file(target: str) -> Path | None:
    """The file that importing `target` would run, found without running anything."""
    if file := file_of(target):
        whole = Path(working_folder(), file)
        return whole.resolve() if whole.is_file() else None
    origin, folders = None, None
    for name in target.replace(":", ".").split(".")[:-1]:
        if folders is None and name in sys.modules:
            spec = getattr(sys.modules[name], "__spec__", None)
        else:
            spec = importlib.machinery.PathFinder.find_spec(name, folders)
        if spec is None:
            break
        # A namespace package's path looks its parent up in sys.modules, which may lack it.
        places = spec.submodule_search_locations
        origin, folders = spec.origin, list(getattr(places, "_path", places) or [])
    return Path(origin).resolve() if origin and origin.endswith(".py") else None


def path_of(target: Target) -> str:
    """The text that a config stores for a target. `locate` refuses it if it leads nowhere."""
    if isinstance(target, str):
        return target
    module, name = getattr(target, "__module__", ""), getattr(target, "__qualname__", "")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return (
        f"{module}.{name}" if found is target else f"<{name.strip('<>') or type(target).__name__}>"
    )
