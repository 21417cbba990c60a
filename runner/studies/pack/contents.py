"""Which of the user's files go into a pack, and why others stay out."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from modulefinder import ModuleFinder
from pathlib import Path

from runner.config.config_files import BUILT_IN
from runner.core.findings import fault
from runner.core.secrets import SECRET_TEXT, SECRET_WORD, SHORTEST, looks_secret
from runner.core.settings import key_of
from runner.store.evaluations import FILE, FOLDER
from runner.store.files import read_json
from runner.store.folder import RunFolder
from runner.studies.report.groups import flatten
from runner.studies.report.runs import VARIABLES
from runner.usercode.frames import is_users
from runner.usercode.inputs import files_below, hashes_of
from runner.usercode.references import texts, variables_in
from runner.usercode.targets import file_of

BUNDLED = BUILT_IN, BUILT_IN.parent / "envs"  # which come with marl-runner
SECRET_FILE = re.compile(
    rf"(^|/)(\.|id_(rsa|ed25519)|[^/]*{SECRET_WORD}s?(?![a-z]))|\.(pem|key|p12|env)$"
)
MOST_SEARCHED = 2**22  # characters of a file


@dataclass
class Contents:
    """The files of some runs' projects, each by its name in the archive."""

    include: Sequence[str]
    taken: dict[str, Path] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    changed: set[str] = field(default_factory=set)  # since training
    variables: set[str] = field(default_factory=set)  # that the configs refer to
    imported: set[str] = field(default_factory=set)  # the top-level names of other modules

    def add_run(self, run: RunFolder) -> None:
        config, project = run.config(), run.project()
        root = Path(
            project.working_folder if os.path.isdir(project.working_folder) else ""
        ).resolve()
        keys = flatten(config | {VARIABLES: dict(project.variables)}, ignored=set())
        typed = run.overrides()
        for file in run.path.glob(f"{FOLDER}/*/{FILE}"):
            typed += read_json(file).get("overrides", [])
        for key, value in [*keys.items(), *((key_of(o), o.partition("=")[2]) for o in typed)]:
            keys[key] = value
            self._require_no_secret(key, value)
        if root.is_relative_to(run.path.resolve()):
            message = f"{run} holds the whole project, whose other files are not the run's"
            raise fault("bad-run", message, help="move the run's files into a folder of their own")
        self.variables.update(variables_in([config, dict(project.variables)]))
        for name, hashes in run.inputs().items():
            if name[0] != "$" and not os.path.isabs(name) and "${" not in name:
                now = hashes_of([path := str(root / name)]).get(path)
                self.changed |= {name} if now != hashes[-1] else set()
        # What the check did not see: the files of evaluation, of scripts and of callbacks.
        named = [str(file_of(text) or text) for text in texts(config)]
        named = [name for name in named if os.path.isfile(root / name)]
        files = [f for name in (*run.inputs(), *named) for f in _files(root, name)]
        files += sorted(root.glob("conf/**/*.y*ml"))
        if missing := [
            name for name in self.include if not (name in keys or (root / name).exists())
        ]:
            message = f"--include {missing[0]} is neither a setting, nor a file or folder in {root}"
            raise fault("bad-value", message)
        files += (f for name in self.include for f in _files(root, name))
        folders = [str(root), *project.folders]
        for file in dict.fromkeys([*files, *self._imported_by(files, texts(config), folders)]):
            self._add(file, root)

    def _imported_by(
        self, files: list[Path], names: Iterable[str], folders: list[str]
    ) -> Iterator[Path]:
        """The project's modules that those files import, or that those texts name."""
        scripts = [file for file in files if file.suffix == ".py"]
        finder = ModuleFinder([*folders, *(str(file.parent) for file in scripts)])
        for script in scripts:
            with suppress(Exception):  # such as a relative import, whose file was read anyway
                finder.run_script(str(script))
        for name in (name for name in names if re.fullmatch(r"\w+([.:]\w+)+", name)):
            self.imported.add(re.split("[.:]", name)[0])
            with suppress(Exception):
                finder.import_hook(name.replace(":", ".").rpartition(".")[0])
        self.imported.update(name.partition(".")[0] for name in finder.badmodules)
        found = (getattr(module, "__file__", None) for module in finder.modules.values())
        return (Path(file) for file in found if file)

    def _add(self, file: Path, root: Path) -> None:
        real, file = file.resolve(), Path(os.path.abspath(file))
        if any(real.is_relative_to(folder) for folder in BUNDLED) or not is_users(str(real)):
            return
        name = file.relative_to(root).as_posix() if file.is_relative_to(root) else str(file)
        if not (real.is_relative_to(root) and file.is_relative_to(root)):
            self.left_out[name] = "it lies outside the project"
        elif name not in map(_as_posix, self.include) and self._is_secret(name, real):
            self.left_out[name] = f"it looks like a secret; if it is none, add --include {name}"
        else:
            self.taken[name] = real

    def _is_secret(self, name: str, file: Path) -> bool:
        with file.open(encoding="utf-8", errors="replace") as stream:
            content = stream.read(MOST_SEARCHED)
        values = (os.environ.get(variable, "") for variable in self.variables)
        holds_a_value = any(len(value) >= SHORTEST and value in content for value in values)
        return holds_a_value or bool(
            SECRET_FILE.search(name.lower()) or SECRET_TEXT.search(content)
        )

    def _require_no_secret(self, key: str, value: str) -> None:
        """One that was typed as it is stands in the logs and the checkpoints too."""
        if looks_secret(key, value) and key not in self.include:
            message = f"{key} looks like a secret, and the run's files hold its value"
            help = f"use {key}=${{oc.env:NAME}}; or if it is none, add --include {key}"
            raise fault("secret", message, help=help)


def _as_posix(name: str) -> str:
    return Path(name).as_posix()


def _files(root: Path, name: str) -> list[Path]:
    """Of a file, of a folder, or of a pattern as in usercode/inputs.py."""
    folder, _, suffix = _as_posix(name).partition("/**/*")
    if (path := root / folder).is_dir():
        return [Path(file) for file in files_below(str(path)) if file.endswith(suffix)]
    return [path] if path.is_file() else []
