"""From the values of all actions to an action, and back."""

from typing import Any

import jax
import jax.numpy as jnp


def epsilon_greedy(key: jax.Array, values: jax.Array, epsilon: Any = 0.0) -> jax.Array:
    """Picks uniformly among the best actions or, with probability `epsilon`, among all."""
    draws = jax.random.uniform(key, (1 + len(values),))
    candidates = (values == values.max()) | (draws[0] < epsilon)
    return jnp.argmax(jnp.where(candidates, draws[1:], -1))


def pick(outputs: jax.Array, actions: jax.Array) -> jax.Array:
    """Maps outputs [B, num_actions, ...] to those of the actions [B]."""
    chosen = actions[:, None] == jnp.arange(outputs.shape[1])
    return jnp.where(jnp.expand_dims(chosen, range(2, outputs.ndim)), outputs, 0).sum(axis=1)
