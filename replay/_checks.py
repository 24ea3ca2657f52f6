"""Errors for callers in Python. Under `jit` values are unknown, and only shapes are checked."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def count(name: str, value: Any) -> int:
    """Returns a number that sets a shape."""
    try:
        if (number := operator.index(value)) >= 1:
            return number
    except TypeError:
        pass
    raise ValueError(f"{name} must be a whole number from 1 up, static under jit, not {value!r}.")


def require(values: Any, condition: Callable[[np.ndarray], Any], message: str) -> None:
    """Raises a ValueError if the values are known and break the condition. `{}` shows them."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values)):
        return
    if not np.all(condition(np.asarray(values))):
        raise ValueError(message.format(np.asarray(values)))


def not_empty(size: Any) -> None:
    require(size, lambda n: n > 0, "Cannot sample from an empty buffer. Add an item first.")
