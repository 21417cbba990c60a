"""A study as rows: rounded for people, and in full in CSV files."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.data.findings import printable
from runner.reporting.statistics import Estimate
from runner.reporting.study import Study

Row = Sequence[object]
MEAN_COLUMNS = 4  # of a metric's table; the rest compare with the baseline


def metric_table(study: Study, tag: str) -> list[list[str]]:
    """A header and a row for each group, or nothing for a metric that evaluation lacks."""
    results = study.results[tag]
    if all(result.curve and not result.final for result in results):
        return []
    rows = [["group", "seeds", "mean", study.interval, "difference", study.interval, "verdict"]]
    for result in results:
        figures = [*rounded(result.final), *rounded(result.difference, "+")]
        cut = f" (episodes cut: {result.group.cut})" if result.group.cut else ""
        rows.append([result.group.label + cut, str(len(result.values)), *figures, result.verdict])
    return rows if study.baseline else [row[:MEAN_COLUMNS] for row in rows]


def rounded(estimate: Estimate | None, sign: str = "") -> tuple[str, str]:
    """The texts of a mean and of its interval."""
    if estimate is None:
        return "", ""
    mean, low, high = (number(value, estimate.high - estimate.mean, sign) for value in estimate)
    return mean, "one seed" if math.isnan(estimate.low) else f"[{low}, {high}]"


def number(value: float, error: float, sign: str = "") -> str:
    """The value to the second digit of its error, or to four digits where that is no guide."""
    if not (1e-6 < error < 1e9):
        return f"{value:{sign}.4g}"
    return f"{value:{sign}z.{max(0, 1 - math.floor(math.log10(error)))}f}"


def left_out_table(study: Study) -> list[list[str]]:
    labels = {run.folder: group.label for group in study.groups for run in group.runs}
    rows = [[str(run.folder), labels.get(run.folder, ""), run.problem] for run in study.left_out]
    return [["folder", "group", "why"], *rows] if rows else []


def report_rows(study: Study) -> Iterator[Row]:
    """The rows of report.csv, header first."""
    yield (
        *("group", "metric", "seeds", "runs_left_out", "confidence", "mean", "low", "high"),
        *("baseline", "difference", "difference_low", "difference_high", "verdict", "values"),
        "episodes_cut",
    )
    absent = ("", "", "")
    for tag, results in study.results.items():
        for result in results:
            group = result.group
            yield (
                *(group.label, tag, len(result.values), len(group.runs) - len(group.finished)),
                *(study.confidence, *(result.final or absent)),
                study.baseline.label if study.baseline else "",
                *(*(result.difference or absent), result.verdict),
                "; ".join(f"seed {seed}: {value!r}" for seed, value in result.values.items()),
                group.cut,
            )


def curve_rows(study: Study) -> Iterator[Row]:
    """The rows of curves.csv, header first."""
    yield "group", "metric", "steps", "seeds", "mean", "low", "high"
    for tag, results in study.results.items():
        for result in results:
            if curve := result.curve:
                columns = curve.steps.astype(int), curve.seeds, curve.mean, curve.low, curve.high
                for point in zip(*(column.tolist() for column in columns), strict=True):
                    yield result.group.label, tag, *point


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    # Without a byte order mark, Excel reads UTF-8 as the local code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(map(cell, row) for row in rows)


def cell(value: object) -> object:
    """A value for a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return "" if isinstance(value, float) and math.isnan(value) else value
