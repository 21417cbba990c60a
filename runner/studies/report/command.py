"""The `report` command: the files that it writes, and what it prints."""

from __future__ import annotations

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from runner.core.findings import fault, printable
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
        folder.mkdir(parents=True, exist_ok=True)
        tables.write_csv(folder / "report.csv", tables.report_rows(study))
        tables.write_csv(folder / "curves.csv", tables.curve_rows(study))
        (folder / "report.tex").write_text(latex.render(study), encoding="utf-8")
        pictures = charts.write_charts(study, folder / CHARTS)
        html = page.render(study, title, pictures)
        (folder / "report.html").write_text(html, encoding="utf-8")
    except OSError as error:
        raise fault(
            "report-output",
            f"cannot write {error.filename or folder}: {error.strerror}",
            help="close it if another program has it open, or name a writable folder with --out",
        ) from error


def show(study: Study, folder: Path) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # in a file, a row stays on one line

    def text(value: str, style: str = "") -> Text:
        # Text, or rich would read "[red]" as markup. A pipe on Windows may not take UTF-8.
        encoded = printable(value).encode(console.encoding, "backslashreplace")
        return Text(encoded.decode(console.encoding), style)

    def print_table(header: list[str], body: list[list[str]], names: int) -> None:
        """Only the first `names` columns wrap."""
        columns = [Column(text(n), overflow="fold", min_width=8) for n in header[:names]]
        columns += [Column(name, justify="right", no_wrap=True) for name in header[names:]]
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for row in body:
            table.add_row(*map(text, row))
        console.print(table, "", crop=False)

    names = tables.name_columns(study)
    for tag in study.shown:
        if rows := tables.metric_table(study, tag):
            console.print(text(study.labels(tag), "bold"))
            for header, *body in fitted(rows, names, console.width):
                print_table(header, body, names)
    if rows := tables.constraint_table(study):
        console.print(text("constraints", "bold"))
        print_table(rows[0], rows[1:], names=2)
    left_out = dict.fromkeys(f"left out: {run.folder} ({run.problem})" for run in study.left_out)
    lines = [text(line, "yellow") for line in left_out]
    lines += [text(f"warning: {warning}", "yellow") for warning in study.warnings]
    if len(study.groups) > 1 and not study.baselines:
        first = study.axis.lines[0] if names > 1 and study.axis else study.groups[0]
        lines.append(text(f'for differences, add e.g. --baseline "{first.label}"'))
    files = f"report.tex, report.csv, curves.csv and {CHARTS}"
    lines.append(text(f"wrote {folder / 'report.html'}, {files}"))
    for line in lines:
        console.print(line, soft_wrap=True)


def fitted(rows: list[list[str]], names: int, width: int) -> list[list[list[str]]]:
    """The table, or its means and its differences apart if together they are too wide."""
    needed = sum(max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    means = names + tables.MEAN_COLUMNS
    differences = [row[:names] + row[means:] for row in rows]
    if needed <= width or len(differences[0]) == names:
        return [rows]
    return [[row[:means] for row in rows], differences]
