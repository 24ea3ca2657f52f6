"""Draws an episode's observations as the frames of a GIF."""

import io
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

_PAPER, _GREY, _INK, _BLUE, _ORANGE = range(5)
_PALETTE = bytes.fromhex("ffffff dddddd 333333 0072b2 e69f00")
_WIDTH, _HEIGHT = 480, 240
_GRID = 300


class _Style(NamedTuple):
    draw: Callable[[np.ndarray], Image.Image]  # Takes the observations up to the one to show.
    fits: Callable[[tuple[int, ...]], bool]
    milliseconds: int
    stride: int = 1  # Steps per frame. Viewers slow down a frame that is under 20 ms.


def gif(observations: np.ndarray, family: str) -> bytes:
    if family not in _STYLES:
        raise ValueError(f"Only {', '.join(_STYLES)} can be drawn, not {family!r}.")
    style, shape = _STYLES[family], getattr(observations, "shape", ())[1:]
    if not style.fits(shape):
        raise ValueError(f"These are no observations of {family}: their shape is {shape}.")
    count = len(observations)
    frames = [style.draw(observations[:end]) for end in (*range(1, count, style.stride), count)]
    content, durations = io.BytesIO(), [style.milliseconds] * (len(frames) - 1) + [1000]
    frames[0].save(
        content, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
    )
    return content.getvalue()


def _canvas(width: int = _WIDTH, height: int = _HEIGHT) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("P", (width, height), _PAPER)
    image.putpalette(_PALETTE)
    return image, ImageDraw.Draw(image)


def _cells(colours: np.ndarray) -> Image.Image:
    size = max(_GRID // len(colours), 2)
    image, pen = _canvas(colours.shape[1] * size + 1, len(colours) * size + 1)
    for (row, column), colour in np.ndenumerate(colours):
        corners = [size * x for x in (column, row, column + 1, row + 1)]
        pen.rectangle(corners, fill=int(colour), outline=_GREY)
    return image


def _catch(seen: np.ndarray) -> Image.Image:
    colours = np.where(seen[-1] > 0, _ORANGE, _PAPER)
    colours[-1][seen[-1, -1] > 0] = _BLUE
    if not seen[-1, :-1].any():  # The ball has landed, in the column where it started.
        colours[-1, seen[0, 0].argmax()] = _ORANGE if seen[-1].sum() > 1 else _INK
    return _cells(colours)


def _deep_sea(seen: np.ndarray) -> Image.Image:
    colours = np.where(seen.any(axis=0), _GREY, _PAPER)
    colours[-1, -1] = _ORANGE
    return _cells(np.where(seen[-1] > 0, _BLUE, colours))


def _cartpole(seen: np.ndarray) -> Image.Image:
    position, _, sin, cos = seen[-1, 0, :4].tolist()
    image, pen = _canvas()
    x, y = _WIDTH * (0.5 + 0.42 * position), _HEIGHT / 2
    pen.line([0.08 * _WIDTH, y, 0.92 * _WIDTH, y], _GREY, width=4)
    pen.rectangle([x - 24, y - 10, x + 24, y + 10], _BLUE)
    pen.line([x, y, x + 90 * sin, y - 90 * cos], _ORANGE, width=6)
    return image


def _mountain_car(seen: np.ndarray) -> Image.Image:
    def place(position: float) -> tuple[float, float]:
        return _WIDTH * (position + 1.25) / 1.9, _HEIGHT * (0.55 - 0.36 * math.sin(3 * position))

    image, pen = _canvas()
    pen.line([place(position) for position in np.linspace(-1.2, 0.6, 60)], _INK, width=2)
    x, y = place(0.5)
    pen.polygon([x, y, x, y - 32, x + 18, y - 25, x + 2, y - 18, x + 2, y], _ORANGE)
    x, y = place(float(seen[-1, 0, 0]))
    pen.ellipse([x - 9, y - 19, x + 9, y - 1], _BLUE)
    return image


_STYLES = {
    "catch": _Style(_catch, lambda shape: len(shape) == 2 and shape[0] > 1, 200),
    "deep_sea": _Style(_deep_sea, lambda shape: len(shape) == 2 and shape[0] == shape[1], 150),
    "cartpole": _Style(_cartpole, lambda shape: shape in ((1, 6), (1, 8)), 30, stride=3),
    "mountain_car": _Style(_mountain_car, lambda shape: shape == (1, 3), 40, stride=2),
}
