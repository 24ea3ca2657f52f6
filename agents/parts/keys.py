"""Random keys."""

import jax

__all__ = ["spare"]


def spare(key: jax.Array) -> jax.Array:
    """Returns a key that is independent of this one and of its splits, which stay free to use."""
    return jax.random.fold_in(key, jax.numpy.uint32(2**32 - 1))
