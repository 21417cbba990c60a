"""A study's charts: a PDF of each for papers, and the same as SVG for the page."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from runner.core.findings import brief
from runner.studies.report import drawing
from runner.studies.report.aggregate import THRESHOLDS, Aggregate
from runner.studies.report.axis import Axis
from runner.studies.report.drawing import GREY, WIDTH, wrap
from runner.studies.report.groups import Group, as_number
from runner.studies.report.rules import NAME
from runner.studies.report.statistics import BINS, Estimate
from runner.studies.report.study import Result, Study
from runner.studies.report.tradeoffs import Tradeoff

KINDS = ("final", "difference", "curves", "x", "x-difference", "iqm", "profile")
AGGREGATE = "aggregate"
LOG_SPAN = 50  # the ratio of an axis's ends, from which on it is logarithmic
MOST_TICKS = 12  # at the values themselves


def write_charts(study: Study, folder: Path) -> dict[str, dict[str, bytes]]:
    """Write the PDFs in place of an earlier report's, and return SVGs by tag and chart."""
    folder.mkdir(exist_ok=True)
    for chart in KINDS:
        for stale in folder.glob(f"*.{chart}.pdf"):
            stale.unlink()
    charts = {tag: figures(study, tag) for tag in study.shown}
    charts |= {AGGREGATE: over_envs(study, study.aggregate)} if study.aggregate else {}
    with drawing.our_style():
        return {
            name: {
                chart: drawing.save(figure, folder / f"{stem}.{chart}.pdf")
                for chart, figure in charts[name]
            }
            for name, stem in zip(charts, drawing.file_stems([*charts]), strict=True)
        }


def figures(study: Study, tag: str) -> Iterator[tuple[str, Figure]]:
    """The name and figure of each chart that the study has data for on that metric."""
    results, name = study.results[tag], brief(study.labels(tag), 50)
    finals = study.finals(tag)
    differences = {result.group: result.difference for result in results if result.difference}
    minus = f"minus {brief(study.labels(study.baselines.name), 36)}" if study.baselines else ""
    if study.tradeoff and study.front(tag):
        yield "x", against_metric(study, study.tradeoff, tag)
    if study.axis and finals:
        yield "x", along_axis(study, study.axis, finals, name)
    if study.axis and differences:
        figure = along_axis(study, study.axis, differences, f"{name}\n{minus}")
        figure.axes[0].axhline(0, color=GREY, linewidth=0.9)
        yield "x-difference", figure
    if curved := [result for result in results if result.curve and not result.flat]:
        flat = [result for result in results if result.curve and result.flat]
        yield "curves", curves(study, curved + flat, name)
    if scored := [result for result in results if result.final]:
        figure, axes = rows(
            study, [r.group.label for r in scored], f"{name}\nmean, {study.interval} and each seed"
        )
        for row, result in enumerate(scored):
            values, colour = sorted(result.values.values()), look(study, result.group)["color"]
            heights = row + 0.2 + np.arange(len(values)) % 3 * 0.07  # so that ties show
            axes.scatter(values, heights, s=11, color=colour, alpha=0.55, lw=0)
            interval(axes, row, result.final, colour)
        yield "final", figure
    if compared := [result for result in results if result.difference]:
        figure, axes = rows(
            study, [r.group.label for r in compared], f"{name}\n{minus}, {study.interval}"
        )
        axes.axvline(0, color=GREY, linewidth=0.9)
        for row, result in enumerate(compared):
            interval(axes, row, result.difference, look(study, result.group)["color"])
        yield "difference", figure


def rows(study: Study, names: list[str], caption: str) -> tuple[Figure, Axes]:
    """An empty chart with a labelled row for each group."""
    labels = [wrap(study.labels(name), 30) for name in names]
    row_height = 0.16 + 0.15 * max(label.count("\n") + 1 for label in labels)
    figure = Figure((WIDTH, 0.85 + row_height * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.4, -0.5), xlabel=caption)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    axes.locator_params(axis="x", nbins=5)  # the labels leave too little room for more
    return figure, axes


def interval(axes: Axes, row: int, estimate: Estimate | None, colour: str) -> None:
    """Draw a mean and its interval in that row."""
    if estimate:
        axes.plot(estimate[1:], [row, row], color=colour, marker="|", linewidth=1.6)
        axes.plot(estimate.mean, row, "o", color=colour, markersize=5)


def curves(study: Study, results: list[Result], name: str) -> Figure:
    """The learning curves of the groups, each a mean over seeds with its band."""
    figure = Figure((WIDTH, 2.8), layout="constrained")
    axes, lines = figure.subplots(), []
    for number, result in enumerate(results):
        assert result.curve
        curve, markers = result.curve, drawing.spaced_markers(number, len(results))
        style = look(study, result.group)
        band = drawing.band(style["color"], len(results))
        if result.flat:
            estimate = Estimate(curve.mean[0], curve.low[0], curve.high[0])
            lines.append(level(axes, estimate, style | markers, band))
            continue
        # Where some seeds have stopped, the mean is of the rest: dotted, and with no band.
        full = curve.seeds == curve.seeds.max()
        axes.plot(curve.steps, curve.mean, color=style["color"], linestyle=":", linewidth=1)
        axes.fill_between(curve.steps, curve.low, curve.high, where=full, **band)
        solid = np.where(full, curve.mean, np.nan)
        lines += axes.plot(curve.steps, solid, **style, **(markers if full.sum() > 1 else {}))
    widths = {f"{r.curve.bin_width:,.0f}" for r in results if r.curve and r.curve.bin_width}
    bins = f"bins of {min(widths)} steps" if len(widths) == 1 else f"{BINS} bins of steps"
    means = f"means within {bins}; " * bool(widths)
    axes.set(xlabel=f"env steps ({means}bands: {study.interval} of the mean)", ylabel=name)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid()
    return drawing.with_legend(lines, [study.labels(r.group.label) for r in results], figure)


def against_metric(study: Study, tradeoff: Tradeoff, tag: str) -> Figure:
    """A point for each group, with its intervals on both metrics. A line joins the Pareto front."""
    figure = Figure((WIDTH, 3.2), layout="constrained")
    axes, xs, ys, front = figure.subplots(), tradeoff.finals, study.finals(tag), study.front(tag)
    groups, drawn = [group for group in ys if group in xs], []
    for group in groups:
        x, y, style = xs[group], ys[group], look(study, group)
        for bar in ((x[1:], [y.mean] * 2), ([x.mean] * 2, y[1:])):
            axes.plot(*bar, color=style["color"], linewidth=0.9)
        drawn += axes.plot(x.mean, y.mean, linestyle="", zorder=3, **style)
    places = [[each[group].mean for group in front] for each in (xs, ys)]
    drawn += axes.plot(*places, "o:k", linewidth=0.9, markersize=11, fillstyle="none")
    across, up = (
        f"{brief(study.labels(each), 40)} ({tradeoff.direction(each)})"
        for each in (tradeoff.tag, tag)
    )
    axes.set(xlabel=f"{across}; bars: {study.interval}", ylabel=wrap(up, 40))
    axes.margins(0.08)
    axes.grid()
    labels = [study.labels(group.label) for group in groups]
    return drawing.with_legend(drawn, [*labels, "Pareto front"], figure)


def over_envs(study: Study, aggregate: Aggregate) -> Iterator[tuple[str, Figure]]:
    """The methods' interquartile means, and their performance profiles."""
    names, scaled = list(aggregate.means), "scaled return (0: an env's worst run, 1: its best)"
    caption = f"interquartile mean over {aggregate.envs} envs, {study.interval}\n{scaled}"
    looks = [drawing.look(n, GREY if name == NAME else None) for n, name in enumerate(names)]
    figure, axes = rows(study, names, caption)
    for row, name in enumerate(names):
        interval(axes, row, aggregate.means[name], looks[row]["color"])
    yield "iqm", figure
    figure = Figure((WIDTH, 2.8), layout="constrained")
    axes, drawn = figure.subplots(), []
    for number, (share, low, high) in enumerate(aggregate.profiles.values()):
        style = looks[number] | drawing.spaced_markers(number, len(names))
        axes.fill_between(THRESHOLDS, low, high, **drawing.band(style["color"], len(names)))
        drawn += axes.plot(THRESHOLDS, share, **style)
    axes.set(xlabel=f"{scaled}; bands: {study.interval}", ylabel="share of runs above it")
    axes.grid()
    yield "profile", drawing.with_legend(drawn, list(map(study.labels, names)), figure)


def along_axis(study: Study, axis: Axis, estimates: dict[Group, Estimate], name: str) -> Figure:
    """Each line's means against the axis's setting, with their band."""
    figure = Figure((WIDTH, 2.8), layout="constrained")
    axes, drawn, labels = figure.subplots(), [], []
    places = _places(axes, axis, study)
    for number, line in enumerate(axis.lines):
        if not (groups := [group for group in line.groups if group in estimates]):
            continue
        style = drawing.look(number, GREY if all(map(study.is_baseline, groups)) else None)
        band = drawing.band(style["color"], len(axis.lines))
        labels.append(study.labels(line.label))
        if line.is_level:
            markers = drawing.spaced_markers(number, len(axis.lines))
            drawn.append(level(axes, estimates[groups[0]], style | markers, band))
            continue
        x = [places[group.setting(axis.key)] for group in groups]
        mean, low, high = np.array([estimates[group] for group in groups]).T
        axes.fill_between(x, low, high, **band)
        if np.isfinite(low).sum() < max(2, len(low)):  # a band needs a neighbour
            axes.vlines(x, low, high, color=style["color"], linewidth=0.8)
        drawn += axes.plot(x, mean, **style)
    key = brief(study.labels(axis.key), 50)
    axes.set(xlabel=f"{key} (bands: {study.interval} over seeds)", ylabel=name)
    axes.grid()
    return drawing.with_legend(drawn, labels, figure) if len(axis.lines) > 1 else figure


def _places(axes: Axes, axis: Axis, study: Study) -> dict[str, float]:
    """Where each value lies. Sets the scale and the ticks to match."""
    numbers = [number for value in axis.values if (number := as_number(value)) is not None]
    if not numbers or len(numbers) < len(axis.values):
        texts = [wrap(study.labels(value), max(8, 70 // len(axis.values))) for value in axis.values]
        axes.set_xticks(range(len(texts)), texts)
        return {value: place for place, value in enumerate(axis.values)}
    is_log = numbers[0] > 0 and numbers[-1] / numbers[0] >= LOG_SPAN
    axes.set_xscale("log" if is_log else "linear")
    spots = np.log(numbers) if is_log else np.array(numbers)
    if (np.diff(spots) >= np.ptp(spots) / MOST_TICKS).all():
        axes.set_xticks(numbers, [f"{number:g}" for number in numbers])
        axes.minorticks_off()
    return dict(zip(axis.values, numbers, strict=True))


def level(axes: Axes, estimate: Estimate, style: dict[str, Any], band: dict[str, Any]) -> Any:
    """A dashed line across the chart, with its band."""
    if np.isfinite(estimate.low):
        axes.axhspan(estimate.low, estimate.high, **band)
    line = axes.axhline(estimate.mean, linestyle="--", **style)
    line.set_data(np.linspace(0, 1, 50), np.full(50, estimate.mean))  # room for its markers
    return line


def look(study: Study, group: Group) -> dict[str, Any]:
    return drawing.look(study.groups.index(group), GREY if study.is_baseline(group) else None)
