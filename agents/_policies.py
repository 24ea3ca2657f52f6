"""Turning action values into an action."""

from typing import Any

import jax
import jax.numpy as jnp


def epsilon_greedy(key: jax.Array, values: jax.Array, epsilon: Any = 0.0) -> jax.Array:
    """Picks uniformly among the best actions or, with probability `epsilon`, among all."""
    draws = jax.random.uniform(key, (1 + len(values),))
    candidates = (values == values.max()) | (draws[0] < epsilon)
    return jnp.argmax(jnp.where(candidates, draws[1:], -1))
