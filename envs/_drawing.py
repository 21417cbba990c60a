"""The look that the envs' pictures share. Import it inside `render`: Pillow is slow to load."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, ...]
Point = tuple[float, float]

PAPER, PALE, GREY, INK = (252, 252, 250), (228, 231, 235), (140, 148, 158), (36, 41, 47)
BLUE, GREEN, AMBER, RED = (47, 111, 196), (46, 150, 104), (228, 152, 42), (205, 66, 62)

_ZOOM = 2  # Pillow does not smooth edges, so we draw large and shrink


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size * _ZOOM)


def _zoomed(points: Iterable[Point]) -> list[Point]:
    return [(x * _ZOOM, y * _ZOOM) for x, y in points]


class Canvas:
    """A titled picture, 480 pixels wide, with y pointing down."""

    def __init__(self, title: str, status: str, height: int = 300) -> None:
        self._image = Image.new("RGB", (480 * _ZOOM, height * _ZOOM), PAPER)
        self._draw = ImageDraw.Draw(self._image)
        self.text(20, 24, title, size=17)
        self.text(460, 24, status, GREY, anchor="rm")

    def text(
        self,
        x: float,
        y: float,
        text: str,
        colour: Colour = INK,
        size: int = 12,
        anchor: str = "lm",
    ) -> None:
        self._draw.text((x * _ZOOM, y * _ZOOM), text, colour, _font(size), anchor)

    def box(self, x: float, y: float, width: float, height: float, colour: Colour) -> None:
        if width > 0 and height > 0:
            corners = _zoomed([(x, y), (x + width, y + height)])
            self._draw.rounded_rectangle(
                corners, int(min(3, width / 3, height / 3)) * _ZOOM, colour
            )

    def disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        self._draw.ellipse(_zoomed([(x - radius, y - radius), (x + radius, y + radius)]), colour)

    def line(self, points: Iterable[Point], colour: Colour, width: int = 1) -> None:
        self._draw.line(_zoomed(points), colour, width * _ZOOM, joint="curve")

    def polygon(self, points: Iterable[Point], colour: Colour) -> None:
        self._draw.polygon(_zoomed(points), colour)

    def legend(self, entries: dict[str, Colour]) -> None:
        x, y = 20.0, self._image.height / _ZOOM - 16
        for label, colour in entries.items():
            self.box(x, y - 5, 10, 10, colour)
            self.text(x + 15, y, label, size=11)
            x += 32 + _font(11).getlength(label) / _ZOOM

    def pixels(self) -> np.ndarray:
        return np.array(self._image.reduce(_ZOOM))
