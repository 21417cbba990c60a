"""A sweep's list of jobs: what each is called, and all that `resume` needs to start it."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from runner.core.findings import fault
from runner.core.settings import Config, comparable, key_of
from runner.store import format, yaml_files
from runner.store.files import file_name, read_json, write_json
from runner.store.folder import RunFolder
from runner.usercode.frames import short
from runner.usercode.inputs import hashes_of
from runner.usercode.project import Project

MANIFEST = "sweep.json"


@dataclass(frozen=True)
class PlannedJob:
    """One combination of a sweep."""

    overrides: list[str]
    config: Config
    name: str  # of its folder, if the user chose one
    variables: Mapping[str, str]
    env_source: str  # its hash


class Manifest:
    """The sweep.json of a folder. For a new sweep it is empty, and belongs to `project`."""

    def __init__(self, folder: Path, project: Project | None = None) -> None:
        if RunFolder(folder).holds_run:
            message = f"{short(str(folder))} holds a run, not a sweep"
            raise fault("folder-in-use", message, help="choose another hydra.sweep.dir")
        self.file = folder / MANIFEST
        self.sweep = format.StoredSweep(project or Project.here())
        if self.file.exists():
            self.sweep = format.read_record(format.StoredSweep, read_json(self.file))

    def write(self, cores: int | None) -> None:
        write_json(self.file, format.write_record(replace(self.sweep, cores=cores)))

    def config(self, name: str) -> Config:
        stored = yaml_files.parse(self.sweep.configs[name], self.file)
        return format.read_config(stored, self.sweep.project)

    def add(self, swept: Sequence[str], jobs: Sequence[PlannedJob]) -> list[str]:
        """Returns the jobs' names. One that is listed already keeps its name.

        The same config with other variables, code or data is another job.
        """
        sweep = self.sweep
        every = [*map(_values, sweep.overrides.values()), *(_values(job.overrides) for job in jobs)]
        keys = dict.fromkeys(key for values in every for key in values)
        differing = [key for key in keys if len({values.get(key) for values in every}) > 1]
        varying = dict.fromkeys([*sweep.varying, *swept, *differing])
        sweep.varying = [*(key for key in varying if key != "seed"), "seed"]
        known, names = {name: comparable(self.config(name)) for name in sweep.configs}, list[str]()
        hash_of = cache(present_hash)  # each file is read once, however many jobs have used it
        for job in jobs:
            config = format.read_config(format.storable(job.config), sweep.project)
            wanted = comparable(config)
            versions = [name for name, other in known.items() if other == wanted]
            matches = (
                name
                for name in versions
                if sweep.variables.get(name, {}) == job.variables
                and not is_outdated(RunFolder(self.file.parent / name), hash_of, job.env_source)
            )
            name = next(matches, None)
            if name in names:
                message = f"two combinations are the same run, {name}"
                raise fault("bad-override", message, got=" ".join(job.overrides), help="drop one")
            if name is None:
                usual = job.name or job_name(job.overrides, sweep.varying)
                name = self._free(next(n for n in names_of_versions(usual) if n not in versions))
                sweep.overrides[name], sweep.configs[name] = job.overrides, yaml_files.dump(config)
                sweep.variables[name] = job.variables
                known[name] = wanted
            names.append(name)
        return names

    def _free(self, name: str) -> str:
        if name in self.sweep.overrides:
            raise fault(
                "folder-in-use",
                f"the sweep's job {name} was made with another config",
                note="a config file or a default has changed, or hydra.sweep.subdir repeats",
                help="choose another hydra.sweep.dir",
            )
        # Windows and macOS take names that differ only in case for one.
        taken = name.casefold() in map(str.casefold, self.sweep.overrides)
        return _hashed(name, name) if taken else name


def names_of_versions(name: str) -> Iterator[str]:
    """Such as seed-0, seed-0_v2, seed-0_v3."""
    return itertools.chain([name], (f"{name}_v{number}" for number in itertools.count(2)))


def present_hash(name: str) -> str | None:
    return hashes_of([name]).get(name)


def is_outdated(job: RunFolder, hash_of: Callable[[str], str | None], env_source: str = "") -> bool:
    """Whether it has finished on other code or data. An unfinished job goes on, as after a fix.

    `env_source` is the hash of the env's class, which also covers one that is installed.
    """
    if job.summary()["status"] != "finished":
        return False
    if env_source and job.env_sources()[-1:] not in ([], [env_source]):
        return True
    project = job.project()
    return any(
        (hash_of(name) or hash_of(os.path.join(project.working_folder, name))) != last
        for name, (*_, last) in job.inputs().items()
        if name not in (f"${variable}" for variable in project.variables)  # the job sets those
    )


def begun_jobs(folder: Path) -> list[str]:
    """The jobs that have left a summary, also those that a sweeper drew."""
    found = sorted(file.parent for file in folder.rglob("summary.json"))
    outermost = [place for place in found if set(found).isdisjoint(place.parents)]
    return [place.relative_to(folder).as_posix() for place in outermost]


def job_name(overrides: list[str], varying: list[str]) -> str:
    """Such as lr-0.001_seed-0. A hash keeps apart what a path cannot spell."""
    values, ends = _values(overrides), [key.rpartition(".")[2] for key in varying]
    labels = [end if ends.count(end) == 1 else key for key, end in zip(varying, ends, strict=True)]
    parts = [
        f"{label.strip('_')}-{values[key]}"
        for label, key in zip(labels, varying, strict=True)
        if key in values
    ]
    name = file_name(text := "_".join(parts) or "job")
    return name if name == text else _hashed(name, text)


def _hashed(name: str, text: str) -> str:
    return f"{name}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"


def _values(overrides: list[str]) -> dict[str, str]:
    return {key_of(override): override.partition("=")[2].strip("'\"") for override in overrides}
