"""A unit for values that follows the size of their targets, so that no reward's scale matters.

van Hasselt et al., "Learning values across many orders of magnitude", 2016.
"""

import haiku as hk
import jax
import jax.numpy as jnp

__all__ = ["converted", "following"]

_RATE = 0.01


def following(unit: jax.Array, mean_square: jax.Array, step: jax.Array) -> jax.Array:
    """Moves the unit towards the root of the targets' mean square: at step 0, all the way."""
    rate = jnp.maximum(_RATE, 1 / (1 + step.astype(jnp.float32)))
    moved = jnp.sqrt((1 - rate) * unit**2 + rate * mean_square)
    return jnp.where(moved > 0, moved, unit)


def converted(
    params: hk.Params, gradients: hk.Params, layer: str, old: jax.Array, new: jax.Array
) -> tuple[hk.Params, hk.Params]:
    """Rescales a linear layer and its gradient, so that its outputs times the unit stay put."""

    def times(tree: hk.Params, factor: jax.Array) -> hk.Params:
        return {**tree, layer: jax.tree.map(lambda leaf: factor * leaf, tree[layer])}

    return times(params, old / new), times(gradients, new / old)
