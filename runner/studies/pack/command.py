"""Writing the archive, and the page in it that says how to repeat the runs."""

from __future__ import annotations

import json
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import IO

from runner.config.overrides import for_shell, quoted
from runner.core.findings import Finding, fault, printable, some
from runner.core.settings import key_of
from runner.process.console import Console
from runner.store.catalogue import runs_below
from runner.store.files import read_json, write_atomically
from runner.store.folder import RunFolder
from runner.store.lock import is_held
from runner.store.provenance import versions
from runner.studies.pack.contents import Contents
from runner.studies.sweeps.manifest import MANIFEST

PAGE, REQUIREMENTS = "REPEAT.txt", "requirements-of-run.txt"
WITH_PATHS = ("config.yaml", "overrides.yaml", "provenance.json", "plan.json", MANIFEST)
OF_THE_WEIGHTS = ("workers", "envs_per_worker", "overlap")  # the resources that they depend on
MOST_LISTED = 40  # files, in the terminal; the page has all


def write_pack(place: Path, archive: Path, include: Sequence[str], console: Console) -> Path:
    is_sweep = (place / MANIFEST).is_file()
    folders = sorted(run.dir for run in runs_below(place)) if is_sweep else [place]
    runs = [RunFolder.existing(folder, planned=not is_sweep) for folder in folders]
    _require_packable(runs, archive)
    contents = Contents(include)
    for run in runs:
        contents.add_run(run)
    own = {name: file for name, file in contents.taken.items() if not file.is_relative_to(place)}
    listed = [f"took      {name}" for name in sorted(own)]
    left_out = [f"left out  {name}: {why}" for name, why in sorted(contents.left_out.items())]
    page = [*_how_to_repeat(place, runs, contents), "", *listed, *left_out, ""]
    project = runs[0].project().working_folder

    def write(stream: IO[bytes]) -> None:
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as pack:
            for file in results:
                name = file.relative_to(place.parent).as_posix()
                if file.name in WITH_PATHS and project:
                    pack.writestr(name, _moved(file.read_text(encoding="utf-8-sig"), project))
                else:
                    pack.write(file, name)
            for name, file in own.items():
                pack.write(file, name)
            pack.writestr(REQUIREMENTS, "".join(_requirements(runs[0], contents)))
            pack.writestr(PAGE, "\n".join(map(printable, page)))

    results = [file for file in _results(place) if file != archive.resolve()]
    write_atomically(archive, write)
    more = [f"... and {len(listed) - MOST_LISTED:,} more, in {PAGE}"] * (len(listed) > MOST_LISTED)
    for line in [f"took      {place.name}/", *listed[:MOST_LISTED], *more, *left_out]:
        console.say(printable(line))
    if contents.changed:
        message = f"changed or gone since training: {some(sorted(contents.changed), 8)}"
        note = "the pack holds today's files, with which the figures may differ"
        console.report(Finding("changed-inputs", message, "warning", note=note))
    size = f"{archive.stat().st_size / 1e6:,.1f} MB"
    console.say(printable(f"wrote {archive} ({size}); {PAGE} in it has the commands"))
    return archive


def _require_packable(runs: list[RunFolder], archive: Path) -> None:
    if not runs:
        raise fault("bad-run", "no job of that sweep has begun")
    if live := [run for run in runs if is_held(run.path)]:
        raise fault("run-in-use", f"{live[0]} is still running", help="wait for it, or stop it")
    if archive.suffix.lower() != ".zip":
        raise fault("bad-value", f"--out must end in .zip, and {archive} does not")
    if archive.exists() and not (
        zipfile.is_zipfile(archive) and zipfile.Path(archive, PAGE).exists()
    ):
        raise fault("bad-value", f"{archive} exists, and is no pack", help="choose another --out")


def _results(place: Path) -> Iterator[Path]:
    """Not locks and other hidden files, nor what a link leads to elsewhere."""
    for file in sorted(place.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(place).parts)
        if file.is_file() and not is_hidden and file.resolve().is_relative_to(place):
            yield file


def _moved(text: str, project: str) -> str:
    """One of our files, with paths that start from wherever it will be unpacked."""
    for inside in (json.dumps(project + os.sep)[1:-1], project + os.sep):
        text = re.sub(rf"(?<![\w/\\.-]){re.escape(inside)}", "", text)
    return text.replace(json.dumps(project), '""')


def _requirements(run: RunFolder, contents: Contents) -> Iterator[str]:
    """Ours as they were in training, and those that the user's code imports as they are now."""
    known = metadata.packages_distributions()
    others = {package for name in contents.imported for package in known.get(name, ())}
    pinned = {package: metadata.version(package) for package in sorted(others)} | versions()
    pinned |= read_json(run.path / "provenance.json").get("versions", {})
    for package, version in pinned.items():
        is_apart = package in ("python", "marl-runner")  # pip cannot fetch these
        yield f"{'# ' * is_apart}{package}=={version.partition('+')[0]}\n"


def _how_to_repeat(place: Path, runs: list[RunFolder], contents: Contents) -> Iterator[str]:
    yield "Unpack this into an empty folder, and run these there, with marl-runner installed."
    if contents.variables:
        yield f"First set the environment variables {', '.join(sorted(contents.variables))}."
    yield f"    pip install -r {REQUIREMENTS}"
    yield f"    python -m runner {for_shell(['evaluate', place.name])}"
    yield f"    python -m runner {for_shell(['report', place.name])}"
    yield ""
    yield "To train again:"
    for run in runs:
        again = Path(f"{place.name}_again", run.path.relative_to(place)).as_posix()
        first, *resumes = run.commands()
        folder = again if re.fullmatch(r"[\w./-]+", again, re.ASCII) else quoted(again)
        start = [*_with_choices(first, run), f"hydra.run.dir={folder}"]
        for words in (start, *(["resume", again, *each] for each in resumes)):
            moved = [_moved(word, run.project().working_folder or "\0") for word in words]
            yield f"    python -m runner {for_shell(moved)}"


def _with_choices(overrides: list[str], run: RunFolder) -> list[str]:
    """With what the Python API was given, and what the resolver chose."""
    config, place = run.config(), ("hydra.run", "hydra.sweep", "hydra.mode", "hydra/")
    typed = {key_of(each): each for each in overrides if not key_of(each).startswith(place)}
    chosen = {f"resources.{key}": config["resources"][key] for key in OF_THE_WEIGHTS}
    chosen["train.batch_size"] = config["train"]["batch_size"]
    if typed.get("env") == "env=custom":
        chosen["env._target_"] = config["env"]["_target_"]
    unsaid = (f"{key}={x}" for key, x in chosen.items() if x is not None and key not in typed)
    return [*typed.values(), *unsaid]
