"""A study: all that a report says, worked out before any of it is drawn or written."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from statistics import fmean

from runner.core.constraints import Bounds, Constraint, constraints_in
from runner.core.findings import Fault, fault, nearest, some
from runner.core.schema import typed_section
from runner.core.totals import EXPLOIT_GAIN, EXPLOIT_TOTAL, RETURN, TOTAL_RETURN
from runner.studies.report import statistics
from runner.studies.report.aggregate import LEAST_SEEDS, Aggregate
from runner.studies.report.axis import Axis, with_setting
from runner.studies.report.baselines import Baselines, env_of, paired_seeds
from runner.studies.report.evaluated import as_evaluated
from runner.studies.report.groups import Group, by_seed, group_runs, rank
from runner.studies.report.labels import Labels
from runner.studies.report.rules import rules_of
from runner.studies.report.runs import Run
from runner.studies.report.statistics import ENOUGH_SEEDS, Curve, Estimate
from runner.studies.report.tradeoffs import Tradeoff
from runner.studies.report.versions import with_versions
from runner.studies.report.warnings import warnings_about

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
    paired: int = 0  # the seeds of the difference, if it is paired


@dataclass(frozen=True)
class ConstraintResult:
    """One group's figures on one of its constraints."""

    group: Group
    constraint: Constraint
    values: list[float]  # of its metric, for each seed
    estimate: Estimate | None

    @property
    def seeds_within(self) -> int:
        return sum(self.constraint.excess(value) <= 0 for value in self.values)

    @property
    def verdict(self) -> str:
        if not self.estimate:
            return self.constraint.verdict(None, None)
        half_width = self.estimate.high - self.estimate.mean
        return self.constraint.verdict(
            self.estimate.mean, 0 if math.isnan(half_width) else half_width
        )


@dataclass(frozen=True)
class Options:
    """What a report is asked for."""

    baseline: str | None = None
    metrics: Sequence[str] = ()  # tags or patterns
    confidence: float = 0.95
    evaluation: str | None = None
    x: str | None = None
    labels: Labels = field(default_factory=Labels)
    maximize: Sequence[str] = ()  # tags or patterns


@dataclass
class Study:
    """The comparison of some groups of runs: every metric's results, and the warnings."""

    options: Options
    groups: list[Group]
    baselines: Baselines | None
    axis: Axis | None
    results: dict[str, list[Result]]  # by tag
    shown: list[str]  # the tags in tables and charts; the CSV files hold all
    left_out: list[Run]
    warnings: list[str]
    constraints: list[ConstraintResult]  # for each group and each of its constraints
    tradeoff: Tradeoff | None
    aggregate: Aggregate | None

    def finals(self, tag: str) -> dict[Group, Estimate]:
        return {result.group: result.final for result in self.results[tag] if result.final}

    def front(self, tag: str) -> list[Group]:
        """Empty without a metric on the other axis."""
        tradeoff = self.tradeoff
        return tradeoff.front(tag, self.finals(tag)) if tradeoff and tag != tradeoff.tag else []

    @property
    def labels(self) -> Labels:
        return self.options.labels

    @property
    def interval(self) -> str:
        return f"{self.options.confidence * 100:g}% interval"

    def is_baseline(self, group: Group) -> bool:
        return bool(self.baselines and group in self.baselines.groups)


def make_study(runs: list[Run], options: Options) -> Study:
    """Group the runs, and compare the groups on the metrics that were asked for."""
    if options.evaluation is not None:
        runs = as_evaluated(runs, options.evaluation)
    x = options.x and options.x.removeprefix("eval/")
    is_metric = bool(x and "/" in x and not x.startswith(("metrics.", "constraints.")))
    runs = with_versions(with_setting(runs, x) if x and not is_metric else runs)
    groups = group_runs([*runs, *rules_of(runs)])
    axis = Axis.of(groups, x) if x and not is_metric else None
    groups = axis.in_order() if axis else groups
    baselines, trained = _baselines(groups, options), [g for g in groups if not g.is_rule]
    tags = matching_tags(runs, options.metrics) if options.metrics else default_tags(trained)
    tradeoff = _tradeoff(runs, groups, x, options) if x and is_metric else None
    tags = [*dict.fromkeys([*tags, tradeoff.tag])] if tradeoff else tags
    options.labels.require_known(_names(runs, groups, axis, baselines), "report-input")
    results = {tag: compare(groups, baselines, tag, options.confidence) for tag in tags}
    if TOTAL_RETURN in results and not options.metrics:
        results[TOTAL_RETURN] = [
            result for result in results[TOTAL_RETURN] if _adds_up(result.group)
        ]
    shown = tags if options.metrics else tags[:MOST_METRICS]
    warnings = list(warnings_about(trained, shown))
    warnings += baselines.warnings(groups) if baselines else []
    warnings += axis.warnings if axis else []
    if few := [group.label for group in trained if len(by_seed(group.finished)) < ENOUGH_SEEDS]:
        warnings.append(
            f"too few seeds to tell in {some(map(repr, few))}: an interval needs 2 finished "
            f"seeds and a verdict on a difference {ENOUGH_SEEDS}"
        )
    if TOTAL_RETURN in results and not all(
        _adds_up(result.group) for result in results[TOTAL_RETURN]
    ):
        warnings.append(f"{TOTAL_RETURN} is a plain sum, with a shared reward once for each agent")
    if hidden := tags[len(shown) :]:
        warnings.append(f"only the CSV files hold {some(hidden)}; choose others with --metric")
    left_out = [run for run in runs if run.problem]
    constraints = list(_constraint_results(trained, options.confidence))
    returns = {g: [*summarise(g, RETURN, options.confidence).values.values()] for g in groups}
    aggregate = Aggregate.of({g: x for g, x in returns.items() if x}, options.confidence)
    if aggregate and 1 < aggregate.seeds < LEAST_SEEDS:
        warnings.append(
            f"the intervals over envs are bootstrapped, and too narrow below {LEAST_SEEDS} seeds"
        )
    if tradeoff and len({frozenset(env_of(group).items()) for group in tradeoff.finals}) > 1:
        warnings.append(
            "the Pareto front compares groups with different env settings, which is fair only if"
            " those change the rewards and not the problem"
        )
    figures = results, shown, left_out, warnings, constraints, tradeoff, aggregate
    return Study(options, groups, baselines, axis, *figures)


def _baselines(groups: list[Group], options: Options) -> Baselines | None:
    """Unasked, the runs' own rule, if each group has but one."""
    if options.baseline is not None:
        return Baselines.find(groups, options.baseline)
    with suppress(Fault):
        if rules := [group for group in groups if group.is_rule]:
            return Baselines.among(groups, rules, "rule")
    return None


def _tradeoff(runs: list[Run], groups: list[Group], x: str, options: Options) -> Tradeoff:
    tag, confidence = matching_tags(runs, [x])[0], options.confidence
    finals = {g: final for g in groups if (final := summarise(g, tag, confidence).final)}
    if not finals:
        raise fault("report-input", f"--x {x} is logged in training only, and not in evaluation")
    bounds = (each.constraint for each in _constraint_results(groups, confidence))
    floors = [constraint.tag for constraint in bounds if constraint.sign < 0]
    return Tradeoff(tag, finals, [*floors, *matching_tags(runs, options.maximize)])


def _constraint_results(groups: list[Group], confidence: float) -> Iterator[ConstraintResult]:
    for group in (group for group in groups if group.finished):
        section = group.finished[0].config.get("constraints", {})
        with suppress(Fault):  # the file has been edited
            for each in constraints_in(typed_section(dict[str, Bounds], section, "constraints")):
                result = summarise(group, each.tag, confidence)
                yield ConstraintResult(group, each, list(result.values.values()), result.final)


def _names(
    runs: list[Run], groups: list[Group], axis: Axis | None, baselines: Baselines | None
) -> Iterator[str]:
    """All that a label may be given to."""
    yield from dict.fromkeys(tag for run in runs for tag in (*run.final, *run.history))
    yield from (group.label for group in groups)
    yield from [baselines.name] if baselines else []
    yield from [axis.key, *axis.values, *(line.label for line in axis.lines)] if axis else []


def default_tags(groups: list[Group]) -> list[str]:
    """The return and any gains from deviating, the env's metrics, then the other returns."""
    tags = sorted({tag for group in groups for run in group.runs for tag in run.final}, key=rank)
    env_tags = [tag for tag in tags if tag.startswith("env/")]
    returns = [tag for tag in tags if tag.startswith("return/")]
    # A lone policy's return repeats the headline, and a metric by policy is detail.
    returns = returns if len(returns) > 1 else []
    detail = [tag for tag in env_tags if tag.rpartition("/")[0] in env_tags]
    overall = [tag for tag in env_tags if tag not in detail] + [TOTAL_RETURN] * any(
        map(_adds_up, groups)
    )
    gains = [tag for tag in tags if tag.startswith(EXPLOIT_GAIN)]
    gains = [EXPLOIT_TOTAL, *gains] if gains else []
    return [*gains[:1], RETURN, *gains[1:], *overall, *returns, *detail]


def _adds_up(group: Group) -> bool:
    """Whether its agents are seen to earn their own rewards. A shared one must not count twice."""

    def shows_it(run: Run) -> bool:
        returns = [value for tag, value in run.final.items() if tag.startswith("return/")]
        earned = [value for value in returns if value]
        margin = 1e-5 * sum(map(abs, returns))
        is_each_agents = abs(sum(returns) - run.final.get(TOTAL_RETURN, math.inf)) <= margin
        return len(returns) > 1 and is_each_agents and len(set(earned)) == len(earned)

    return any(map(shows_it, group.finished))


def matching_tags(runs: list[Run], patterns: Sequence[str]) -> list[str]:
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
    groups: list[Group], baselines: Baselines | None, tag: str, confidence: float
) -> list[Result]:
    """Each group's result on one metric, with its difference from its baseline."""
    results = [summarise(group, tag, confidence) for group in groups]
    values_of = {result.group: result.values for result in results}
    for result in results if baselines else ():
        assert baselines
        baseline = baselines.of.get(result.group)
        if result.group in baselines.groups:
            result.verdict = "baseline"
        elif not baseline:
            result.verdict = "no match" if result.values else ""
        elif result.values and values_of[baseline]:
            _set_against(
                result, values_of[baseline], paired_seeds(result.group, baseline), confidence
            )
    results = [result for result in results if result.final or not result.group.is_rule]
    # A group may lack a metric, as when policy ids differ, but none may miss the headline.
    return [result for result in results if result.final or result.curve or tag == RETURN]


def _set_against(
    result: Result, theirs: dict[str, float], alike: set[str], confidence: float
) -> None:
    """Seeds that met the same episodes are paired, unless that would leave out half of them."""
    ours = result.values
    gaps = [ours[seed] - theirs[seed] for seed in ours if seed in alike and seed in theirs]
    seeds, most = sorted([len(ours), len(theirs)])
    if len(gaps) >= min(seeds, ENOUGH_SEEDS) and 2 * len(gaps) > most:
        result.difference, result.paired = statistics.estimate(gaps, confidence), len(gaps)
    else:
        result.difference = statistics.difference([*ours.values()], [*theirs.values()], confidence)
    result.verdict = statistics.verdict(result.difference, result.paired or seeds)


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
