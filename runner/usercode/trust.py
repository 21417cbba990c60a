"""Whether the code that a stored run names may be imported without the caller's word for it."""

from __future__ import annotations

import filecmp
import functools
import os
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from runner.core.findings import Fault, fault, some
from runner.core.settings import RANDOM
from runner.usercode.frames import OURS, is_users, short
from runner.usercode.project import CODE_KEYS, Project, names_unstored_code
from runner.usercode.references import OUTPUT_VARIABLE, variables_in
from runner.usercode.repository import file_in
from runner.usercode.targets import file_of, locate, source_file

# Installed code that does nothing but compute, whatever its arguments: layers and bundled envs.
LAYER = re.compile(r"torch\.nn\.(modules\.\w+\.)?[A-Z]\w*")
BUNDLED = re.compile(r"runner\.envs(\.[a-z]\w*)+[.:]\w+")


def project_to_import_from(run: Path, project: Project, code: Any, to_trust: str) -> Project:
    """The run's project if the caller stands in it, and else the caller's own.

    It refuses unless all of `code`, a part of the run's config, is the caller's own. `to_trust` is
    what the caller would add to go on all the same.
    """

    def refusal(reason: str) -> Fault:
        return fault(
            "untrusted",
            f"{short(str(run))} {reason}",
            note="to import what a run names is as good as running a script of its author's",
            help=f"if you trust that code, add {to_trust}",
        )

    here, targets = Project.here(), list(dict.fromkeys(_targets(code)))
    is_at_home = project.working_folder == here.working_folder
    for target in targets:
        if LAYER.fullmatch(target) or BUNDLED.fullmatch(target) or names_unstored_code(target):
            continue
        file = _found_in(project, target)
        if is_at_home:
            is_own = _is_apart_from(run, file or source_file(target))
        else:
            ours = _found_in(here, target) or source_file(target)
            is_own = bool(ours and _is_apart_from(run, ours) and _can_be_imported(ours))
            is_own = is_own and (not file or filecmp.cmp(file, str(ours), shallow=False))
        if not is_own:
            raise refusal(f"names {target}, which is not code of your own project")
    if not is_at_home:
        if read := [name for name in variables_in(code) if name != OUTPUT_VARIABLE]:
            raise refusal(f"reads your environment variable {some(read)}")
        if changed := [n for n, value in project.variables.items() if os.environ.get(n) != value]:
            raise refusal(f"sets the environment variable {some(changed)}")
    chosen = project if is_at_home else here
    with chosen.active({"targets": targets}) as found:
        for target, located in zip(targets, found["targets"], strict=True):
            # A name can lead through a module's imports, as mine.os.system does.
            if not _is_harmless(locate(located, "the run's code")):
                raise refusal(f"names {target}, which is not code of your own project")
    return chosen


def _targets(config: Any, keys: Collection[str] = CODE_KEYS) -> Iterator[str]:
    """Among arguments, only a `_target_` names code."""
    if isinstance(config, dict):
        for key, item in config.items():
            if key in keys and isinstance(item, str) and item != RANDOM:
                yield item
            yield from _targets(item, ["_target_"] if key in ("model", "script_args") else keys)
    elif isinstance(config, list):
        for item in config:
            yield from _targets(item, keys)


def _found_in(project: Project, target: str) -> Path | None:
    """The file that a target names in that project's folders, found without running anything."""
    if file := file_of(target):
        whole = Path(project.working_folder, file)
        return whole.resolve() if whole.is_file() else None
    names = target.replace(":", ".").split(".")
    modules = [".".join(names[:count]) for count in range(len(names) - 1, 0, -1)]
    modules = modules if all(name.isidentifier() for name in names) else []
    files = (file_in(Path(folder), module) for folder in project.folders for module in modules)
    return next((file.resolve() for file in files if file), None)


def _is_apart_from(run: Path, file: Path | None) -> bool:
    """Whether it is a project's file, and shares no folder with the run but the caller's own."""
    if not file or not is_users(str(file)):
        return False
    shared = (folder for folder in file.parents if run.resolve().is_relative_to(folder))
    return all(any(root.is_relative_to(folder) for root in _import_path()) for folder in shared)


def _can_be_imported(file: Path) -> bool:
    return any(file.is_relative_to(root) for root in _import_path())


def _import_path() -> list[Path]:
    return [Path(entry).resolve() for entry in (os.getcwd(), *sys.path)]


def _is_harmless(found: Any) -> bool:
    """Whether a callable is defined in a project's file, in a bundled env, or as a layer."""
    while isinstance(found, functools.partial):
        found = found.func
    module = getattr(found, "__module__", None) or ""
    if module == "__main__" or LAYER.fullmatch(f"{module}.{getattr(found, '__name__', '')}"):
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    return bool(file and (is_users(file) or Path(file).resolve().is_relative_to(OURS / "envs")))
