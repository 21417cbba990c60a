"""The commands. Each parses its arguments, and calls the public function of its name.

Those are imported on first use, so `list` never waits for Hydra.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import Any

import runner
from runner.core.findings import Fault

PROGRAM = "marl-runner"


def train(argv: list[str]) -> None:
    from runner.api import train_or_sweep

    if arguments := _with_hydras_flags(argv):
        train_or_sweep(**arguments)


def check(argv: list[str]) -> None:
    if arguments := _with_hydras_flags(argv):
        runner.check(**arguments)


def resume(argv: list[str]) -> None:
    parser = _about_a_run("resume", "Continue a run, a sweep or a tuning.", "train.total_steps=2e6")
    runner.resume(**_arguments(parser, argv))


def evaluate(argv: list[str]) -> None:
    purpose = "Play the policies of a run again, or those of every run of a sweep."
    examples = "name=heldout, checkpoint=best, eval.episodes=1000, env.rounds=3, jobs=1"
    parser = _about_a_run("evaluate", purpose, examples)
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="play every combination of listed values"
    )
    runner.evaluate(**_arguments(parser, argv))


def explain(argv: list[str]) -> None:
    purpose = "Draw what the policies of a run, or of a sweep's runs, have learned."
    examples = 'checkpoint=best, eval.greedy=true, "eval.force={agent:a,step:5,action:0}"'
    parser = _about_a_run("explain", purpose, examples)
    _take_labels(parser, "a feature, an action, an agent or a group")
    runner.explain(**_arguments(parser, argv))


def exploit(argv: list[str]) -> None:
    purpose = "Measure what each agent of a run, or of a sweep's runs, gains by deviating alone."
    examples = 'exploit.steps=1e6, "exploit.agents=[a,b]", checkpoint=best, name=longer, jobs=1'
    runner.exploit(**_arguments(_about_a_run("exploit", purpose, examples), argv))


def crossplay(argv: list[str]) -> None:
    purpose = "Pair every run's policies with every other's."
    parser = argparse.ArgumentParser(f"{PROGRAM} crossplay", description=purpose)
    help = (
        "runs, folders of runs, or checkpoint files; then overrides such as eval.episodes=1000,"
        ' "crossplay.agents=[a,b]", checkpoint=best, jobs=1'
    )
    parser.add_argument("words", nargs="+", metavar="DIR", help=help)
    folders, overrides = _folders_and_overrides(parser.parse_args(argv).words)
    runner.crossplay(*folders, overrides=overrides)


def tune(argv: list[str]) -> None:
    if arguments := _with_hydras_flags(argv):
        runner.tune(**arguments)


def export(argv: list[str]) -> None:
    purpose = "Write each policy as a program that runs without us."
    examples = "checkpoint=best, eval.greedy=true, trust=true"
    runner.export(**_arguments(_about_a_run("export", purpose, examples), argv))


def replay(argv: list[str]) -> None:
    parser = _about_a_run("replay", "Play the episode that failed again, in this process.")
    parser.add_argument("--pdb", action="store_true", help="open the debugger at an exception")
    arguments = parser.parse_args(argv)
    try:
        runner.replay(arguments.run)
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
    parser.add_argument(
        "--x", metavar="KEY", help="a setting or a metric, to draw each metric against"
    )
    help = "a metric of the env of which more is better, for the Pareto front; may be repeated"
    parser.add_argument("--maximize", action="append", default=[], metavar="TAG", help=help)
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
    runner.report(*arguments.pop("folders"), **arguments)


def list_runs(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(f"{PROGRAM} list", description="Show runs, oldest first.")
    help = "a folder, by default outputs; then filters such as state=failed, env=plant, seed=0,1"
    parser.add_argument("words", nargs="*", metavar="DIR | KEY=VALUE", help=help)
    folders, filters = _folders_and_overrides(parser.parse_args(argv).words)
    if len(folders) > 1:
        parser.error(f"{folders[1]} is a second folder; a filter is KEY=VALUE")
    runner.list(*folders, filters=filters)


def pack(argv: list[str]) -> None:
    parser = _about_a_run(
        "pack", "Write a run or a sweep, with your code and data, as one archive."
    )
    parser.add_argument("--out", required=True, metavar="FILE", help="ending in .zip")
    help = "a further file or folder, or a file or setting that is no secret; may be repeated"
    parser.add_argument("--include", action="append", default=[], metavar="NAME", help=help)
    runner.pack(**_arguments(parser, argv))


def serve(argv: list[str]) -> None:
    purpose = "Answer observations with actions, in the JSON lines of env=external."
    examples = "checkpoint=best, eval.greedy=true, seed=0, mapping=POLICY, trust=true"
    runner.serve(**_arguments(_about_a_run("serve", purpose, examples), argv))


def _with_hydras_flags(argv: list[str]) -> dict[str, Any] | None:
    from runner.cli.hydra_flags import parse_hydra_command

    return parse_hydra_command(argv, PROGRAM)


def _folders_and_overrides(words: list[str]) -> tuple[list[str], list[str]]:
    """A sweep's folder may have a = in its name."""
    overrides = [word for word in words if "=" in word and not os.path.exists(word)]
    return [word for word in words if word not in overrides], overrides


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
    parser.add_argument("run", metavar="RUN", help="its folder, or `last` for the newest run")
    if examples:
        parser.add_argument("overrides", nargs="*", metavar="OVERRIDES", help=f"such as {examples}")
    return parser


COMMANDS: dict[str, Callable[[list[str]], None]] = {
    command.__name__.removesuffix("_runs"): command
    for command in (
        *(train, check, resume, evaluate, explain, exploit, crossplay),
        *(tune, export, replay, report, list_runs, pack, serve),
    )
}
