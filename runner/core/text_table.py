"""A table for the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from runner.core.findings import printable


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """In ASCII, so that it reads the same in any terminal, in a file and in TensorBoard."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
