"""What all our charts share: their style, markers that survive greyscale, legends and files."""

from __future__ import annotations

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from runner.store.files import distinct

WIDTH = 5.5  # inches: a one-column paper's text
# Okabe and Ito's palette, which colour-blind readers can tell apart. Grey is the baseline's.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
GREY = "#666666"
MARKERS = ["o", "s", "^", "D", "v", "P"]  # filled, then hollow: a dozen that need no colour
MANY_LINES = 6  # from which on bands are fainter, or they would hide the lines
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
    "axes.titlesize": 8.5,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
}


@contextmanager
def our_style() -> Iterator[None]:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def look(number: int, colour: str | None = None) -> dict[str, Any]:
    """The arguments of `plot` for the line with that number."""
    colour = colour or COLOURS[number % len(COLOURS)]
    is_hollow = number // len(MARKERS) % 2
    return {
        "color": colour,
        "linewidth": 1.3,
        "marker": MARKERS[number % len(MARKERS)],
        "markersize": 4.5,
        "markerfacecolor": "white" if is_hollow else colour,
        "markeredgewidth": 0.9,
    }


def spaced_markers(number: int, lines: int) -> dict[str, Any]:
    """For a line of many points. Each line has its markers at other places, so that none hides."""
    return {"markevery": (0.16 * (number + 0.5) / lines, 0.16)}


def band(colour: str, lines: int) -> dict[str, Any]:
    return {"color": colour, "alpha": 0.16 if lines < MANY_LINES else 0.08, "linewidth": 0}


def with_legend(lines: Sequence[Artist], labels: Sequence[str], figure: Figure) -> Figure:
    """Adds the legend below, and makes the figure that much taller."""
    labels = [wrap(label, 70) for label in labels]
    columns = max(1, min(5, len(labels), 76 // (max(map(len, labels)) + 7)))
    legend_lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure.set_figheight(figure.get_figheight() + 0.18 * legend_lines)
    legend = figure.legend(lines, ["-"] * len(lines), loc="outside lower center", ncols=columns)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # passed directly, a label that starts with _ may be dropped
    return figure


def save(figure: Figure, pdf: Path) -> bytes:
    """Writes the PDF, and returns the same drawing as SVG."""
    figure.savefig(pdf, metadata={"CreationDate": None})
    figure.set_layout_engine("none")  # laying out is the slow part, and is done
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()


def file_stems(names: Sequence[str]) -> list[str]:
    """Distinct names that every file system and LaTeX take."""
    stems = (re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") for name in names)
    return distinct((stem or "metric" for stem in stems), "-")


def wrap(label: str, width: int) -> str:
    return textwrap.fill(label, width, max_lines=6, placeholder=" ...")
