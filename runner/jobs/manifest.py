"""A sweep's list of jobs: what each is called, and all that `resume` needs to start it."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

from runner.data.findings import fault
from runner.data.settings import Config, key_of
from runner.store import yaml_files
from runner.store.folder import RunFolder, file_name, read_json, write_json
from runner.store.provenance import import_folders
from runner.usercode.frames import short

MANIFEST = "sweep.json"


@dataclass
class Manifest:
    varying: list[str] = field(default_factory=list)  # the keys that name the jobs
    jobs: dict[str, list[str]] = field(default_factory=dict)  # overrides, by folder name
    configs: dict[str, str] = field(default_factory=dict)  # YAML, since JSON's keys are all text
    cores: int | None = None  # each job's share of the machine
    folders: dict[str, str] = field(default_factory=import_folders)

    @classmethod
    def of(cls, folder: Path) -> Manifest:
        """An empty one if the sweep is new."""
        if RunFolder(folder).holds_run:
            message = f"{short(str(folder))} holds a run, not a sweep"
            raise fault("folder-in-use", message, help="choose another hydra.sweep.dir")
        return cls(**read_json(folder / MANIFEST)) if (folder / MANIFEST).exists() else cls()

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, asdict(self))

    def config(self, name: str) -> Config:
        return yaml_files.parse(self.configs[name], Path(MANIFEST))

    def add(self, swept: list[str], planned: list[tuple[list[str], Config, str]]) -> list[str]:
        """Each job has overrides, a config and perhaps a name. Returns the names that they get.

        One that is listed already keeps its name.
        """
        every = [_values(job) for job in (*self.jobs.values(), *(job for job, *_ in planned))]
        keys = dict.fromkeys(key for job in every for key in job)
        differing = [key for key in keys if len({job.get(key) for job in every}) > 1]
        varying = dict.fromkeys([*self.varying, *swept, *differing])
        self.varying = [*(key for key in varying if key != "seed"), "seed"]
        known, names = {name: self.config(name) for name in self.configs}, list[str]()
        for overrides, config, chosen in planned:
            name = next((name for name, other in known.items() if other == config), None)
            if name in names:
                message = f"two combinations are the same run, {name}"
                raise fault("bad-override", message, got=" ".join(overrides), help="drop one")
            if name is None:
                name = self._free(chosen or job_name(overrides, self.varying))
                self.jobs[name], self.configs[name] = overrides, yaml_files.dump(config)
                known[name] = config
            names.append(name)
        return names

    def _free(self, name: str) -> str:
        if name in self.jobs:
            raise fault(
                "folder-in-use",
                f"the sweep's job {name} was made with another config",
                note="a config file or a default has changed, or hydra.sweep.subdir repeats",
                help="choose another hydra.sweep.dir",
            )
        # Windows and macOS take names that differ only in case for one.
        return _hashed(name, name) if name.casefold() in map(str.casefold, self.jobs) else name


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
