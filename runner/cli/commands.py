"""The commands. Each parses its arguments, and calls the public function of its name."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from runner import api
from runner.cli.hydra_flags import PROGRAM, parse_hydra_command
from runner.data.findings import Fault


def train(argv: list[str]) -> None:
    if arguments := parse_hydra_command(argv):
        api.train_or_sweep(**arguments)


def check(argv: list[str]) -> None:
    if arguments := parse_hydra_command(argv):
        api.check(**arguments)


def resume(argv: list[str]) -> None:
    parser = _about_a_run("resume", "Continue a run, or finish a sweep.", "train.total_steps=2e6")
    arguments = parser.parse_args(argv)
    api.resume(arguments.run, arguments.overrides)


def evaluate(argv: list[str]) -> None:
    examples = "checkpoint=best, eval.episodes=1000, env.rounds=3, +policies.ID.script=random"
    arguments = _about_a_run("evaluate", "Play a run's policies again.", examples).parse_args(argv)
    api.evaluate(arguments.run, arguments.overrides)


def export(argv: list[str]) -> None:
    purpose = "Write each policy as a program that runs without us."
    arguments = _about_a_run("export", purpose, "checkpoint=best").parse_args(argv)
    api.export(arguments.run, arguments.overrides)


def replay(argv: list[str]) -> None:
    parser = _about_a_run("replay", "Play the episode that failed again, in this process.")
    parser.add_argument("--pdb", action="store_true", help="open the debugger at an exception")
    arguments = parser.parse_args(argv)
    try:
        api.replay(arguments.run)
    except Fault as refusal:
        if arguments.pdb and refusal.__cause__:
            import pdb

            pdb.post_mortem(refusal.__cause__.__traceback__)
        raise


def report(argv: list[str]) -> None:
    purpose = "Compare runs across seeds. The report is written into the first DIR."
    parser = argparse.ArgumentParser(f"{PROGRAM} report", description=purpose)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run's folder, or any above it")
    parser.add_argument(
        "--baseline", metavar="GROUP", help="compare with this group: its label or its folder"
    )
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="TAG",
        help='a tag or a pattern such as "env/*"; may be repeated (default: returns and env/*)',
    )
    parser.add_argument(
        "--confidence", type=float, default=0.95, help="of the intervals (default: %(default)s)"
    )
    arguments = parser.parse_intermixed_args(argv)
    api.report(
        *arguments.folders,
        baseline=arguments.baseline,
        metrics=arguments.metric,
        confidence=arguments.confidence,
    )


def _about_a_run(command: str, purpose: str, examples: str = "") -> argparse.ArgumentParser:
    """With `examples`, the command takes overrides."""
    parser = argparse.ArgumentParser(f"{PROGRAM} {command}", description=purpose)
    parser.add_argument("run", metavar="RUN", help="a run's folder")
    if examples:
        parser.add_argument("overrides", nargs="*", metavar="OVERRIDES", help=f"such as {examples}")
    return parser


COMMANDS: dict[str, Callable[[list[str]], None]] = {
    command.__name__: command
    for command in (train, check, resume, evaluate, export, replay, report)
}
