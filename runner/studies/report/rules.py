"""A run's `eval.baseline` as a group of its own: the user's rule, in the same episodes."""

from __future__ import annotations

from dataclasses import replace

from runner.core.settings import Config
from runner.studies.report.groups import settings_of, split
from runner.studies.report.runs import Run

NAME = "rule"
OF_LEARNING = ("policy", "model", "mapping", "train", "constraints", "callbacks")


def rules_of(runs: list[Run]) -> list[Run]:
    """A stand-in for each, but only one where several runs have met the same rule alike."""
    compared = [run for run in runs if run.of_rule and not run.problem]
    alike = split(map(_stand_in, compared), lambda r: (r.seed, frozenset(settings_of(r).items())))
    return [first for first, *_ in alike]


def _stand_in(run: Run) -> Run:
    """It has played for all who learn, so the settings of learning do not matter."""
    config: Config = {key: x for key, x in run.config.items() if key not in OF_LEARNING}
    config |= {"name": NAME, "train": {"scenarios": run.config["train"]["scenarios"]}}
    config["eval"] = config["eval"] | {"greedy": False}
    ignored = ("trained.", "checkpoint", *OF_LEARNING)
    further = {key: x for key, x in run.further_settings.items() if not key.startswith(ignored)}
    stand_in = Run(run.folder, config=config, final=run.of_rule, further_settings=further)
    return replace(stand_in, history={"": {0: 0}}, is_rule=True)  # as a run of no steps
