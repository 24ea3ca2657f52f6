"""Draws an episode's observations as the frames of a GIF."""

import io
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tree
from PIL import Image, ImageDraw

_PAPER, _GREY, _INK, _BLUE, _ORANGE = range(5)
_PALETTE = bytes.fromhex("ffffff dddddd 333333 0072b2 e69f00")
_CHANNELS = np.frombuffer(
    bytes.fromhex("0072b2 e69f00 56b4e9 009e73 cc79a7 d55e00 332288 f0e442 666666 000000"), np.uint8
).reshape(-1, 3)
_WIDTH, _HEIGHT = 480, 240
_GRID = 300


class _Style(NamedTuple):
    draw: Callable[[np.ndarray], Image.Image]  # Takes the observations up to the one to show.
    fits: Callable[[tuple[int, ...]], bool]
    milliseconds: int
    stride: int = 1  # Steps per frame. Viewers slow down a frame that is under 20 ms.


def gif(
    observations: Any, family: str, picture: Callable[[Any], Any] | None, insist: bool
) -> bytes:
    """With `insist`, observations that are not of the family are refused."""
    count, style = len(tree.flatten(observations)[0]), _STYLES.get(family)
    if picture:
        each = (tree.map_structure(operator.itemgetter(t), observations) for t in range(count))
        observations, style = np.stack([np.asarray(picture(one)) for one in each]), None
    shape = getattr(observations, "shape", ())[1:]
    if insist and style and not style.fits(shape):
        raise ValueError(f"These are no observations of {family}: their shape is {shape}.")
    is_grid = family in ("catch", "deep_sea")
    if not (style and style.fits(shape)) or (is_grid and not np.isin(observations, (0, 1)).all()):
        observations, style = _as_colours(observations), _Style(_enlarged, bool, 100)
    frames = [style.draw(observations[:end]) for end in (*range(1, count, style.stride), count)]
    content, durations = io.BytesIO(), [style.milliseconds] * (len(frames) - 1) + [1000]
    frames[0].save(
        content, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
    )
    return content.getvalue()


def _as_colours(observations: Any) -> np.ndarray:
    """Maps their largest grid or image to RGB [T, H, W, 3], on one scale for all frames."""
    arrays = tree.flatten(observations)
    grids = [x for x in arrays if x.ndim in (3, 4) and min(x.shape[1:3]) > 1]
    if not grids:
        raise ValueError(
            f"Only grids, images and {', '.join(_STYLES)} can be drawn, and these observations "
            f"have the shapes {[x.shape[1:] for x in arrays]}. Give the environment a method "
            "`picture`, or pass one."
        )
    grid = max(grids, key=np.size)
    grid = grid.reshape(*grid.shape[:3], -1)
    if grid.shape[1] in (1, 3, 4) and grid.shape[3] > len(_CHANNELS):  # The channels come first.
        grid = np.moveaxis(grid, 1, 3)
    if grid.shape[3] == 3 and not np.isin(grid, (0, 1)).all():
        brightest = 255 if grid.max() > 1 else 1
        return (grid.clip(0, brightest) * (255 / brightest)).astype(np.uint8)
    low, high = min(float(grid.min()), 0), float(grid.max())
    strengths = (grid.astype(np.float32) - low) / ((high - low) or 1)
    colours = np.full((*grid.shape[:3], 3), 255, np.float32)
    for channel in range(grid.shape[3]):  # Each is painted over those before it.
        colour = _CHANNELS[channel % len(_CHANNELS)]
        colours += strengths[..., channel, None] * (colour - colours)
    return colours.astype(np.uint8)


def _enlarged(seen: np.ndarray) -> Image.Image:
    size = max(_GRID // max(seen.shape[1:3]), 1)
    return Image.fromarray(seen[-1].repeat(size, axis=0).repeat(size, axis=1))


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
