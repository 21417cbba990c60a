"""The `report` command: the files that it writes, and what it prints."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from runner.core.findings import Fault, fault, printable, some
from runner.core.text_table import table
from runner.process.console import Console
from runner.store.files import write_csv, write_text, writing
from runner.studies.report import charts, latex, page, tables
from runner.studies.report.runs import find_runs
from runner.studies.report.study import Options, Study, make_study

CHARTS = "report-charts"


def report_runs(folders: list[Path], options: Options, out: Path | None = None) -> Path:
    """Writes the report into `out` or the first folder, prints its tables, and returns its page."""
    confidence = options.confidence
    if not 0 < confidence < 1:
        message = f"--confidence must lie between 0 and 1, not {confidence:g}"
        raise fault("report-input", message, help="for a 95% interval, pass --confidence 0.95")
    if not folders:
        raise fault("report-input", "a report needs at least one folder")
    study = make_study(find_runs(folders), options)
    out = out or folders[0]
    write(study, out, f"Report on {folders[0].resolve().name}")
    show(study, out)
    return out / "report.html"


def write(study: Study, folder: Path, title: str) -> None:
    try:
        write_csv(folder / "report.csv", tables.report_rows(study))
        write_csv(folder / "curves.csv", tables.curve_rows(study))
        if study.aggregate:
            write_csv(folder / "aggregate.csv", tables.aggregate_rows(study.aggregate))
        write_text(folder / "report.tex", latex.render(study))
        with writing(folder / CHARTS):
            if not study.aggregate:  # an earlier report's would pass for this one's
                (folder / "aggregate.csv").unlink(missing_ok=True)
            pictures = charts.write_charts(study, folder / CHARTS)
        write_text(folder / "report.html", page.render(study, title, pictures))
    except Fault as refusal:
        help = "close it if another program has it open, or name a writable folder with --out"
        raise fault("report-output", refusal.findings[0].message, help=help) from refusal


def show(study: Study, folder: Path) -> None:
    say, names = Console().say, tables.name_columns(study)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for tag in study.shown:
        if rows := tables.metric_table(study, tag):
            say(study.labels(tag))
            for header, *body in fitted(rows, names, width):
                say(table(header, body) + "\n")
    if rows := tables.constraint_table(study):
        say(f"constraints\n{table(rows[0], rows[1:])}\n")
    for caption, (header, *body) in tables.aggregate_tables(study).items():
        say(f"{caption}\n{table(header, body)}\n")
    lines = [*dict.fromkeys(f"left out: {run.folder} ({run.problem})" for run in study.left_out)]
    lines += [f"warning: {warning}" for warning in study.warnings]
    if (tradeoff := study.tradeoff) and (
        lower := [tag for tag in study.shown if not tradeoff.is_maximized(tag)]
    ):
        lines.append(
            f"the fronts take less of {some(lower, 6)} to be better; else add --maximize TAG"
        )
    if len(study.groups) > 1 and not study.baselines:
        first = study.axis.lines[0] if names > 1 and study.axis else study.groups[0]
        lines.append(f'for differences, add e.g. --baseline "{first.label}"')
    lines.append(f"wrote {folder / 'report.html'}, report.tex, the CSV files and {CHARTS}")
    for line in lines:
        say(printable(line))


def fitted(rows: list[list[str]], names: int, width: int) -> list[list[list[str]]]:
    """The table, or its means and its differences apart if together they are too wide."""
    needed = sum(max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    means = names + tables.MEAN_COLUMNS
    differences = [row[:names] + row[means:] for row in rows]
    if needed <= width or len(differences[0]) <= names + 1:
        return [rows]
    return [[row[:means] for row in rows], differences]
