"""A study as one HTML file with no scripts and nothing to fetch."""

from __future__ import annotations

import html
from base64 import b64encode

from runner.data.findings import printable
from runner.reporting import tables
from runner.reporting.groups import differing_keys
from runner.reporting.statistics import ENOUGH_SEEDS
from runner.reporting.study import Study

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2127; background: white;
       max-width: 1160px; margin: 2rem auto; padding: 0 1.25rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; margin-bottom: 0 }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; padding-top: 1rem; border-top: 1px solid #d5d9de }
p, summary { color: #505a66; margin: .4rem 0 }
a { color: #0065a0; margin-right: 1rem }
.warning { color: inherit; background: #fff6e0; border-left: 4px solid #e69f00;
           padding: .4rem .8rem }
.table { overflow-x: auto; margin: .5rem 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1.75rem .25rem 0; text-align: left; border-bottom: 1px solid #e8eaed }
th { font-size: .85rem; color: #505a66 }
.figures :is(th, td):not(:first-child) { text-align: right; white-space: nowrap }
.charts { display: grid; grid-template-columns: 1fr 1fr; gap: .5rem 2rem; align-items: start }
.charts img { width: 100% }
.charts .curves { grid-row: span 2 }
@media (max-width: 800px) { .charts { display: block } }
</style>
"""
CAPTIONS = {
    "curves": "learning curves",
    "final": "final evaluation",
    "difference": "difference from the baseline",
}


def render(study: Study, title: str, pictures: dict[str, dict[str, bytes]]) -> str:
    """The page's HTML. `pictures` holds the SVGs by tag and chart."""
    finished = sum(len(group.finished) for group in study.groups)
    counts = f"Groups: {len(study.groups)}. Finished runs: {finished}."
    if study.left_out:
        counts += f" Left out: {len(study.left_out)}."
    if study.baseline:
        counts += f" Baseline: {study.baseline.label}."
    links = [f'<a href="#metric-{n}">{text(tag)}</a>' for n, tag in enumerate(study.shown)]
    parts = [HEAD, f"<title>{text(title)}</title>", f"<h1>{text(title)}</h1>"]
    parts += [f"<p>{text(counts)}</p>", f"<nav>{' '.join(links)}</nav>"]
    parts += [f'<p class="warning">{text(warning)}</p>' for warning in study.warnings]
    if study.left_out:
        parts += ["<h2>Runs left out</h2>", table(tables.left_out_table(study))]
    for n, tag in enumerate(study.shown):
        parts += [f'<h2 id="metric-{n}">{text(tag)}</h2>', *metric(study, tag, pictures[tag])]
    if keys := differing_keys(study.groups):
        rows = [[key, *(group.setting(key) for group in study.groups)] for key in keys]
        header = ["setting", *(group.label for group in study.groups)]
        parts += ["<h2>Settings that differ</h2>", table([header, *rows])]
    parts += ["<h2>How to read this</h2>", f"<p>{text(method(study))}</p>", "</html>\n"]
    return "\n".join(parts)


def metric(study: Study, tag: str, pictures: dict[str, bytes]) -> list[str]:
    """The HTML of one metric's section: its table, its charts and each seed's value."""
    images = [
        f'<img class="{chart}" alt="{text(tag)}: {CAPTIONS[chart]}" '
        f'src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'
        for chart, svg in pictures.items()
    ]
    parts = [table(tables.metric_table(study, tag), "figures")]
    parts += ['<div class="charts">', *images, "</div>"]
    if values := [
        [result.group.label, seed, f"{value:.6g}"]
        for result in study.results[tag]
        for seed, value in result.values.items()
    ]:
        seeds = table([["group", "seed", "value"], *values], "figures")
        parts.append(f"<details><summary>Each seed's value</summary>{seeds}</details>")
    return parts


def method(study: Study) -> str:
    """The paragraph that says how the figures were worked out."""
    return (
        f"Each seed is one sample. Tables give the final evaluation's mean and its Student-t "
        f"{study.interval}; differences have Welch's interval. A verdict needs {ENOUGH_SEEDS} "
        "seeds on both sides. 'Cannot tell' means that the interval includes zero, not that the "
        "groups are equal. Intervals are not corrected for the number of comparisons. Curves "
        "come from training episodes; they are dotted where only some seeds have data, and a "
        "dashed level line is a group that did not train."
    )


def table(rows: list[list[str]], css_class: str = "") -> str:
    """An HTML table whose first row is its header."""
    lines = [
        "".join(f"<td>{text(cell)}</td>" if n else f"<th>{text(cell)}</th>" for cell in row)
        for n, row in enumerate(rows)
    ]
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="table {css_class}"><table>{body}</table></div>' if rows else ""


def text(value: str) -> str:
    """Users' text, made safe for HTML."""
    return html.escape(printable(value))
