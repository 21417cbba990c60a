"""The `tune` command: its folder, its three stages, and what it says at the end."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runner.config.compose import Composer
from runner.config.objects import Objects
from runner.config.overrides import for_shell, split_own, text_of
from runner.core.findings import Finding, fault, printable, some
from runner.core.settings import key_of
from runner.process.console import Console
from runner.resolver.checks import script_values
from runner.store import migrate, yaml_files
from runner.store.files import (
    new_folder,
    read_json,
    require_writable,
    write_csv,
    write_json,
    writing,
)
from runner.store.folder import TUNING, RunFolder
from runner.store.format import StoredTuning, read_config, read_record, write_record
from runner.store.lock import FolderLock
from runner.store.storable import storable
from runner.studies.report.runs import read_run
from runner.studies.report.versions import edited
from runner.studies.sweeps.manifest import MANIFEST
from runner.studies.tune.comparison import Comparison, Entry
from runner.studies.tune.experiment import overrides_for, write_experiment
from runner.studies.tune.problem import Checked, Problem, as_overrides
from runner.studies.tune.trials import CONFIRMATION, SEARCH, Trials
from runner.usercode.frames import short
from runner.usercode.inputs import Hashes


@dataclass(frozen=True)
class Tuning:
    """What `runner.tune` returns. It can stand for its folder."""

    dir: Path
    overrides: list[str]  # that were found to be better; none if the defaults are as good
    experiment: Path | None  # the file that holds them
    keeps_constraints: bool = True  # false if neither the defaults nor any finalist does

    def __fspath__(self) -> str:
        return str(self.dir)


def start_tuning(
    overrides: Sequence[str],
    objects: Objects,
    config_dir: str | os.PathLike[str] | None,
    config_name: str | None,
) -> Tuning:
    """Or goes on with the same one, if the command names its folder."""
    problem = Problem.of(Composer.here(config_dir, config_name), overrides, objects, None)
    console = Console()
    checked = problem.check(console)
    if lacking := [each for each in script_values(checked.plans) if each not in overrides]:
        return start_tuning([*overrides, *lacking], objects, config_dir, config_name)
    config, chosen = problem.base.config(), text_of("hydra.sweep.dir", overrides, None)
    folder = Path(chosen).expanduser().absolute() if chosen else problem.base.folder(config, "tune")
    if RunFolder(folder).holds_run or (folder / MANIFEST).exists():
        message = f"{short(str(folder))} holds a run or a sweep, not a tuning"
        raise fault("folder-in-use", message, help="choose another hydra.sweep.dir")
    given = [*objects.options(), *overrides]
    place = config_dir and os.path.abspath(config_dir)
    described = yaml_files.dump(problem.project.portable(storable(config)))
    stored = StoredTuning(problem.project, given, place or None, config_name, described)
    if (folder / TUNING).is_file():
        earlier = read_record(StoredTuning, read_json(folder / TUNING))
        _require_the_same(problem, given, earlier, folder)
        stored.trials, stored.inputs = earlier.trials, earlier.inputs
    return _tune(problem, stored, folder, checked, console)


def resume_tuning(folder: Path, overrides: Sequence[str], objects: Objects) -> Tuning:
    if others := split_own("tune", overrides)[1]:
        help = "of a tuning, only the tune. keys can change, as in tune.trials=40"
        raise fault("bad-override", f"{others[0]} would make it another tuning", help=help)
    stored = read_record(StoredTuning, read_json(folder / TUNING))
    stored = replace(stored, overrides=[*stored.overrides, *overrides])
    composer = Composer([str(_config_dir(stored)), _users_conf(stored)], stored.config_name)
    problem = Problem.of(composer, stored.overrides, objects, stored.project)
    _require_the_same(problem, stored.overrides, stored, folder)
    console = Console()
    return _tune(problem, stored, folder, problem.check(console), console)


def _users_conf(stored: StoredTuning) -> str:
    return os.path.join(stored.project.working_folder, "conf")


def _config_dir(stored: StoredTuning) -> Path:
    return Path(stored.config_dir or _users_conf(stored))


def _require_the_same(
    problem: Problem, given: list[str], stored: StoredTuning, folder: Path
) -> None:
    """Or the trials of two problems would be ranked together."""

    def task(overrides: list[str]) -> list[str]:
        folders = ("hydra.run.dir", "hydra.sweep.dir")
        return sorted(o for o in split_own("tune", overrides)[1] if key_of(o) not in folders)

    written = yaml_files.parse(stored.config, folder / TUNING)
    if migrate.meant_otherwise(written, [key for trial in stored.trials for key in trial]):
        raise fault(
            "folder-in-use",
            f"{short(str(folder))} holds trials in which a number for policy.lr also chose Adam",
            note="they cannot be ranked with today's, but each still opens as a run",
            help="tune again in another hydra.sweep.dir; policy.optimizer=adam searches as before",
        )
    then = read_config(written, stored.project)
    now = read_config(storable(problem.base.config()), stored.project)
    has_other_variables = dict(problem.base.project().variables) != dict(stored.project.variables)
    if task(given) != task(stored.overrides) or then != now or has_other_variables:
        raise fault(
            "folder-in-use",
            f"{short(str(folder))} holds a tuning with another config or env_set, or other ranges",
            expected=" ".join(task(stored.overrides)),
            note="a config file may have changed; from Python, pass the same env and mapping again",
            help="choose another hydra.sweep.dir",
        )


def _tune(
    problem: Problem, stored: StoredTuning, folder: Path, checked: Checked, console: Console
) -> Tuning:
    trials = Trials(problem, stored, folder, console)
    require_writable(_config_dir(stored) / "experiment")
    require_writable(folder, folder / "comparison.csv")
    with FolderLock(RunFolder(folder)):
        _heed_edits(stored.inputs, checked.inputs, trials)
        stored.inputs = checked.inputs
        write_json(folder / TUNING, write_record(stored))
        keys = some((key_of(each.key) for each in problem.space.dimensions), 12)
        console.say(f"tuning: {short(str(folder))}")
        console.say(printable(f"to {problem.settings.direction} {trials.objective} over {keys}"))
        try:
            trials.search(checked.has_defaults)
            comparison = _confirm(trials, console)
            _require_one_version(trials)
        except KeyboardInterrupt:
            print(f"\nthe tuning was interrupted; go on with:  {RunFolder(folder).resume_command}")
            raise
        write_csv(folder / "comparison.csv", comparison.rows())
    console.say(f"\n{comparison.describe()}\n")
    if trials.failed:
        names = some((path.name for path in trials.failed), 12)
        console.say(f"failed: {names}; `resume` goes on with those that did not finish")
    curves = for_shell(["report", short(str(folder / CONFIRMATION))])
    console.say(f"curves: python -m runner {curves}")
    return _conclude(problem, stored, folder, comparison, console)


def _heed_edits(then: Hashes, now: Hashes, trials: Trials) -> None:
    """Runs on other versions of the files are put aside, and so are made again."""
    changed = [name for name in now if then.get(name, now[name]) != now[name]]
    changed = changed or _edited_between(trials)
    if not changed or _allows_edits(trials):
        return
    aside = new_folder(trials.folder / "outdated")
    for stage in (trials.folder / name for name in (SEARCH, CONFIRMATION)):
        with writing(stage):
            if stage.exists():
                stage.rename(aside / stage.name)
    message = f"files have changed since this tuning last ran: {some(changed)}"
    note = f"its runs are made again, and the earlier ones are in {aside.name}"
    trials.console.report(Finding("changed-inputs", message, "warning", note=note))


def _edited_between(trials: Trials) -> list[str]:
    runs = [run for t in trials.all for run in (trials.searched(t), *trials.confirming(t))]
    return edited([read_run(run.folder.path) for run in runs])


def _allows_edits(trials: Trials) -> bool:
    return "changed-inputs" in trials.problem.base.config()["check"]["allow"]


def _require_one_version(trials: Trials) -> None:
    if (changed := _edited_between(trials)) and not _allows_edits(trials):
        message = f"the runs cannot be compared, since files changed meanwhile: {some(changed)}"
        help = f"to make them again:  {RunFolder(trials.folder).resume_command}"
        raise fault("changed-inputs", message, help=help)


def _after_a_fix(folder: Path) -> str:
    return f"after a fix, go on with:  {RunFolder(folder).resume_command}"


def _confirm(trials: Trials, console: Console) -> Comparison:
    if not trials.ranked():
        reasons = "\n".join(f"{path.name}: {reason}" for path, reason in trials.failed.items())
        help = _after_a_fix(trials.folder)
        raise fault("jobs-failed", "every trial has failed", trace=reasons, help=help)
    defaults = [trial for trial in trials.all if not trial.point]
    entrants = defaults + trials.finalists()
    names = ", ".join(trial.name for trial in entrants)
    seeds = trials.problem.seeds
    console.say(f"\nthe best trial is partly luck, so {seeds} fresh seeds each for {names}")
    trials.confirm(entrants)
    entries = [
        Entry(
            trial,
            trials.value(trials.searched(trial)),
            list(map(trials.value, trials.confirming(trial))),
            list(map(str, trials.broken(trials.confirming(trial)))),
        )
        for trial in entrants
    ]
    return Comparison(entries, trials.problem.sign)


def _conclude(
    problem: Problem, stored: StoredTuning, folder: Path, comparison: Comparison, console: Console
) -> Tuning:
    if not (winner := comparison.winner):
        if all(entry.is_whole and entry.broken for entry in comparison.entries) or (
            comparison.defaults and comparison.defaults.broken
        ):
            console.say("no setting that was tried keeps the constraints, so none is recommended")
            return Tuning(folder, [], None, keeps_constraints=False)
        if not comparison.defaults:
            message = "fresh seeds have failed, so that nothing can be compared"
            raise fault("jobs-failed", message, help=_after_a_fix(folder))
        that = " that keeps the constraints" * any(e.broken for e in comparison.finalists)
        console.say(
            f"the defaults are as good: no finalist{that} is better by more than the seeds' noise"
        )
        if any(comparison.verdict(entry) == "cannot tell" for entry in comparison.finalists):
            more = f"tune.seeds={2 * problem.seeds}"
            console.say(f"to look closer:  {RunFolder(folder).resume_command} {more}")
        return Tuning(folder, [], None)
    point = winner.trial.point
    file = write_experiment(problem, point, _config_dir(stored))
    flags = ["--config-dir", short(stored.config_dir)] if stored.config_dir else []
    flags += ["--config-name", stored.config_name] if stored.config_name else []
    how = "better than the defaults" if comparison.defaults else "the best on fresh seeds"
    if comparison.defaults and comparison.defaults.broken:
        how = "the best that keeps the constraints, which the defaults break"
    console.say(f"{winner.trial.name} is {how}; wrote {short(str(file))}")
    command = for_shell([*flags, *overrides_for(problem, point, file)])
    console.say(printable(f"use it with:  python -m runner {command}"))
    return Tuning(folder, as_overrides(point), file)
