"""A study's charts: a PDF of each for papers, and the same as SVG for the page."""

from __future__ import annotations

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from runner.data.findings import brief, printable
from runner.reporting.statistics import Estimate
from runner.reporting.study import Result, Study

WIDTH = 5.5  # inches: a one-column paper's text
# Okabe and Ito's palette, which colour-blind readers can tell apart. Grey is the baseline's.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = ["", "o", "s", "^", "D"]  # for curves, once the colours run out
STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "font.size": 8.5,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",  # so that browsers supply the characters that our font lacks
    "svg.hashsalt": "report",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
}


def write_charts(study: Study, folder: Path) -> dict[str, dict[str, bytes]]:
    """Write the PDFs in place of an earlier report's, and return SVGs by tag and chart."""
    folder.mkdir(exist_ok=True)
    for chart in ("final", "difference", "curves"):
        for stale in folder.glob(f"*.{chart}.pdf"):
            stale.unlink()
    pictures: dict[str, dict[str, bytes]] = {tag: {} for tag in study.shown}
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for tag, stem in zip(study.shown, file_stems(study.shown), strict=True):
            for chart, figure in figures(study, tag):
                figure.savefig(folder / f"{stem}.{chart}.pdf", metadata={"CreationDate": None})
                figure.set_layout_engine("none")  # laying out is the slow part, and is done
                svg = io.BytesIO()
                figure.savefig(svg, format="svg", metadata={"Date": None})
                pictures[tag][chart] = svg.getvalue()
    return pictures


def file_stems(tags: list[str]) -> list[str]:
    """Distinct names that every file system and LaTeX take."""
    stems: list[str] = []
    for tag in tags:
        stem = base = re.sub(r"[^a-z0-9]+", "-", tag.lower())[:60].strip("-") or "metric"
        number = 1
        while stem in stems:
            number += 1
            stem = f"{base}-{number}"
        stems.append(stem)
    return stems


def figures(study: Study, tag: str) -> Iterator[tuple[str, Figure]]:
    """The name and figure of each chart that the study has data for on that metric."""
    results, name = study.results[tag], brief(printable(tag), 50)
    if curved := [result for result in results if result.curve and not result.flat]:
        flat = [result for result in results if result.curve and result.flat]
        yield "curves", curves(study, curved + flat, name)
    if scored := [result for result in results if result.final]:
        figure, axes = rows(scored, f"{name}\nmean, {study.interval} and each seed")
        for row, result in enumerate(scored):
            values = sorted(result.values.values())
            heights = row + 0.2 + np.arange(len(values)) % 3 * 0.07  # so that ties show
            axes.scatter(values, heights, s=11, color=colour(study, result), alpha=0.55, lw=0)
            interval(axes, row, result.final, colour(study, result))
        yield "final", figure
    if study.baseline and (compared := [result for result in results if result.difference]):
        baseline = brief(study.baseline.label, 36)
        figure, axes = rows(compared, f"{name}\nminus {baseline}, {study.interval}")
        axes.axvline(0, color="#666666", linewidth=0.9)
        for row, result in enumerate(compared):
            interval(axes, row, result.difference, colour(study, result))
        yield "difference", figure


def rows(results: list[Result], caption: str) -> tuple[Figure, Axes]:
    """An empty chart with a labelled row for each group."""
    labels = [wrap(result.group.label, 30) for result in results]
    row_height = 0.16 + 0.15 * max(label.count("\n") + 1 for label in labels)
    figure = Figure((WIDTH, 0.85 + row_height * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.4, -0.5), xlabel=caption)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    return figure, axes


def interval(axes: Axes, row: int, estimate: Estimate | None, colour: str) -> None:
    """Draw a mean and its interval in that row."""
    if estimate:
        axes.plot(estimate[1:], [row, row], color=colour, marker="|", linewidth=1.6)
        axes.plot(estimate.mean, row, "o", color=colour, markersize=5)


def curves(study: Study, results: list[Result], name: str) -> Figure:
    """The learning curves of the groups, each a mean over seeds with its band."""
    labels = [wrap(result.group.label, 70) for result in results]
    columns = max(1, min(4, len(labels), 76 // (max(map(len, labels)) + 6)))
    legend_lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure = Figure((WIDTH, 2.8 + 0.18 * legend_lines), layout="constrained")
    axes, lines = figure.subplots(), []
    for result in results:
        assert result.curve
        curve, ink = result.curve, colour(study, result)
        band: dict[str, Any] = {"color": ink, "alpha": 0.16, "linewidth": 0}
        if result.flat:
            lines.append(axes.axhline(curve.mean[0], color=ink, linestyle="--", linewidth=1.2))
            if curve.seeds[0] > 1:
                axes.axhspan(curve.low[0], curve.high[0], **band)
            continue
        # Where some seeds have stopped, the mean is of the rest: dotted, and with no band.
        full = curve.seeds == curve.seeds.max()
        marker = MARKERS[study.groups.index(result.group) // len(COLOURS) % len(MARKERS)]
        axes.plot(curve.steps, curve.mean, color=ink, linestyle=":", linewidth=1)
        axes.fill_between(curve.steps, curve.low, curve.high, where=full, **band)
        marks = {"marker": marker, "markevery": 0.12} if full.sum() > 1 else {"marker": "o"}
        solid = np.where(full, curve.mean, np.nan)
        lines += axes.plot(curve.steps, solid, color=ink, linewidth=1.4, markersize=3.5, **marks)
    axes.set(xlabel=f"env steps (bands: {study.interval} of the mean)", ylabel=name)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid()
    legend = figure.legend(lines, ["-"] * len(lines), loc="outside lower center", ncols=columns)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # passed directly, a label that starts with _ may be dropped
    return figure


def colour(study: Study, result: Result) -> str:
    if result.group is study.baseline:
        return "#666666"
    return COLOURS[study.groups.index(result.group) % len(COLOURS)]


def wrap(label: str, width: int) -> str:
    return textwrap.fill(label, width, max_lines=6, placeholder=" ...")
