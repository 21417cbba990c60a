"""The user's project: the folders that a run's code comes from, and its environment variables."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from runner.core import secrets
from runner.core.settings import RANDOM
from runner.usercode.frames import is_users
from runner.usercode.modules import modules_from
from runner.usercode.references import OUTPUT_VARIABLE, map_texts, revealed, texts, variables_in
from runner.usercode.repository import import_folders
from runner.usercode.targets import file_of

CODE_KEYS = ("_target_", "script", "imitate", "function")
_set_by_configs: list[Mapping[str, str]] = []  # of the projects that are active


@dataclass(frozen=True)
class Project:
    """Where a run was started. Its config names files and modules as seen from there."""

    working_folder: str = ""
    script_folder: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)  # from hydra.job.env_set
    # What ${hydra:runtime.output_dir} stands for. If empty, as in a check, a temporary folder.
    output_folder: str = field(default="", compare=False)

    @classmethod
    def here(cls, variables: Mapping[str, str] | None = None) -> Project:
        return cls(os.getcwd(), os.path.abspath(sys.path[0]), variables or {})

    def writing_to(self, folder: Path) -> Project:
        return replace(self, output_folder=str(folder))

    @property
    def folders(self) -> list[str]:
        """Those that still exist, in the order in which Python searched them."""
        both = dict.fromkeys([self.script_folder, self.working_folder])
        return [folder for folder in both if os.path.isdir(folder) and is_users(folder)]

    @contextmanager
    def active(self, config: Any) -> Iterator[Any]:
        """Inside, imports find this project's modules, then those of the working directory.

        Yields the config in a form that names the same code from where we are now.
        """
        config = map_texts(config, self._locate)
        files = [file for text in texts(config) if (file := file_of(text)) and file.is_file()]
        beside_files = [str(folder) for file in files for folder in import_folders(file)]
        with self._environment(config), modules_from([*self.folders, os.getcwd()], beside_files):
            yield with_objects_of_main(config)

    @contextmanager
    def _environment(self, config: Any) -> Iterator[None]:
        """Sets the project's variables, and those by which other processes resolve references."""
        names, ours = variables_in([config, dict(self.variables)]), {}
        with ExitStack() as stack:
            if OUTPUT_VARIABLE in names:
                names.remove(OUTPUT_VARIABLE)
                ours[OUTPUT_VARIABLE] = self.output_folder or stack.enter_context(
                    TemporaryDirectory(prefix="marl-runner-", ignore_cleanup_errors=True)
                )
            if names:
                ours[secrets.NAMES] = " ".join(dict.fromkeys([*secrets.secret_names(), *names]))
                ours |= {name: os.environ[name] for name in names if name in os.environ}
            stack.enter_context(_variables(ours))
            wanted = self.variables.items()
            values = {n: str(revealed(text, f"hydra.job.env_set.{n}")) for n, text in wanted}
            stack.enter_context(_variables(values))
            yield

    def reach(self, config: Any) -> Any:
        """Like `active`, for good, and behind all that can be imported already.

        That is for code which must outlast a call, or be used beside another project's.
        """
        if names_code(config):  # else somebody's run could decide what our later imports find
            sys.path += [folder for folder in self.folders if folder not in sys.path]
        return map_texts(config, self._locate)

    def portable(self, config: Any) -> Any:
        """The config with the project's files named from its folder, which may then be moved."""

        def relative(text: str) -> str:
            inside = file_of(text) and text.startswith(self.working_folder)
            rest = text.removeprefix(self.working_folder)
            return rest[1:] if self.working_folder and inside and rest[0] in "/\\" else text

        return map_texts(config, relative)

    def name_of(self, path: str) -> str:
        """A file's name in a run's records, which stays the same if the project is moved."""
        for folder in (self.working_folder, os.getcwd()):
            if folder and Path(path).is_relative_to(folder):
                return Path(path).relative_to(folder).as_posix()
        return path

    def _locate(self, text: str) -> str:
        if file := file_of(text):
            there = self.working_folder / file
            if there.is_file() and there.resolve() != file.resolve():
                return os.path.join(self.working_folder, text)
        return text


def with_whole_paths(config: Any) -> Any:
    """The config with whole paths to the files that it names in the working directory."""

    def whole(text: str) -> str:
        is_here = (file := file_of(text)) and file.is_file()
        return os.path.join(os.getcwd(), text) if is_here else text

    return map_texts(config, whole)


def names_code(config: Any) -> bool:
    """Whether using this part of a config imports anything."""
    if isinstance(config, list):
        return any(map(names_code, config))
    return isinstance(config, dict) and any(
        item not in (None, RANDOM) if key in CODE_KEYS else names_code(item)
        for key, item in config.items()
    )


def names_unstored_code(stored: Any) -> bool:
    """Whether a stored config names a lambda, or code of a script, which no file vouches for."""
    return any(text.startswith(("<", "__main__.")) for text in texts(stored))


def with_objects_of_main(config: Any) -> Any:
    """The config with what the running script defines in place of its name, as a job needs it."""
    return map_texts(config, _from_main)


def _from_main(text: str) -> Any:
    """`__main__.Name` as the object, if the script or notebook has it. Workers get it pickled."""
    if not text.startswith("__main__."):
        return text
    found: Any = sys.modules["__main__"]
    for name in text.split(".")[1:]:
        found = getattr(found, name, None)
    return found if callable(found) else text


def active_variables() -> tuple[tuple[str, str], ...]:
    """The environment variables that the active project has set, or that its config reads.

    These are their values, so hand them on, and never store them.
    """
    return tuple(item for variables in _set_by_configs for item in variables.items())


@contextmanager
def _variables(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    _set_by_configs.append(variables)
    try:
        yield
    finally:
        _set_by_configs.pop()
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
