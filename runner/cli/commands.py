"""The commands. Each imports what it needs when it runs, since torch takes seconds to import."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.errors import HydraException
from hydra.types import RunMode

from runner.data.findings import Fault, fault
from runner.data.schema import typed
from runner.data.settings import key_of
from runner.jobs.compose import Composer, default_folder, stored_config
from runner.process.console import Console
from runner.process.watchdog import WATCHDOG
from runner.store.folder import RunFolder, read_json, run_and_checkpoint
from runner.store.format import read_config, read_failed_episode
from runner.store.provenance import reach_code

PROGRAM = "marl-runner"


def train(argv: list[str], only_check: bool = False) -> None:
    parser = get_args_parser()
    parser.prog = PROGRAM
    if "--version" in argv:  # Hydra would give its own
        return print(PROGRAM, metadata.version(PROGRAM))
    args = parser.parse_intermixed_args(argv)
    composer = Composer(args.config_dir or args.config_path, args.config_name)
    if args.shell_completion:
        return _complete(composer, args.overrides)
    overrides = composer.tidy(args.overrides, args.multirun)
    if args.help or args.hydra_help or args.cfg or args.info:
        with composer.explaining(overrides):
            return _inform(composer, parser, args, overrides)
    composed = composer.compose(overrides, RunMode.MULTIRUN if args.multirun else RunMode.RUN)
    if args.multirun or composed.hydra.mode == RunMode.MULTIRUN:
        from runner.jobs.sweeps import sweep

        return sweep(composer, composed, overrides, only_check)
    config = composer.resolved(composed)
    settings = typed(config)
    if only_check:
        from runner.resolver.display import describe
        from runner.resolver.resolve import resolve

        console = Console()
        with console.patience("checking the env; a smaller check.steps shortens this"):
            plan = resolve(settings, console.report)
        return console.checked(plan.findings, describe(plan))
    from runner.training.session import Session

    path = Path(composed.hydra.run.dir or default_folder(config, composed)).expanduser().absolute()
    return Session(config, RunFolder(path), args.overrides, may_exit=True).run()


def _complete(composer: Composer, request: list[str]) -> None:
    sys.argv[0] = PROGRAM  # Hydra installs it for that name, and cannot for `python -m`
    if line := os.environ.get("COMP_LINE"):  # to Hydra, our commands are broken overrides
        os.environ["COMP_LINE"] = re.sub(r"(?<=\s)[^\s=]+\s+", "", line)
    with suppress(HydraException, Fault):  # a half-typed line is no occasion for an error
        Hydra("runner", composer.loader).shell_completion(composer.name, request)


def _inform(
    composer: Composer, parser: Any, args: argparse.Namespace, overrides: list[str]
) -> None:
    hydra, args.overrides = Hydra("runner", composer.loader), overrides
    if args.help:
        hydra.app_help(composer.name, parser, args)
    elif args.hydra_help:
        hydra.hydra_help(composer.name, parser, args)
    elif args.cfg:
        hydra.show_cfg(composer.name, overrides, args.cfg, args.package, args.resolve)
    else:
        hydra.show_info(args.info, composer.name, overrides)


def _about_a_run(command: str, purpose: str, argv: list[str], overrides: str = "") -> Any:
    parser = argparse.ArgumentParser(f"{PROGRAM} {command}", description=purpose)
    parser.add_argument("run", metavar="RUN", help="a run's folder")
    if overrides:
        parser.add_argument("overrides", nargs="*", metavar="OVERRIDES", help=overrides)
    else:
        parser.add_argument("--pdb", action="store_true", help="open the debugger at an exception")
    return parser.parse_args(argv)


def _checkpoint(overrides: list[str]) -> tuple[str, list[str]]:
    named = [o.partition("=")[2] for o in overrides if key_of(o) == "checkpoint"]
    return named[-1] if named else "latest", [o for o in overrides if key_of(o) != "checkpoint"]


def resume(argv: list[str]) -> None:
    from runner.jobs import sweeps
    from runner.training.resuming import Resumption
    from runner.training.session import Session

    args = _about_a_run(
        "resume", "Continue a run, or finish a sweep.", argv, "such as train.total_steps=2e6"
    )
    if (Path(args.run) / sweeps.MANIFEST).is_file():
        return sweeps.finish(Path(args.run).absolute(), args.overrides)
    folder = RunFolder.existing(args.run, planned=False)
    stored = stored_config(folder)
    config = Composer().overridden(stored, args.overrides)
    return Session(config, folder, args.overrides, Resumption(folder, stored), may_exit=True).run()


def evaluate(argv: list[str]) -> None:
    examples = (
        "such as checkpoint=best, eval.episodes=1000, env.rounds=3, +policies.ID.script=random"
    )
    args = _about_a_run("evaluate", "Play a run's policies again.", argv, examples)
    (which, overrides), console = _checkpoint(args.overrides), Console()
    folder, checkpoint = run_and_checkpoint(args.run, which, console.report)
    stored = stored_config(folder)
    config = Composer().overridden(stored, overrides)
    from runner.evaluation.stored_run import evaluate_run

    with WATCHDOG.may_exit():
        evaluate_run(folder, checkpoint, stored, config, overrides, console)


def export(argv: list[str]) -> None:
    args = _about_a_run(
        "export", "Write each policy as a program that runs without us.", argv, "checkpoint=best"
    )
    (which, others), console = _checkpoint(args.overrides), Console()
    if others:
        raise fault(
            "bad-override", f"export takes no {others[0]}", help="it takes only checkpoint=..."
        )
    folder, checkpoint = run_and_checkpoint(args.run, which, console.report)
    from runner.exporting.command import export_run

    export_run(folder, checkpoint, typed(read_config(folder.config())), console.say)


def replay(argv: list[str]) -> None:
    from runner.evaluation import replay
    from runner.training import session

    args = _about_a_run("replay", "Play the episode that failed again, in this process.", argv)
    file = Path(args.run, session.FAILED_EPISODE)
    if not file.is_file():
        note = "one is saved when an env's fault ends a run, unless the episode was too long to log"
        raise fault("bad-run", f"{args.run} holds no failed episode", note=note)
    stored = read_json(file)
    try:
        replay.replay(
            typed(read_config(reach_code(stored["config"], stored))),
            read_failed_episode(stored["episode"]),
            Console(),
        )
    except Fault as refusal:
        if args.pdb and refusal.__cause__:
            import pdb

            pdb.post_mortem(refusal.__cause__.__traceback__)
        raise


def report(argv: list[str]) -> None:
    from runner.reporting.command import main

    main(argv)


COMMANDS: dict[str, Callable[[list[str]], None]] = {
    "train": train,
    "check": lambda argv: train(argv, only_check=True),
    "replay": replay,
    "resume": resume,
    "evaluate": evaluate,
    "export": export,
    "report": report,
}
