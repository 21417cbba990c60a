"""A study: all that a report says, worked out before any of it is drawn or written."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import fmean

from runner.data.findings import fault, nearest, some
from runner.reporting import statistics
from runner.reporting.doubts import warnings_about
from runner.reporting.groups import Group, group_runs, rank, split
from runner.reporting.runs import Run
from runner.reporting.statistics import ENOUGH_SEEDS, Curve, Estimate

HEADLINE = "episode/return"
MOST_METRICS = 12  # shown unasked; a run may have hundreds of policies


@dataclass
class Result:
    """The figures of one group of runs on one metric."""

    group: Group
    values: dict[str, float]  # the final evaluation, by seed
    final: Estimate | None
    curve: Curve | None
    flat: bool  # nothing was trained, so `final` holds at every step
    difference: Estimate | None = None
    verdict: str = ""


@dataclass
class Study:
    """The comparison of some groups of runs: every metric's results, and the warnings."""

    confidence: float
    groups: list[Group]
    baseline: Group | None
    results: dict[str, list[Result]]  # by tag
    shown: list[str]  # the tags in tables and charts; the CSV files hold all
    left_out: list[Run]
    warnings: list[str]

    @property
    def interval(self) -> str:
        return f"{self.confidence * 100:g}% interval"


def make_study(
    runs: list[Run], baseline_name: str | None, patterns: list[str], confidence: float
) -> Study:
    """Group the runs, and compare the groups on the metrics that match `patterns`."""
    groups = group_runs(runs)
    baseline = None if baseline_name is None else find_baseline(groups, baseline_name)
    tags = matching_tags(runs, patterns) if patterns else default_tags(runs)
    results = {tag: compare(groups, baseline, tag, confidence) for tag in tags}
    shown = tags if patterns else tags[:MOST_METRICS]
    warnings = list(warnings_about(groups, shown))
    if few := [group.label for group in groups if count_seeds(group.finished) < ENOUGH_SEEDS]:
        warnings.append(
            f"too few seeds to tell in {some(map(repr, few))}: an interval needs 2 finished "
            f"seeds and a verdict {ENOUGH_SEEDS}"
        )
    if hidden := tags[len(shown) :]:
        warnings.append(f"only the CSV files hold {some(hidden)}; choose others with --metric")
    left_out = [run for run in runs if run.problem]
    return Study(confidence, groups, baseline, results, shown, left_out, warnings)


def find_baseline(groups: list[Group], name: str) -> Group:
    """The group that `--baseline` names, by its label or by a folder of its runs."""
    found = [group for group in groups if group.label == name]
    found = found or [group for group in groups if rank(group.label) == rank(name)]  # 1e-3
    if not found and name:
        folder = Path(name).resolve()
        found = [
            g for g in groups if any(r.folder.resolve().is_relative_to(folder) for r in g.runs)
        ]
    if len(found) != 1:
        raise fault(
            "report-input",
            f"--baseline {name} is neither a group's label nor a folder of one group's runs",
            help=nearest(name, [f'"{group.label}"' for group in groups]),
        )
    if not found[0].finished:
        raise fault("report-input", f"the baseline {found[0].label} has no finished run")
    return found[0]


def default_tags(runs: list[Run]) -> list[str]:
    """The return, then the env's metrics, then returns by policy."""
    tags = sorted({tag for run in runs for tag in run.final}, key=rank)
    env_tags = [tag for tag in tags if tag.startswith("env/")]
    returns = [tag for tag in tags if tag.startswith("return/")]
    # A lone policy's return repeats the headline, and a metric by policy is detail.
    returns = returns if len(returns) > 1 else []
    detail = [tag for tag in env_tags if tag.rpartition("/")[0] in env_tags]
    return [HEADLINE, *(tag for tag in env_tags if tag not in detail), *returns, *detail]


def matching_tags(runs: list[Run], patterns: list[str]) -> list[str]:
    """The tags that match the `--metric` patterns, each of which must match one."""
    tags = {tag.removeprefix("eval/") for run in runs for tag in [*run.final, *run.history]}
    known, chosen = sorted(tags, key=rank), []
    for pattern in (pattern.removeprefix("eval/") for pattern in patterns):
        found = [pattern] if pattern in tags else [t for t in known if fnmatchcase(t, pattern)]
        if not found:
            message = f"no finished run has the metric {pattern}"
            raise fault("report-input", message, help=nearest(pattern, known))
        chosen += found
    return list(dict.fromkeys(chosen))


def compare(
    groups: list[Group], baseline: Group | None, tag: str, confidence: float
) -> list[Result]:
    """Each group's result on one metric, with its difference from the baseline."""
    results = [summarise(group, tag, confidence) for group in groups]
    baseline_values = [v for r in results if r.group is baseline for v in r.values.values()]
    for result in results:
        if result.group is baseline:
            result.verdict = "baseline"
        elif baseline_values and (values := list(result.values.values())):
            result.difference = statistics.difference(values, baseline_values, confidence)
            result.verdict = statistics.verdict(
                result.difference, min(len(values), len(baseline_values))
            )
    # A group may lack a metric, as when policy ids differ, but none may miss the headline.
    return [result for result in results if result.final or result.curve or tag == HEADLINE]


def summarise(group: Group, tag: str, confidence: float) -> Result:
    """One group's result on one metric. Runs that share a seed count as one sample."""
    scored = by_seed([run for run in group.finished if tag in run.final])
    values = {runs[0].seed: fmean(run.final[tag] for run in runs) for runs in scored}
    final = statistics.estimate(list(values.values()), confidence) if values else None
    logged = by_seed([run for run in group.finished if tag in run.history])
    series = [[run.history[tag] for run in runs] for runs in logged]
    steps = {at for run in group.finished for points in run.history.values() for at in points}
    if flat := not series and steps == {0}:
        series = [[{0: value}] for value in values.values()]
    curve = statistics.curve(series, confidence) if series else None
    return Result(group, values, final, curve, flat)


def by_seed(runs: list[Run]) -> list[list[Run]]:
    return split(runs, lambda run: run.seed)


def count_seeds(runs: list[Run]) -> int:
    return len(by_seed(runs))
