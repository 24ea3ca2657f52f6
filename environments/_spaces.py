"""Gymnasium's spaces as dm_env specs, each with the conversion of its values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from dm_env import specs


class Converter(NamedTuple):
    spec: Any
    convert: Callable[[Any], Any]


def for_observations(space: Any) -> Converter:
    """Converts from Gymnasium. A discrete observation becomes one-hot: its number is a name."""
    from gymnasium import spaces

    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        spec = specs.BoundedArray((spaces.flatdim(space),), np.float32, 0, 1)
        return Converter(spec, lambda x: np.array(spaces.flatten(space, np.int64(x)), np.float32))
    if isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iu":
        return for_actions(space)  # With its bounds, by which pixels are scaled.
    if isinstance(space, (spaces.Box, spaces.MultiBinary)):
        return Converter(specs.Array(space.shape, space.dtype), lambda x: np.array(x, space.dtype))
    return _nested(space, for_observations, "observations")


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
        with np.errstate(over="ignore"):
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
        return _nested(space, for_actions, "actions")
    spec = specs.BoundedArray(space.shape, space.dtype, *bounds)
    return Converter(spec, lambda x: np.array(x, space.dtype))


def _nested(space: Any, converter: Callable[[Any], Converter], what: str) -> Converter:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        named = {name: converter(inner) for name, inner in space.items()}
        spec = {name: inner.spec for name, inner in named.items()}
        return Converter(spec, lambda x: {name: c.convert(x[name]) for name, c in named.items()})
    if isinstance(space, spaces.Tuple):
        each = [converter(inner) for inner in space]
        return Converter(
            tuple(inner.spec for inner in each),
            lambda x: tuple(c.convert(part) for c, part in zip(each, x, strict=True)),
        )
    raise ValueError(
        f"No agent of the zoo can take {what} from {space}. Wrap the environment so that they are "
        "Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of these."
    )
