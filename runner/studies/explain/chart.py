"""A chart of `explain` as data, from which both its drawing and its CSV file are made."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from runner.store.files import Row
from runner.studies.report import drawing
from runner.studies.report.drawing import GREY, WIDTH, wrap
from runner.studies.report.labels import Labels

MOST_MARKERS = 20  # on a line that has one at each point
ABREAST = 3  # panels, where they share their vertical axis


@dataclass(frozen=True)
class Series:
    """One line in one panel. Each array has an entry for each point."""

    panel: str  # what is on its vertical axis
    line: str  # its seed or its agent
    x: np.ndarray
    y: np.ndarray
    samples: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None
    is_reference: bool = False  # free play, beside play with a forced move


@dataclass(frozen=True)
class Chart:
    """Panels over one horizontal axis."""

    name: str  # of its files
    caption: str
    x: str
    lines_are: str  # seed or agent
    series: list[Series]
    # The label, if the panels' vertical axes are one. Their names are then titles.
    shared_y: str = ""
    bars: bool = False  # at the mean of the lines, which are then only markers
    visits: tuple[np.ndarray, float, np.ndarray] | None = None  # bars' middles, width and shares
    vertical_line: float | None = None
    title: str = ""

    def rows(self) -> Iterator[Row]:
        has_references = any(series.is_reference for series in self.series)
        play = ["play"] * has_references
        yield self.lines_are, "quantity", *play, self.x, "value", "low", "high", "samples"
        for series in self.series:
            play = ["free" if series.is_reference else "forced"] * has_references
            low, high = series.band or [np.full(len(series.x), np.nan)] * 2
            columns = (
                column.tolist() for column in (series.x, series.y, low, high, series.samples)
            )
            for point in zip(*columns, strict=True):
                yield series.line, series.panel, *play, *point

    def figure(self, labels: Labels) -> Figure:
        panels = list(dict.fromkeys(series.panel for series in self.series))
        lines = list(dict.fromkeys(series.line for series in self.series))
        columns = min(ABREAST, len(panels)) if self.shared_y else 1
        rows = math.ceil(len(panels) / columns)
        figure = Figure((WIDTH, 2.6 if rows == 1 else 0.5 + 1.25 * rows), layout="constrained")
        grid = figure.subplots(
            rows, columns, sharex=True, sharey=bool(self.shared_y), squeeze=False
        )
        drawn: dict[str, Artist] = {}
        for axes, panel in zip(grid.flat, panels, strict=False):
            own = [series for series in self.series if series.panel == panel]
            self._draw_background(axes, own)
            for series in own:
                artist = self._draw(axes, series, lines.index(series.line), len(lines))
                drawn |= {} if series.is_reference else {series.line: artist}
            axes.set(**{"title" if self.shared_y else "ylabel": wrap(labels(panel), 24)})
        for number in range(len(panels), grid.size):
            grid.flat[number].remove()
            grid.flat[number - columns].tick_params(labelbottom=True)
        grid[-1, min(1, (len(panels) - 1) % columns)].set_xlabel(wrap(labels(self.x), 40))
        if self.shared_y:
            grid[rows // 2, 0].set_ylabel(self.shared_y)
        if self.title:
            grid[0, 0].set_title(labels.of_parts(self.title))
        if len(drawn) < 2:
            return figure
        names = [f"seed {line}" if self.lines_are == "seed" else labels(line) for line in drawn]
        return drawing.with_legend(list(drawn.values()), names, figure)

    def _draw_background(self, axes: Axes, own: list[Series]) -> None:
        axes.grid(axis="y")
        x = np.concatenate([series.x for series in own])
        if (x == x.round()).all():
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        if self.bars:
            width = 0.8 * np.diff(own[0].x).min() if len(own[0].x) > 1 else 0.8
            axes.bar(own[0].x, np.mean([series.y for series in own], 0), width, color="#c8ced4")
        if self.visits:
            middle, width, share = self.visits
            for left, right, top in zip(middle - width / 2, middle + width / 2, share, strict=True):
                axes.axvspan(left, right, 0, 0.3 * top / share.max(), color="#dde1e5", linewidth=0)
        if self.vertical_line is not None:
            axes.axvline(self.vertical_line, color=GREY, linewidth=0.8, linestyle=":")

    def _draw(self, axes: Axes, series: Series, number: int, lines: int) -> Artist:
        style = drawing.look(number)
        if series.is_reference:
            style |= {
                "linestyle": "--",
                "linewidth": 0.9,
                "marker": "" if len(series.x) > 1 else "_",
            }
        elif self.bars:
            style |= {"linestyle": ""}
        elif len(series.x) > MOST_MARKERS:
            style |= drawing.spaced_markers(number, lines)
        if self.shared_y:
            style |= {"markersize": 3.2, "linewidth": 1}
        if series.band:
            axes.fill_between(series.x, *series.band, **drawing.band(style["color"], 2 * lines))
        return axes.plot(series.x, series.y, **style)[0]
