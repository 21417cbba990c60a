"""A matrix of means with their intervals, as a heat map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from runner.core.findings import printable
from runner.studies.report import drawing
from runner.studies.report.statistics import Estimate, number

MOST_WITH_NUMBERS = 9  # entrants; with more, the cells are too small to write in
DOTS_PER_INCH = 200


def write_picture(
    files: tuple[Path, Path],
    names: Sequence[str],
    estimates: np.ndarray,
    titles: tuple[str, str, str],
    is_centred: bool,
) -> None:
    """As PDF and PNG. `estimates` is [rows, columns, 3]; `titles` name those and the colours."""
    with drawing.our_style():
        count, means = len(names), estimates[..., 0]
        width = drawing.WIDTH * max(1, count / 24)
        figure = Figure(figsize=(width, 0.82 * width), layout="constrained")
        axes = figure.add_subplot()
        scale, colours = (CenteredNorm(), "RdBu") if is_centred else (Normalize(), "Blues")
        scale.autoscale(np.ma.masked_invalid(estimates))  # with the intervals, so noise stays pale
        image = axes.imshow(means, norm=scale, cmap=colours, aspect="auto")
        labels = [drawing.wrap(printable(name), 24) for name in names]
        axes.set_yticks(range(count), labels)
        axes.set_xticks(range(count), labels, rotation=40, ha="right", rotation_mode="anchor")
        rows, columns, colour = (drawing.wrap(printable(title), 60) for title in titles)
        axes.set(ylabel=rows, xlabel=columns)
        axes.spines[:].set_visible(False)
        figure.colorbar(image, label=colour, shrink=0.8).outline.set_visible(False)
        for row, column in np.ndindex(means.shape) if count <= MOST_WITH_NUMBERS else ():
            mean = means[row, column]
            is_dark = np.dot(image.to_rgba(np.array([mean]))[0, :3], [0.3, 0.59, 0.11]) < 0.5
            ink, size = "white" if is_dark else "black", 8 if count < 7 else 6
            words = with_margin(Estimate(*estimates[row, column]), "\n±")
            axes.text(column, row, words, ha="center", va="center", color=ink, fontsize=size)
        figure.savefig(files[0], metadata={"CreationDate": None})
        figure.savefig(files[1], dpi=DOTS_PER_INCH)


def with_margin(estimate: Estimate, between: str) -> str:
    """A mean, and the half-width of its interval if it has one."""
    mean, low, high = estimate
    if math.isnan(mean):
        return ""
    half_width = (high - low) / 2
    margin = between + number(half_width, half_width) if half_width > 1e-6 else ""
    return number(mean, half_width) + margin
