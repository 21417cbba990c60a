"""The commands. Each parses its arguments, and calls the public function of its name."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import Any

from runner import api
from runner.cli.hydra_flags import PROGRAM, parse_hydra_command
from runner.core.findings import Fault


def train(argv: list[str]) -> None:
    if arguments := parse_hydra_command(argv):
        api.train_or_sweep(**arguments)


def check(argv: list[str]) -> None:
    if arguments := parse_hydra_command(argv):
        api.check(**arguments)


def resume(argv: list[str]) -> None:
    parser = _about_a_run("resume", "Continue a run, a sweep or a tuning.", "train.total_steps=2e6")
    api.resume(**_arguments(parser, argv))


def evaluate(argv: list[str]) -> None:
    purpose = "Play the policies of a run again, or those of every run of a sweep."
    examples = "name=heldout, checkpoint=best, eval.episodes=1000, env.rounds=3, jobs=1"
    parser = _about_a_run("evaluate", purpose, examples)
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="play every combination of listed values"
    )
    api.evaluate(**_arguments(parser, argv))


def explain(argv: list[str]) -> None:
    purpose = "Draw what the policies of a run, or of a sweep's runs, have learned."
    examples = 'checkpoint=best, eval.greedy=true, "eval.force={agent:a,step:5,action:0}"'
    parser = _about_a_run("explain", purpose, examples)
    _take_labels(parser, "a feature, an action, an agent or a group")
    api.explain(**_arguments(parser, argv))


def exploit(argv: list[str]) -> None:
    purpose = "Measure what each agent of a run, or of a sweep's runs, gains by deviating alone."
    examples = 'exploit.steps=1e6, "exploit.agents=[a,b]", checkpoint=best, name=longer, jobs=1'
    api.exploit(**_arguments(_about_a_run("exploit", purpose, examples), argv))


def crossplay(argv: list[str]) -> None:
    purpose = "Pair every run's policies with every other's."
    parser = argparse.ArgumentParser(f"{PROGRAM} crossplay", description=purpose)
    help = (
        "runs, folders of runs, or checkpoint files; then overrides such as eval.episodes=1000,"
        ' "crossplay.agents=[a,b]", checkpoint=best, jobs=1'
    )
    parser.add_argument("words", nargs="+", metavar="DIR", help=help)
    words = parser.parse_args(argv).words
    # A sweep's folder may have a = in its name.
    overrides = [word for word in words if "=" in word and not os.path.exists(word)]
    api.crossplay(*(word for word in words if word not in overrides), overrides=overrides)


def tune(argv: list[str]) -> None:
    if arguments := parse_hydra_command(argv):
        api.tune(**arguments)


def export(argv: list[str]) -> None:
    purpose = "Write each policy as a program that runs without us."
    examples = "checkpoint=best, eval.greedy=true, trust=true"
    api.export(**_arguments(_about_a_run("export", purpose, examples), argv))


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
    purpose = "Compare runs across seeds."
    parser = argparse.ArgumentParser(f"{PROGRAM} report", description=purpose)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run's folder, or any above it")
    parser.add_argument(
        "--baseline",
        metavar="GROUP",
        help="compare with this: a label, a name, KEY=VALUE or a folder",
    )
    parser.add_argument("--evaluation", metavar="NAME", help="in place of each run's final one")
    parser.add_argument("--x", metavar="KEY", help="draw each metric against this setting")
    _take_labels(parser, "a metric, a setting or a group")
    parser.add_argument(
        "--metric",
        dest="metrics",
        action="append",
        default=[],
        metavar="TAG",
        help='a tag or a pattern such as "env/*"; may be repeated (default: returns and env/*)',
    )
    parser.add_argument(
        "--confidence", type=float, default=0.95, help="of the intervals (default: %(default)s)"
    )
    parser.add_argument("--out", metavar="DIR", help="where to write; by default, the first DIR")
    arguments = _arguments(parser, argv)
    api.report(*arguments.pop("folders"), **arguments)


def _arguments(parser: argparse.ArgumentParser, argv: list[str]) -> dict[str, Any]:
    """By the names of the public function's parameters."""
    return vars(parser.parse_intermixed_args(argv))


def _take_labels(parser: argparse.ArgumentParser, what: str) -> None:
    help = f"your own words for {what}; may be repeated"
    parser.add_argument(
        "--label", dest="labels", nargs=2, action="append", metavar=("NAME", "TEXT"), help=help
    )


def _about_a_run(command: str, purpose: str, examples: str = "") -> argparse.ArgumentParser:
    """With `examples`, the command takes overrides."""
    parser = argparse.ArgumentParser(f"{PROGRAM} {command}", description=purpose)
    parser.add_argument("run", metavar="RUN", help="its folder")
    if examples:
        parser.add_argument("overrides", nargs="*", metavar="OVERRIDES", help=f"such as {examples}")
    return parser


COMMANDS: dict[str, Callable[[list[str]], None]] = {
    command.__name__: command
    for command in (
        *(train, check, resume, evaluate, explain, exploit, crossplay),
        *(tune, export, replay, report),
    )
}
