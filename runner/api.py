"""The public functions. Each command parses its arguments and calls one of them.

They raise Fault where a command exits with 2. What imports torch or matplotlib is imported only
when it is needed, since that takes seconds.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from runner.config.compose import SWEEP, Composer, Composition
from runner.config.objects import Objects, Wrappers
from runner.config.overrides import as_list, flag_of, text_of
from runner.config.stored_config import reopen
from runner.core.findings import fault
from runner.core.plan import Plan
from runner.core.settings import Target, key_of
from runner.process.console import Console
from runner.resolver.checks import Checks
from runner.resolver.display import describe
from runner.resolver.resolve import read_settings, resolve
from runner.resolver.stored_plan import stored_plan
from runner.store.catalogue import run_named
from runner.store.folder import TUNING, RunFolder, run_and_checkpoint
from runner.studies.sweeps.combinations import Combinations
from runner.studies.sweeps.manifest import MANIFEST
from runner.studies.sweeps.sweeps import finish_sweep, run_sweep
from runner.training.session import RunSpec, Session

if TYPE_CHECKING:
    from runner.studies.results import Evaluation
    from runner.studies.tune.command import Tuning
    from runner.training.evaluation.loaded import GivenMapping, LoadedPolicies

Place = str | os.PathLike[str]
EXPORTS_OWN = ("checkpoint", "eval.greedy", "trust")
SERVES_OWN = (*EXPORTS_OWN, "mapping", "seed")


@dataclass(frozen=True)
class Run:
    """A run that has finished. It can stand for its folder."""

    dir: Path
    metrics: dict[str, float] = field(repr=False)  # each tag's last value
    history: list[dict[str, float]] = field(repr=False)  # the tags of each iteration, with `steps`

    def __fspath__(self) -> str:
        return str(self.dir)


@dataclass(frozen=True)
class Sweep:
    """A sweep whose jobs have all finished. It can stand for its folder."""

    dir: Path
    runs: list[Path]  # each job's folder

    def __fspath__(self) -> str:
        return str(self.dir)


def train(
    env: Target | None = None,
    overrides: Sequence[str] = (),
    *,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
    config_dir: Place | None = None,
    config_name: str | None = None,
) -> Run:
    """Resolve, train and evaluate. `env` is a class, a function, an import path or an option."""
    objects = Objects(env, mapping, wrappers)
    command = Composer.here(config_dir, config_name).command(overrides, objects)
    if command.is_sweep:
        message = "the config is a sweep (hydra.mode is MULTIRUN), and train makes one run"
        help = 'call runner.sweep with the same arguments, or add "hydra.mode=RUN"'
        raise fault("bad-value", message, help=help)
    return _train(command)


def sweep(
    env: Target | None = None,
    overrides: Sequence[str] = (),
    *,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
    config_dir: Place | None = None,
    config_name: str | None = None,
) -> Sweep:
    """Train every combination of the values that the overrides list, as in "seed=0,1,2"."""
    objects, composer = Objects(env, mapping, wrappers), Composer.here(config_dir, config_name)
    return _sweep(composer.command([*as_list(overrides), SWEEP], objects))


def train_or_sweep(
    overrides: Sequence[str], config_dir: Place | None, config_name: str | None
) -> Run | Sweep:
    """For the command line, where -m or an experiment decides which of the two it is."""
    command = Composer.here(config_dir, config_name).command(overrides, Objects())
    return _sweep(command) if command.is_sweep else _train(command)


def _train(command: Composition) -> Run:
    config, console = command.config(), Console()
    read_settings(config)  # before a folder is made
    console.report_all(command.notes())
    folder = RunFolder(command.folder(config))
    spec = RunSpec(folder, config, command.given, command.project())
    return _finished(Session(spec, console).run())


def _sweep(command: Composition) -> Sweep:
    console = Console()
    console.report_all(command.notes())
    folder, names = run_sweep(command, console)
    return Sweep(folder, [folder / name for name in names])


def check(
    env: Target | None = None,
    overrides: Sequence[str] = (),
    *,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
    config_dir: Place | None = None,
    config_name: str | None = None,
) -> Plan:
    """Print and return the plan, or raise a Fault that holds every cause.

    Of a sweep, every combination is resolved, and the first one's plan is returned.
    """
    objects, console = Objects(env, mapping, wrappers), Console()
    command = Composer.here(config_dir, config_name).command(overrides, objects)
    console.report_all(command.notes())
    if command.is_sweep:
        combinations = Combinations.of(command)
        first, *_ = combinations.resolve(console, Checks())
        console.say(f"all {len(combinations.jobs)} combinations resolve")
        return first
    with command.project().active(command.config()) as config, console.checking():
        plan = resolve(read_settings(config), console.report)
    # The note on info's keys is about logging, so it waits for a run.
    console.report_all(finding for finding in plan.findings if finding.code != "info-keys")
    console.say(describe(plan))
    return plan


def resume(
    run: Place,
    overrides: Sequence[str] = (),
    *,
    env: Target | None = None,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
) -> Run | Sweep | Tuning:
    """Continue a run, a sweep or a tuning. Pass again only the callables with no import path."""
    objects, path = Objects(env, mapping, wrappers), run_named(run).expanduser().absolute()
    if (path / TUNING).is_file():
        _require_optuna()
        from runner.studies.tune.command import resume_tuning

        return resume_tuning(path, overrides, objects)
    if (path / MANIFEST).is_file():
        if overrides or objects.options():
            help = "to change a job, resume that job's folder"
            raise fault("bad-override", "a sweep is resumed as it is", help=help)
        _, names = finish_sweep(path, objects, Console())
        return Sweep(path, [path / name for name in names])
    folder = RunFolder.existing(run_named(run), planned=False)
    opened = reopen(folder, overrides, objects)
    spec = RunSpec(folder, opened.config, opened.given, opened.project, opened.stored)
    return _finished(Session(spec, Console()).run())


def evaluate(
    run: Place,
    overrides: Sequence[str] = (),
    *,
    checkpoint: str | int = "latest",
    name: str | None = None,
    multirun: bool = False,
    env: Target | None = None,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
) -> Evaluation | list[Evaluation]:
    """Play a checkpoint's policies again, and write the results below the run's folder.

    For a sweep, or with `multirun` for a grid of overrides, it returns a list.
    """
    from runner.studies.evaluate import evaluate_many, evaluate_one
    from runner.studies.selection import Selection

    given = [*as_list(overrides), SWEEP] if multirun else overrides
    selection = Selection.of(
        run_named(run), given, checkpoint, name, Objects(env, mapping, wrappers)
    )
    if selection.is_single:
        return evaluate_one(selection.each[0], selection.name, Console())
    return evaluate_many(selection, Console())


def explain(
    run: Place,
    overrides: Sequence[str] = (),
    *,
    checkpoint: str | int = "latest",
    labels: Mapping[str, str] | None = None,
    env: Target | None = None,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
) -> Path:
    """Draw what the policies of a run, or of a sweep's runs, have learned. Returns the page."""
    from runner.studies.explain import command
    from runner.studies.report.labels import Labels
    from runner.studies.selection import Selection

    selection = Selection.of(
        run_named(run), overrides, checkpoint, None, Objects(env, mapping, wrappers)
    )
    return command.explain(selection, Labels(dict(labels or {})), Console())


def exploit(
    run: Place,
    overrides: Sequence[str] = (),
    *,
    checkpoint: str | int = "latest",
    name: str | None = None,
    env: Target | None = None,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
) -> Evaluation | list[Evaluation]:
    """Measure a lower bound on what each agent gains by deviating alone. A sweep gives a list."""
    from runner.studies.exploit import command

    return command.exploit(
        run_named(run), overrides, checkpoint, name, Objects(env, mapping, wrappers)
    )


def crossplay(
    *runs: Place,
    overrides: Sequence[str] = (),
    checkpoint: str | int = "latest",
    env: Target | None = None,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
) -> Path:
    """Pair the policies of some runs, sweeps or checkpoints in every way. Returns crossplay.csv."""
    from runner.studies.crossplay import command

    if any(isinstance(run, list | tuple) for run in runs):
        help = "write crossplay(*runs, overrides=[...])"
        raise fault("bad-value", "crossplay takes each run as an argument of its own", help=help)
    places, objects = [run_named(run) for run in runs], Objects(env, mapping, wrappers)
    return command.crossplay(places, overrides, checkpoint, objects)


def tune(
    env: Target | None = None,
    overrides: Sequence[str] = (),
    *,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
    config_dir: Place | None = None,
    config_name: str | None = None,
) -> Tuning:
    """Search for better settings, and compare the best few with the defaults on fresh seeds."""
    _require_optuna()
    from runner.studies.tune.command import start_tuning

    return start_tuning(overrides, Objects(env, mapping, wrappers), config_dir, config_name)


def load(
    run: Place,
    *,
    checkpoint: str | int = "latest",
    mapping: GivenMapping = None,
    seed: int | None = None,
    trust: bool = False,
) -> LoadedPolicies:
    """The run's policies, on the CPU and with no env. `seed` fixes sampled actions.

    Without `trust`, it refuses a run that names code which is not your own.
    """
    from runner.training.evaluation.loaded import LoadedPolicies

    folder, file = run_and_checkpoint(run_named(run), checkpoint, Console().report)
    with stored_plan(folder, file, trust, mapping=mapping is None) as plan:
        return LoadedPolicies(plan, mapping, seed)


def export(
    run: Place,
    overrides: Sequence[str] = (),
    *,
    checkpoint: str | int = "latest",
    trust: bool = False,
) -> dict[str, Path]:
    """Write each policy as a program that runs without us. Returns their folders, by policy id."""
    overrides = _only(EXPORTS_OWN, "export", overrides)
    checkpoint = text_of("checkpoint", overrides, None) or checkpoint
    greedy, trust = flag_of("eval.greedy", overrides), flag_of("trust", overrides) or trust
    console = Console()
    folder, file = run_and_checkpoint(run_named(run), checkpoint, console.report)
    from runner.studies.export.command import export_run

    with stored_plan(folder, file, trust, scripts=False, mapping=False) as plan:
        return export_run(folder, plan, console.say, greedy)


def report(
    *folders: Place,
    baseline: str | None = None,
    metrics: Sequence[str] = (),
    confidence: float = 0.95,
    evaluation: str | None = None,
    x: str | None = None,
    maximize: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    out: Place | None = None,
) -> Path:
    """Compare the runs below some folders across seeds. Returns the page, which lies in `out`.

    That is the first folder, unless it is given.
    """
    from runner.studies.report.command import report_runs
    from runner.studies.report.labels import Labels
    from runner.studies.report.study import Options

    tags = [metrics] if isinstance(metrics, str) else list(metrics)
    higher = [maximize] if isinstance(maximize, str) else list(maximize)
    options = Options(baseline, tags, confidence, evaluation, x, Labels(dict(labels or {})), higher)
    return report_runs([*map(run_named, folders)], options, Path(out) if out else None)


def pack(run: Place, out: Place, *, include: Sequence[str] = ()) -> Path:
    """Write a run or a sweep, with the code and data that it read, into one zip archive.

    `include` names further files, and files or settings that only look like secrets.
    """
    from runner.studies.pack.command import write_pack

    place, archive = run_named(run).expanduser().resolve(), Path(out).expanduser()
    return write_pack(place, archive, as_list(include), Console())


def serve(run: Place, overrides: Sequence[str] = ()) -> None:
    """Answer each line of the standard input, which holds observations, with a line of actions."""
    from runner.studies.serving import serve_lines

    given = _only(SERVES_OWN, "serve", overrides)
    checkpoint, mapping = text_of("checkpoint", given, "latest"), text_of("mapping", given, None)
    seed, trust = text_of("seed", given, None), bool(flag_of("trust", given))
    if seed and not seed.isdecimal():
        raise fault("bad-value", f"seed must be a whole number, not {seed}")
    answers = sys.stdout
    with redirect_stdout(sys.stderr):  # so that nothing else that is printed passes for an answer
        policies = load(
            run,
            checkpoint=checkpoint or "latest",
            mapping=mapping,
            seed=int(seed) if seed else None,
            trust=trust,
        )
        serve_lines(policies, sys.stdin.buffer, answers, flag_of("eval.greedy", given))


def _only(keys: Sequence[str], command: str, overrides: Sequence[str]) -> list[str]:
    if others := [override for override in as_list(overrides) if key_of(override) not in keys]:
        help = f"it takes only {', '.join(keys)}"
        raise fault("bad-override", f"{command} takes no {others[0]}", help=help)
    return as_list(overrides)


def replay(run: Place) -> None:
    """Play the episode that ended a run again, in this process. Raises its fault if that recurs."""
    from runner.training.evaluation.replay import replay_episode

    folder = RunFolder(run_named(run).expanduser().absolute())
    episode, config, project = folder.failed_episode()
    with project.writing_to(folder.path).active(config) as located:
        replay_episode(read_settings(located), episode, Console())


def _require_optuna() -> None:
    if not find_spec("optuna"):
        help = 'pip install optuna, or the extra: pip install ".[tune]"'
        raise fault("missing-package", "tune needs Optuna, which is not installed", help=help)


def _finished(folder: RunFolder) -> Run:
    lines = (folder.path / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    return Run(folder.path, folder.summary()["metrics"], [json.loads(line) for line in lines])
