"""Computes for each member of an ensemble, on the rows of a batch that its mask selects."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ...replay import storage

__all__ = ["map_members"]

# With a batch of 128 and masks of one half, all of 20 members fit on 29 steps out of 30.
_SHARE = 5 / 8


def map_members(
    function: Callable[..., Any], members: Any, steps: Any, views: Any, skip_masked: bool = True
) -> Any:
    """Stacks `function(member, (steps, view))` over members [K, ...].

    All get the same steps [B, ...], and each its part of views [B, K, ...], which have a `mask`.
    `skip_masked` leaves out most rows whose mask is 0, and scales the mask to make up for it. That
    changes no mean of `view.mask * x`, and on a CPU makes boot_dqn 1.3 to 1.6 times as fast.
    """
    if not skip_masked or jax.default_backend() != "cpu":
        return jax.vmap(function, (0, (None, 1)))(members, (steps, views))

    def on_rows(member: Any, view: Any, rows: jax.Array, mask: jax.Array) -> Any:
        own_steps, view = storage.take((steps, view), rows)
        return function(member, (own_steps, view._replace(mask=mask)))

    each, masks = jax.vmap(on_rows, (0, 1, 0, 0)), views.mask.T
    size, counts = masks.shape[1], jnp.cumsum(masks != 0, axis=1)
    width = math.ceil(_SHARE * size)

    def few() -> Any:
        rows = (counts[:, None] <= jnp.arange(width)[:, None]).sum(axis=2)  # `size` is padding.
        weights = jnp.take_along_axis(masks, rows, axis=1, mode="fill", fill_value=0)
        return each(members, views, jnp.minimum(rows, size - 1), weights * (width / size))

    def every() -> Any:
        return each(members, views, jnp.broadcast_to(jnp.arange(size), masks.shape), masks)

    return jax.lax.cond(counts.max() <= width, few, every)
