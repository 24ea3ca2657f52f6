"""Gymnasium's spaces as dm_env specs, each with the conversion of its values."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tree
from dm_env import specs

from . import masks, values

_WAY_OUT = "Wrap the environment so that they are"


class Converter(NamedTuple):
    spec: Any
    convert: Callable[[Any], Any]
    has_frames: bool = False


def for_observations(space: Any, stacks: Mapping[tuple[int, ...], int]) -> Converter:
    """Converts from Gymnasium. `stacks` has the number of axes that stack each shape of images."""
    converter = _for_observations(space, None, stacks)
    names = ["/".join(map(str, path)) for path, _ in tree.flatten_with_path(converter.spec)]
    if twice := [name for name in set(names) if names.count(name) > 1]:
        raise ValueError(f"Two parts of the observations would be saved as {twice[0]}. Rename one.")
    return converter


def _for_observations(space: Any, key: Any, stacks: Mapping[tuple[int, ...], int]) -> Converter:
    from gymnasium import spaces

    is_mask = isinstance(space, spaces.MultiDiscrete) and masks.names_a_mask(key)
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)) and not is_mask:
        return _one_hot(space.n if isinstance(space, spaces.Discrete) else space.nvec, space.start)
    if isinstance(space, (spaces.Box, spaces.MultiBinary, spaces.MultiDiscrete)):
        return _array(space, stacks.get(space.shape, 0))
    return _nested(space, functools.partial(_for_observations, stacks=stacks), "observations")


def _array(space: Any, axes: int) -> Converter:
    """That many leading `axes` stack frames."""
    dtype = np.dtype(float) if space.dtype == np.longdouble else space.dtype

    def convert(x: Any) -> np.ndarray:
        array = np.array(x, dtype)
        return _as_channels(array, axes) if axes else array

    shape = convert(np.empty(space.shape, bool)).shape if axes else space.shape
    spec = specs.Array(shape, dtype)
    is_whole = hasattr(space, "high") and dtype.kind in "iu" and math.prod(shape)
    if is_whole and space.is_bounded():  # Images are scaled by their bounds.
        spec = specs.BoundedArray(shape, dtype, convert(space.low), convert(space.high))
    return Converter(spec, convert, axes > 0)


def _one_hot(sizes: Any, starts: Any) -> Converter:
    """The number of a discrete observation is a name, and no amount."""
    values.check_size(total := sum(np.ravel(sizes).tolist()), "one-hot observation")
    sizes, starts = (np.ravel(x).astype(np.int64) for x in (sizes, starts))
    offsets = np.cumsum(sizes) - sizes - starts

    def convert(x: Any) -> np.ndarray:
        array = np.zeros(total, np.float32)
        array[offsets + np.ravel(x).astype(np.int64)] = 1
        return array

    return Converter(specs.BoundedArray((total,), np.float32, 0, 1), convert)


def _as_channels(stack: np.ndarray, axes: int) -> np.ndarray:
    """Maps [frames, H, W] or [frames, H, W, C] to [H, W, frames × C], with the oldest first."""
    return np.moveaxis(stack, (axes, axes + 1), (0, 1)).reshape(*stack.shape[axes : axes + 2], -1)


def bounds(space: Any, widened: bool = False) -> Any:
    """Returns the spec of observations as Gymnasium gives them, before they are converted.

    Gymnasium only warns of floats outside a Box, and some of its own environments give them. So a
    `widened` Box reaches almost half of its range further on each side.
    """
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return {name: bounds(inner, widened) for name, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(bounds(inner, widened) for inner in space)
    if isinstance(space, spaces.Discrete):
        return specs.BoundedArray((), np.int64, space.start, int(space.start) + int(space.n) - 1)
    if widened and space.dtype.kind == "f":
        low, high = space.low.astype(float), space.high.astype(float)
        with np.errstate(over="ignore", invalid="ignore"):
            margin = 0.49 * (high - low)
            return specs.BoundedArray(space.shape, space.dtype, low - margin, high + margin)
    return for_actions(space).spec


def for_actions(space: Any) -> Converter:
    """Converts to Gymnasium. A `Discrete` action counts from 0, wherever its space starts."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return Converter(specs.DiscreteArray(int(space.n)), lambda x: int(space.start) + int(x))
    bounds: Any
    if isinstance(space, spaces.MultiDiscrete):
        bounds = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        bounds = 0, 1
    elif isinstance(space, spaces.Box):
        bounds = space.low, space.high
    else:
        return _nested(space, lambda inner, _: for_actions(inner), "actions")
    spec = specs.BoundedArray(space.shape, space.dtype, *bounds)
    return Converter(spec, lambda x: np.array(x, space.dtype))


def _nested(space: Any, converter: Callable[[Any, Any], Converter], what: str) -> Converter:
    """`converter` takes each part with its key."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        if not any(all(isinstance(key, kind) for key in space) for kind in (str, int)):
            raise ValueError(
                f"The {what} have the keys {list(space)}. {_WAY_OUT} all text, or all integers."
            )
        named = {name: converter(inner, name) for name, inner in space.items()}
        return Converter(
            {name: inner.spec for name, inner in named.items()},
            lambda x: {name: c.convert(x[name]) for name, c in named.items()},
            any(inner.has_frames for inner in named.values()),
        )
    if isinstance(space, spaces.Tuple):
        each = [converter(inner, place) for place, inner in enumerate(space)]
        return Converter(
            tuple(inner.spec for inner in each),
            lambda x: tuple(c.convert(part) for c, part in zip(each, x, strict=True)),
            any(inner.has_frames for inner in each),
        )
    raise ValueError(
        f"No agent of the zoo can take {what} from {space}. {_WAY_OUT} Box, Discrete, "
        "MultiDiscrete or MultiBinary, or a Tuple or Dict of these."
    )
