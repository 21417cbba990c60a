"""Runs as a named evaluation saw them: with its figures and its settings, in place of their own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from runner.core.findings import fault, nearest
from runner.core.settings import merged
from runner.store.evaluations import StoredEvaluation, current, named_evaluations
from runner.store.folder import RunFolder
from runner.studies.report.groups import flatten, settings_of, split
from runner.studies.report.runs import VARIABLES, Run, final_figures, rule_figures, with_variables

TRAINED = "trained."  # before the key of a setting that evaluation changed, for training's value


def as_evaluated(runs: list[Run], name: str) -> list[Run]:
    """One for each run and point of a grid. Where a run lacks one, that is its `problem`."""
    stored = {run.folder: named_evaluations(run.folder) for run in runs}
    names = sorted({str(each.record.name) for found in stored.values() for each in found})
    if name not in names:
        help = nearest(name, names) or f"make it with:  python -m runner evaluate DIR name={name}"
        raise fault("report-input", f"no run has an evaluation named {name}", help=help)
    pairs = [
        (run, _seen_by(evaluation, run))
        for run in runs
        if not run.problem
        for evaluation in current(stored[run.folder], name)
    ]
    _keep_trainings_values(pairs)
    seen: dict[object, list[Run]] = {}
    for _, evaluated in pairs:
        seen.setdefault(evaluated.folder, []).append(evaluated)
    alike = split(runs, lambda run: frozenset(flatten(run.config).items()))
    return [run for seeds in alike for run in _with_gaps(seeds, seen, name)]


def _seen_by(evaluation: StoredEvaluation, run: Run) -> Run:
    record = evaluation.record
    # A sample is a training's seed, whichever seed its evaluation was given.
    config = evaluation.config()
    config["seed"] = run.config.get("seed")
    env = merged(config["env"], config["eval"]["env"])  # so that an argument has one key
    config |= {"env": env, "eval": config["eval"] | {"env": {}}}
    prefix, given = f"{VARIABLES}.", evaluation.given.items()
    typed = {key.removeprefix(prefix): value for key, value in given if key.startswith(prefix)}
    config = with_variables(config, run.config.get(VARIABLES, {}) | typed)
    name_of = RunFolder(run.folder).project().name_of
    played_with = {f"{name_of(f)} in evaluation": (digest,) for f, digest in record.inputs.items()}
    allowed = config["check"]["allow"]
    overruled = {code: words for code, words in record.warnings.items() if code in allowed}
    return replace(
        run,
        problem="it has trained on since that evaluation"
        if evaluation.is_outdated(run.steps)
        else "",
        config=config,
        final=final_figures(record.metrics),
        of_rule=rule_figures(record.metrics),
        history={},
        inputs=run.inputs | played_with,
        overruled=run.overruled | overruled,
        caveats=sorted(record.warnings.keys() - overruled.keys()),
        records_cuts=True,
        further_settings={"checkpoint": record.asked_checkpoint},
    )


def _keep_trainings_values(pairs: list[tuple[Run, Run]]) -> None:
    """Or runs that trained in different envs, and were tested in one, would be pooled."""
    flat = [(flatten(run.config), flatten(evaluated.config)) for run, evaluated in pairs]
    changed = {key for then, now in flat for key, _ in then.items() ^ now.items()}
    for (then, _), (_, evaluated) in zip(flat, pairs, strict=True):
        evaluated.further_settings |= {TRAINED + key: then[key] for key in then if key in changed}


def _with_gaps(seeds: list[Run], seen: dict[object, list[Run]], name: str) -> Iterator[Run]:
    """For runs that trained alike: their evaluations, and a stand-in for each that one lacks."""

    def point(run: Run) -> object:
        return frozenset(settings_of(run).items())

    points = {point(each): each for run in seeds for each in seen.get(run.folder, [])}
    for run in seeds:
        own = seen.get(run.folder, [])
        yield from own
        lacks = f"its evaluation {name} was not played with the settings of this group"
        problem = run.problem or (lacks if own else f"it has no evaluation named {name}")
        if not points:
            yield replace(run, problem=problem, final={}, history={})
        for missing in (points[key] for key in points if key not in set(map(point, own))):
            config = missing.config | {"seed": run.config.get("seed")}
            yield Run(run.folder, problem, config, further_settings=missing.further_settings)
