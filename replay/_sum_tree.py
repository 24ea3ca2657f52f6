"""Draws slots in proportion to their weights, and changes weights, in logarithmic time."""

import jax
import jax.numpy as jnp
import numpy as np

# On a CPU each level costs a few kernels, whatever its width, so a wide tree beats a binary one.
_FAN_OUT = 16

Tree = tuple[jax.Array, ...]  # From the leaves up. A level is [nodes of the next, _FAN_OUT].


def init(capacity: int) -> Tree:
    rows = -(-capacity // _FAN_OUT)
    level = jnp.zeros((rows, _FAN_OUT), jnp.float32)
    return (level, *init(rows)) if rows > 1 else (level,)


def update(tree: Tree, slots: jax.Array, weights: jax.Array) -> Tree:
    """Sets the weights of slots [N]. Sums are made anew, so rounding errors cannot build up."""
    levels = []
    for level in tree:
        slots, places = jnp.divmod(slots, _FAN_OUT)
        levels.append(level.at[slots, places].set(weights))
        weights = levels[-1][slots].sum(axis=1)
    return tuple(levels)


def sample(tree: Tree, key: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Returns slots [count], drawn with replacement, and their weights, which are never 0."""
    places = np.arange(_FAN_OUT)
    earlier = np.float32(places[:, None] < places)  # A product beats `cumsum` on a CPU.
    slots = jnp.zeros(count, jnp.int32)
    # A new draw at each level: what is left of a single float32 would be too coarse for the leaves.
    draws = jax.random.uniform(key, (len(tree), count, 1), jnp.float32)
    for level, draw in zip(reversed(tree), draws, strict=True):
        children = level[slots]
        before = jnp.matmul(children, earlier, precision="highest")
        reached = (before <= draw * children.sum(axis=1, keepdims=True)) & (children > 0)
        slots = slots * _FAN_OUT + jnp.where(reached, places, 0).max(axis=1).astype(jnp.int32)
    return slots, tree[0].ravel()[slots]
