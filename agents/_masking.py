"""Spares the members of an ensemble the work on samples that their masks would zero anyway."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

# With a batch of 128 and masks of one half, all of 20 members fit on 29 steps out of 30.
_SHARE = 5 / 8


def on_fewest_rows(function: Callable[[jax.Array, jax.Array], Any], masks: jax.Array) -> Any:
    """Returns `function(rows, weights)` for masks [K, B], with two arguments [K, W].

    For each member, the mean of `weights * x[rows]` is that of `masks * x`. W is less than B
    whenever no member has too many rows with a mask other than 0.
    """
    size = masks.shape[1]
    width = math.ceil(_SHARE * size)
    counts = jnp.cumsum(masks != 0, axis=1)

    def few() -> Any:
        rows = (counts[:, None] <= jnp.arange(width)[:, None]).sum(axis=2)  # `size` is padding.
        weights = jnp.take_along_axis(masks, rows, axis=1, mode="fill", fill_value=0)
        return function(jnp.minimum(rows, size - 1), weights * (width / size))

    def every() -> Any:
        return function(jnp.broadcast_to(jnp.arange(size), masks.shape), masks)

    return jax.lax.cond(counts.max() <= width, few, every)
