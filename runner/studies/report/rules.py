"""A run's `eval.baseline` as a group of its own: the user's rule, in the same episodes."""

from __future__ import annotations

from dataclasses import replace

from runner.core.settings import Config
from runner.core.totals import RETURN
from runner.studies.report.groups import settings_of, split
from runner.studies.report.runs import Run

NAME = "rule"
OF_LEARNING = ("policy", "model", "mapping", "train", "constraints", "callbacks")


def rules_of(runs: list[Run]) -> list[Run]:
    """A stand-in for each, but only one where several runs have met the same rule alike."""
    compared = [r for r in runs if not r.problem and r.of_rule and r.config["eval"]["baseline"]]
    alike = split(map(_stand_in, compared), lambda r: (r.seed, frozenset(settings_of(r).items())))
    return [first for first, *_ in alike]


def _stand_in(run: Run) -> Run:
    config: Config = run.config | {"name": NAME}
    further = run.further_settings
    if RETURN in run.of_rule and config["mapping"]["kind"] != "self_play":  # it met no learner
        scenarios = {"train": {"scenarios": config["train"]["scenarios"]}}
        config = {key: x for key, x in config.items() if key not in OF_LEARNING} | scenarios
        config["eval"] = config["eval"] | {"greedy": False}
        further = {k: x for k, x in further.items() if not k.startswith(("trained.", *OF_LEARNING))}
    elif run.config.get("name") is not None:
        config["name"] = f"{NAME} against {run.config['name']}"
    stand_in = Run(run.folder, config=config, final=run.of_rule, further_settings=further)
    return replace(stand_in, history={"": {0: 0}}, is_rule=True)  # as a run of no steps
