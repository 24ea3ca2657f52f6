"""The default networks, as Haiku functions of a batch of observations."""

from collections.abc import Sequence
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp


def q_values(observations: Any, hidden_sizes: Sequence[int], num_actions: int) -> jax.Array:
    """Returns action values [B, num_actions]."""
    return hk.nets.MLP([*hidden_sizes, num_actions])(_flatten(observations))


def logits_and_value(
    observations: Any, hidden_sizes: Sequence[int], num_actions: int
) -> tuple[jax.Array, jax.Array]:
    """Returns logits [B, num_actions] and values [B] from one torso.

    The torso's last layer has no activation, as in bsuite's baseline.
    """
    embedding = hk.nets.MLP(hidden_sizes, name="torso")(_flatten(observations))
    logits = hk.Linear(num_actions, name="policy")(embedding)
    values = hk.Linear(1, name="value")(embedding)
    return logits, values[:, 0]


def _flatten(observations: Any) -> jax.Array:
    """Joins the leaves [B, ...] of nested observations into [B, features]."""
    return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(observations)], axis=1)
