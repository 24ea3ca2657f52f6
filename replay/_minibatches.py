"""Deals the rows in a mask [N] into as few minibatches as hold them.

Each function returns their number, and rows [ceil(N / size), size] of which that many count. A row
of -1 is padding.
"""

import jax
import jax.numpy as jnp


def shuffled(key: jax.Array, mask: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """The minibatches are random, and differ in size by one row at most."""
    count = jnp.maximum(-(-mask.sum() // size), 1)
    places = jnp.arange(-(-len(mask) // size))[:, None] + count * jnp.arange(size)
    return count, jnp.where(places < mask.sum(), _in_random_order(key, mask)[places], -1)


def pieces(key: jax.Array, mask: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """Each minibatch is consecutive rows, masked ones included. Only their order is random."""
    rows = jnp.arange(-(-len(mask) // size) * size).reshape(-1, size)
    rows = jnp.where(rows < len(mask), rows, -1)
    used = (mask[rows] & (rows >= 0)).any(axis=1)
    return jnp.maximum(used.sum(), 1), rows[_in_random_order(key, used)]


def _in_random_order(key: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns all indices, with those in the mask first."""
    return jnp.argsort(jnp.where(mask, jax.random.uniform(key, mask.shape, jnp.float32), 2))
