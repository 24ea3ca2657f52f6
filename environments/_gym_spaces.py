"""Gymnasium's spaces as dm_env specs, each with the conversion of its values."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tree
from dm_env import specs
from gymnasium import spaces

from . import checking, masks

Stacks = Mapping[tuple[int, ...], int]  # For the shape of stacked images, the axes that stack them.

_ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
_WAY_OUT = "Wrap the environment so that they are"


class Converter(NamedTuple):
    spec: Any
    convert: Callable[[Any], Any]


def for_observations(space: Any, stacks: Stacks) -> Converter:
    """Converts from Gymnasium."""

    def of_array(part: Any, key: Any) -> Converter:
        if isinstance(part, spaces.Discrete):
            return _one_hot(part.n, part.start)
        if isinstance(part, spaces.MultiDiscrete) and not masks.names_a_mask(key):
            return _one_hot(part.nvec, part.start)
        return _array(part, stacks.get(part.shape, 0))

    converter = _nested(space, of_array, "observations")
    names = ["/".join(map(str, path)) for path, _ in tree.flatten_with_path(converter.spec)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"Two parts of the observations would be saved as {twice[0]}. Rename one.")
    return converter


def for_actions(space: Any) -> Converter:
    """Converts to Gymnasium. A `Discrete` action counts from 0, wherever its space starts."""

    def of_array(part: Any, _: Any) -> Converter:
        if isinstance(part, spaces.Discrete):
            return Converter(specs.DiscreteArray(int(part.n)), lambda x: int(part.start) + int(x))
        spec = specs.BoundedArray(part.shape, part.dtype, *_bounds(part))
        return Converter(spec, lambda x: np.array(x, part.dtype))

    return _nested(space, of_array, "actions")


def as_given(space: Any) -> Any:
    """Returns the spec that observations are held to, before they are converted.

    Gymnasium only warns of floats outside a Box, and some of its own environments give them. So
    floats may lie almost half of their range further out on each side.
    """

    def of_array(part: Any, _: Any) -> Converter:
        low, high = _bounds(part)
        if part.dtype.kind == "f":
            with np.errstate(over="ignore", invalid="ignore"):
                margin = 0.49 * (high.astype(float) - low)
                spec = specs.BoundedArray(part.shape, part.dtype, low - margin, high + margin)
        else:
            spec = specs.BoundedArray(part.shape, part.dtype, low, high)
        return Converter(spec, np.asarray)

    return _nested(space, of_array, "observations").spec


def box_shapes(space: Any) -> list[tuple[int, ...]]:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [shape for part in parts for shape in box_shapes(part)]
    return [space.shape] if isinstance(space, spaces.Box) else []


def _nested(
    space: Any, of_array: Callable[[Any, Any], Converter], what: str, key: Any = None
) -> Converter:
    """Joins the converters of a space's arrays. `of_array` takes each one's space and key."""
    if isinstance(space, _ARRAYS):
        return of_array(space, key)
    if isinstance(space, spaces.Tuple):
        each = [_nested(inner, of_array, what) for inner in space]
        return Converter(
            tuple(inner.spec for inner in each),
            lambda x: tuple(inner.convert(part) for inner, part in zip(each, x, strict=True)),
        )
    if not isinstance(space, spaces.Dict):
        raise ValueError(
            f"No agent of the zoo can take {what} from {space}. {_WAY_OUT} Box, Discrete, "
            "MultiDiscrete or MultiBinary, or a Tuple or Dict of these."
        )
    if not any(all(isinstance(name, kind) for name in space) for kind in (str, int)):
        keys = list(space)
        raise ValueError(f"The {what} have the keys {keys}. {_WAY_OUT} all text, or all integers.")
    named = {name: _nested(inner, of_array, what, name) for name, inner in space.items()}
    return Converter(
        {name: inner.spec for name, inner in named.items()},
        lambda x: {name: inner.convert(x[name]) for name, inner in named.items()},
    )


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Discrete):
        return space.start, int(space.start) + int(space.n) - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return (0, 1) if isinstance(space, spaces.MultiBinary) else (space.low, space.high)


def _array(space: Any, axes: int) -> Converter:
    """That many leading `axes` stack frames."""
    dtype = np.dtype(float) if space.dtype == np.longdouble else space.dtype

    def convert(x: Any) -> np.ndarray:
        array = np.array(x, dtype)
        return _as_channels(array, axes) if axes else array

    shape = convert(np.empty(space.shape, bool)).shape if axes else space.shape
    spec = specs.Array(shape, dtype)
    is_whole = isinstance(space, spaces.Box) and dtype.kind in "iu" and math.prod(shape)
    if is_whole and space.is_bounded():  # Images are scaled by their bounds.
        spec = specs.BoundedArray(shape, dtype, convert(space.low), convert(space.high))
    return Converter(spec, convert)


def _as_channels(stack: np.ndarray, axes: int) -> np.ndarray:
    """Maps [frames, H, W] or [frames, H, W, C] to [H, W, frames × C], with the oldest first."""
    return np.moveaxis(stack, (axes, axes + 1), (0, 1)).reshape(*stack.shape[axes : axes + 2], -1)


def _one_hot(sizes: Any, starts: Any) -> Converter:
    """The number of a discrete observation is a name, and no amount."""
    total = sum(np.ravel(sizes).tolist())
    checking.check_size(total, "one-hot observation")
    sizes, starts = (np.ravel(x).astype(np.int64) for x in (sizes, starts))
    offsets = np.cumsum(sizes) - sizes - starts

    def convert(x: Any) -> np.ndarray:
        array = np.zeros(total, np.float32)
        array[offsets + np.ravel(x).astype(np.int64)] = 1
        return array

    return Converter(specs.BoundedArray((total,), np.float32, 0, 1), convert)
