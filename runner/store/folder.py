"""A run's folder: which files it holds, and finding its checkpoints."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.core.findings import Fault, Finding, Report, fault, nearest
from runner.core.plan import CheckpointFile, Plan
from runner.core.progress import Progress
from runner.core.settings import Config
from runner.core.state import FailedEpisode
from runner.store import config_file, format, migrate, yaml_files
from runner.store.files import read_json, write_json, write_text
from runner.store.format import StoredPlan
from runner.store.provenance import provenance
from runner.store.storable import storable
from runner.usercode.frames import short
from runner.usercode.inputs import hashes_of_run
from runner.usercode.project import Project

TUNING = "tune.json"  # marks the folder of a tuning
RESUMED = "# resumed at step "  # in overrides.yaml
FAILED_EPISODE = "failed_episode.json"
# While a finished run trains on, this holds the files that described it when it had finished.
FINISHED = "finished.json"
DESCRIPTIONS = (
    *("config.yaml", "overrides.yaml", "plan.txt", "plan.json"),
    *("provenance.json", "summary.json"),
)


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run. docs/run-folder.md lists its files."""

    path: Path

    @classmethod
    def existing(cls, path: str | Path, planned: bool = True) -> RunFolder:
        """Unless `planned`, a run that was stopped while its env was being checked will do."""
        folder = cls(Path(path).expanduser().absolute())
        begun = all((folder.path / name).is_file() for name in ("config.yaml", "provenance.json"))
        if not folder.holds_run and (planned or not begun):
            runs = sorted(
                p.parent
                for pattern in ("*/plan.json", "*/*/plan.json")
                for p in folder.path.glob(pattern)
            )
            help = f'runs lie below it, such as "{short(str(runs[-1]))}"' if runs else ""
            problem = "holds no run" if folder.path.exists() else "does not exist"
            raise fault(
                "bad-run", f"{path} {problem}", help=help or "name the folder that holds plan.json"
            )
        return folder

    def __str__(self) -> str:
        return short(str(self.path))

    @property
    def resume_command(self) -> str:
        return f'python -m runner resume "{self}"'

    @property
    def holds_run(self) -> bool:
        return (self.path / "plan.json").is_file()

    def claim(self, config: Config, overrides: Sequence[str], project: Project) -> None:
        """For a new run. Writes enough for `resume`, in case we are killed before it has a plan."""
        path, other = self.path, "choose another hydra.run.dir"
        if self.holds_run:
            help = f"continue it with:  {self.resume_command}\n      or {other}"
            raise fault("folder-in-use", f"{self} already holds a run", help=help)
        users = [name for name in ("config.yaml", "metrics.jsonl") if (path / name).exists()]
        if users and not (path / "provenance.json").exists():
            message = f"{self} holds a {users[0]} that a run would write over"
            raise fault("folder-in-use", message, help=other)
        write_json(path / "provenance.json", provenance() | format.write_project(project))
        write_text(path / "overrides.yaml", yaml_files.dump(list(overrides)))
        write_text(path / "config.yaml", config_file.dump(project.portable(storable(config))))

    def begin(
        self,
        plan: Plan,
        config: Config,
        project: Project,
        progress: Progress,
        plan_text: str,
        resumed_with: Sequence[str],
    ) -> None:
        """Writes what a session has resolved, before it trains."""
        path = self.path
        if self.holds_run and self.summary()["status"] == "finished":
            files = (path / name for name in DESCRIPTIONS)
            texts = {file.name: yaml_files.read_text(file) for file in files if file.exists()}
            write_json(path / FINISHED, {"files": texts})
        write_text(path / "config.yaml", config_file.dump(project.portable(config)))
        write_text(path / "plan.txt", plan_text + "\n")
        if not progress.iteration or not progress.limit_reached(plan.settings.train):
            made = read_json(path / "provenance.json") | format.write_project(project)
            earlier = self.env_sources() if progress.iteration else []
            hashes = " ".join(dict.fromkeys([*earlier, plan.env.source_hash]))
            inputs = self.inputs() if progress.iteration else {}
            for source, digest in hashes_of_run(plan).items():
                versions = inputs.setdefault(project.name_of(source), [])
                versions += [] if versions[-1:] == [digest] else [digest]
            made |= {"env_source_hash": hashes, "inputs": inputs}
            write_json(path / "provenance.json", made)
        if resumed_with:
            file = path / "overrides.yaml"
            before = yaml_files.read_text(file).removeprefix("[]\n") if file.exists() else ""
            later = yaml_files.dump(list(resumed_with))
            write_text(file, f"{before}{RESUMED}{progress.steps}\n{later}")
        # Last: from here on, the folder holds a run.
        write_json(path / "plan.json", format.write_plan(plan, project), format.FORMAT)
        (path / FAILED_EPISODE).unlink(missing_ok=True)
        self.write_summary("running", "", progress.steps, progress.metrics)

    def inputs(self) -> dict[str, list[str]]:
        """The hashes that each of the user's files has had in training, oldest first."""
        file = self.path / "provenance.json"
        return dict(read_json(file).get("inputs", {})) if file.exists() else {}

    def env_sources(self) -> list[str]:
        """The hashes that the env's source has had in training, oldest first."""
        file = self.path / "provenance.json"
        stored = str(read_json(file).get("env_source_hash", "")) if file.exists() else ""
        return list(map(migrate.source_hash, stored.split()))

    def back_to_finished(self, steps: int) -> bool:
        """Undoes `begin`, if the run had finished at those steps. Returns whether it had."""
        file = self.path / FINISHED
        texts = read_json(file)["files"] if file.exists() else {}
        if json.loads(texts.get("summary.json", "{}")).get("steps") != steps:
            return False
        for name in (name for name in DESCRIPTIONS if name in texts):
            write_text(self.path / name, texts[name])
        file.unlink()
        return True

    def project(self) -> Project:
        """Without provenance.json, the run's code is looked for in the working directory alone."""
        file = self.path / "provenance.json"
        return format.read_project(read_json(file) if file.exists() else {})

    def config(self) -> Config:
        file = self.path / "config.yaml"
        stored = config_file.parse(yaml_files.read_text(file), file)
        return format.read_config(stored, self.project())

    def overrides(self) -> list[str]:
        """What was typed to start the run and to resume it, oldest first."""
        return [override for command in self.commands() for override in command]

    def commands(self) -> list[list[str]]:
        """The same, for the start and then for each resume that had overrides."""
        file = self.path / "overrides.yaml"
        parts = (yaml_files.read_text(file) if file.exists() else "").split(RESUMED)
        texts = [parts[0], *(part.partition("\n")[2] for part in parts[1:])]
        return [list(map(str, yaml_files.parse_value(text, file) or [])) for text in texts]

    def plan(self) -> StoredPlan:
        stored = read_json(self.path / "plan.json")
        try:
            return format.read_plan(migrate.plan(stored, self.config), self.project())
        except (KeyError, TypeError, ValueError) as error:
            raise fault("bad-run", f"plan.json of {self} is damaged: {error!r}") from error

    def write_failed_episode(
        self, episode: FailedEpisode, config: Config, project: Project
    ) -> None:
        stored = {"episode": format.write_failed_episode(episode), "config": storable(config)}
        write_json(self.path / FAILED_EPISODE, stored | format.write_project(project))

    def failed_episode(self) -> tuple[FailedEpisode, Config, Project]:
        if not (self.path / FAILED_EPISODE).is_file():
            note = "one is saved when an env's fault ends a run, unless it was too long to log"
            raise fault("bad-run", f"{self} holds no failed episode", note=note)
        stored = read_json(self.path / FAILED_EPISODE)
        project = format.read_project(stored)
        config = format.read_config(stored["config"], project)
        return format.read_failed_episode(stored["episode"]), config, project

    def write_summary(
        self,
        status: str,
        reason: str,
        steps: int,
        metrics: dict[str, float],
        **further: dict[str, Any],
    ) -> None:
        """`further` are sections such as the verdict, of which empty ones are left out."""
        summary = {
            "status": status,
            "reason": reason,
            "steps": steps,
            "metrics": dict(sorted(metrics.items())),
        }
        write_json(self.path / "summary.json", summary | {k: v for k, v in further.items() if v})
        if status == "finished":
            (self.path / FINISHED).unlink(missing_ok=True)

    def summary(self) -> dict[str, Any]:
        file = self.path / "summary.json"
        return (
            read_json(file)
            if file.exists()
            else {"status": "not started", "reason": "", "metrics": {}}
        )

    def checkpoint_at(self, steps: int) -> Path:
        return self.path / "checkpoints" / f"step_{steps:010d}.pt"

    @property
    def best_checkpoint(self) -> Path:
        return self.path / "checkpoints" / "best.pt"

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        found = [
            file for file in self.path.glob("checkpoints/step_*.pt") if file.stem[5:].isdigit()
        ]
        return sorted(found, key=_steps_of)

    def latest_checkpoint(self, report: Report) -> CheckpointFile | None:
        """The newest one that is whole."""
        for file in reversed(listed := self.checkpoints()):
            if whole := _read_whole(file):
                return whole
            if self.checkpoints() != listed:  # the run is going on, and has just removed it
                return self.latest_checkpoint(report)
            message = f"{short(str(file))} is damaged, and is passed over for the one before it"
            report(Finding("damaged-checkpoint", message, "warning"))
        return None

    def whole_best(self) -> CheckpointFile | None:
        return _read_whole(self.best_checkpoint)

    def checkpoint(self, which: str | int | Path, report: Report) -> CheckpointFile:
        """`which` is latest, best, a number of steps, or a file's name or path."""
        name = str(which)
        never_trained = self.checkpoints() == [self.checkpoint_at(0)]  # such as a script's run
        if name == "latest" or (name == "best" and never_trained):
            return self._last_saved(report)
        directory = self.path / "checkpoints"
        places = (
            [self.checkpoint_at(int(name))]
            if name.isdigit()
            else [directory / name, directory / f"{name}.pt", self.path / name, Path(name)]
        )
        file = next((place for place in places if place.is_file()), None)
        if file is None:
            known = ["latest", *sorted(other.stem for other in directory.glob("*.pt"))]
            raise fault("bad-run", f"{self} has no checkpoint {name}", help=nearest(name, known))
        if not (whole := _read_whole(file)):
            raise fault(
                "damaged-checkpoint", f"{short(str(file))} is damaged", help="choose another"
            )
        return whole

    def _last_saved(self, report: Report) -> CheckpointFile:
        """The latest checkpoint. An earlier one must not pass for it, if that has been lost."""
        saved = max(map(_steps_of, self.checkpoints()), default=0)
        with suppress(Fault):  # before the checkpoint is read, since a live run saves that first
            saved = self.summary().get("steps", saved)
        if not (latest := self.latest_checkpoint(report)):
            best = "best.pt is whole: add checkpoint=best"
            help = best if self.whole_best() else self.resume_command
            raise fault("bad-run", f"{self} has no whole checkpoint of its latest steps", help=help)
        if (steps := _steps_of(latest.path)) < saved:
            raise fault(
                "damaged-checkpoint",
                f"{self} has lost its last checkpoint",
                expected=f"the weights of step {saved:,}",
                got=f"none that are whole after step {steps:,}",
                help=f"train the lost steps again:  {self.resume_command}\n      or name the early"
                f' weights: checkpoint={steps}, or "{short(str(latest.path))}" in place of the run',
            )
        return latest


def run_and_checkpoint(
    path: str | Path, which: str | int, report: Report
) -> tuple[RunFolder, CheckpointFile]:
    """`path` is a run's folder, or one checkpoint in it."""
    given = Path(path).expanduser().absolute()
    if given.parent.name == "checkpoints" and not given.is_dir():
        given, which = given.parent.parent, given.name
    folder = RunFolder.existing(given)
    return folder, folder.checkpoint(which, report)


def _steps_of(checkpoint: Path) -> int:
    return int(checkpoint.stem.removeprefix("step_"))


def _read_whole(file: Path) -> CheckpointFile | None:
    """None if it is damaged. torch.load does not check the archive's checksums."""
    try:
        with zipfile.ZipFile(io.BytesIO(content := file.read_bytes())) as archive:
            is_whole = archive.testzip() is None and archive.namelist()
    except Exception:  # a damaged archive can fail in zipfile, zlib, struct or the codecs
        return None
    return CheckpointFile(file.absolute(), content) if is_whole else None
