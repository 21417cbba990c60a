"""A study as rows: rounded for people, and in full for CSV files."""

from __future__ import annotations

from collections.abc import Iterator

from runner.core.findings import brief
from runner.store.files import Row
from runner.studies.report.aggregate import THRESHOLDS, Aggregate
from runner.studies.report.groups import VERSION, Group, as_number, differing_keys
from runner.studies.report.statistics import rounded
from runner.studies.report.study import Study

MEAN_COLUMNS = 3  # of a metric's table, after the names; the rest compare with the baseline


def name_columns(study: Study) -> int:
    """How many columns of a metric's table say which group a row is about."""
    return 2 if study.axis and len(study.axis.lines) > 1 else 1


def metric_table(study: Study, tag: str) -> list[list[str]]:
    """A header and a row for each group, or nothing for a metric that evaluation lacks."""
    results, names, front = study.results[tag], name_columns(study), study.front(tag)
    if all(result.curve and not result.final for result in results):
        return []
    header = [study.labels(study.axis.key), "group"][:names] if study.axis else ["group"]
    rows = [[*header, "seeds", "mean", study.interval, "difference", study.interval, "verdict"]]
    for result in results:
        figures = [*rounded(result.final), *rounded(result.difference, "+")]
        *first, last = _names(study, result.group)[:names]
        rows.append(
            [
                *first,
                _with_caveats(last, result.group),
                str(len(result.values)),
                *figures,
                result.verdict,
            ]
        )
    rows = rows if study.baselines else [row[: names + MEAN_COLUMNS] for row in rows]
    marks = ["Pareto front", *("yes" * (result.group in front) for result in results)]
    return [[*row, mark] for row, mark in zip(rows, marks, strict=True)] if front else rows


def aggregate_tables(study: Study) -> dict[str, list[list[str]]]:
    """By their captions. Nothing, unless several methods have met several envs."""
    if not (aggregate := study.aggregate):
        return {}
    name, over = study.labels, f"over {aggregate.envs} envs"
    interval = study.interval.replace(" ", " bootstrap ")
    means = [[name(method), *rounded(x)] for method, x in aggregate.means.items()]
    pairs = [
        [f"{name(a)} over {name(b)}", *rounded(x)] for (a, b), x in aggregate.improvements.items()
    ]
    return {
        f"Interquartile mean {over}, of returns scaled from each env's worst run to its best": [
            ["method", "IQM", interval],
            *means,
        ],
        f"Probability of improvement {over}": [["methods", "probability", interval], *pairs],
    }


def aggregate_rows(aggregate: Aggregate) -> Iterator[Row]:
    """The rows of aggregate.csv, header first."""
    yield "statistic", "method", "against", "value", "low", "high"
    yield from (("iqm", method, "", *x) for method, x in aggregate.means.items())
    yield from (("improvement", *pair, *x) for pair, x in aggregate.improvements.items())
    for method, shares in aggregate.profiles.items():
        for threshold, x in zip(THRESHOLDS.round(2).tolist(), shares.T.tolist(), strict=True):
            yield "profile", method, threshold, *x


def _with_caveats(name: str, group: Group) -> str:
    caveats = "; ".join(group.caveats)
    return f"{name} ({caveats})" if caveats else name


def _names(study: Study, group: Group) -> list[str]:
    if not (axis := study.axis):
        return [study.labels(group.label)]
    line = axis.line_of(group)
    value = "any" if line.is_level else brief(group.setting(axis.key), 40)
    return [study.labels(value), study.labels(line.label)]


def constraint_table(study: Study) -> list[list[str]]:
    """A header and a row for each group's constraint, or nothing if there is none."""
    rows = [
        [
            *(_with_caveats(study.labels(each.group.label), each.group), str(each.constraint)),
            *(f"{each.seeds_within} of {len(each.values)}", *rounded(each.estimate), each.verdict),
        ]
        for each in study.constraints
    ]
    header = ["group", "constraint", "seeds within", "mean", study.interval, "verdict"]
    return [header, *rows] if rows else []


def left_out_table(study: Study) -> list[list[str]]:
    labels = {id(run): group.label for group in study.groups for run in group.runs}
    rows = [[str(run.folder), labels.get(id(run), ""), run.problem] for run in study.left_out]
    return [["folder", "group", "why"], *rows] if rows else []


def report_rows(study: Study) -> Iterator[Row]:
    """The rows of report.csv, header first."""
    keys = setting_columns(study)
    yield (
        *("group", "metric", "seeds", "runs_left_out", "confidence", "mean", "low", "high"),
        *("baseline", "difference", "difference_low", "difference_high", "verdict", "values"),
        *("episodes_cut", "episodes_skipped", "overruled", "warned", *keys),
        *("paired_seeds", "pareto_front"),
    )
    absent = ("", "", "")
    for tag, results in study.results.items():
        front = study.front(tag)
        for result in results:
            group, baselines = result.group, study.baselines
            baseline = group if study.is_baseline(group) else baselines and baselines.of.get(group)
            yield (
                *(group.label, tag, len(result.values), len(group.runs) - len(group.finished)),
                *(study.options.confidence, *(result.final or absent)),
                baseline.label if baseline else "",
                *(*(result.difference or absent), result.verdict),
                "; ".join(f"seed {seed}: {value!r}" for seed, value in result.values.items()),
                *(group.cut, group.skipped, group.overruled, group.warned),
                *(_setting(group, key) for key in keys),
                *(result.paired, int(group in front) if front else ""),
            )


def setting_columns(study: Study) -> list[str]:
    """The axis's key, and every other that varies."""
    names = ["name"] if len({g.setting("name") for g in study.groups}) > 1 else []
    axis = [study.axis.key] if study.axis else []
    return list(dict.fromkeys([*axis, *names, *differing_keys(study.groups)]))


def _setting(group: Group, key: str) -> object:
    text = group.settings.get(key, "")
    if as_number(text) is None or key == "name" or key.startswith(VERSION):
        return text
    return int(text) if text.lstrip("-").isdigit() else float(text)


def curve_rows(study: Study) -> Iterator[Row]:
    """The rows of curves.csv, header first."""
    yield "group", "metric", "steps", "seeds", "mean", "low", "high"
    for tag, results in study.results.items():
        for result in results:
            if curve := result.curve:
                columns = curve.steps.astype(int), curve.seeds, curve.mean, curve.low, curve.high
                for point in zip(*(column.tolist() for column in columns), strict=True):
                    yield result.group.label, tag, *point
