"""From the values of all actions to an action and back, within the actions that are allowed."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ...networks.pure import MASK, Restricted, mask_in
from ..base import Observation

__all__ = [
    "MASK",
    "allowed",
    "epsilon_greedy",
    "is_forbidden",
    "masked",
    "only",
    "pick",
    "random_actions",
]

# Far below any value or logit, yet finite, so that a probability of 0 times its log is 0.
_FORBIDDEN = -1e30


def allowed(observation: Observation) -> jax.Array | None:
    """Returns the mask [..., num_actions] in an observation, or None if there is none.

    A mask that allows nothing, as at the end of an episode, allows everything.
    """
    if isinstance(observation, Restricted):
        return observation.mask
    if (given := mask_in(observation)) is None:
        return None
    mask = jnp.atleast_1d(given != 0)
    return mask | ~mask.any(axis=-1, keepdims=True)


def masked(values: jax.Array, observation: Observation) -> jax.Array:
    """Sinks the values or logits [..., num_actions] of the actions that an observation forbids."""
    return only(values, allowed(observation))


def only(values: jax.Array, mask: jax.Array | None) -> jax.Array:
    """Sinks the values outside a mask, so that no maximum or softmax picks them."""
    if mask is None:
        return values
    if mask.shape[-1] != values.shape[-1] or mask.ndim > values.ndim:
        raise ValueError(
            f"{MASK} must have the shape ({values.shape[-1]},): an entry for each action."
        )
    return jnp.where(mask, values, _FORBIDDEN)


def is_forbidden(values: jax.Array) -> jax.Array:
    """Finds what `masked` has sunk."""
    return values <= _FORBIDDEN


def epsilon_greedy(
    key: jax.Array, values: jax.Array, epsilon: ArrayLike = 0.0, observation: Observation = None
) -> jax.Array:
    """Picks uniformly among the best allowed actions or, with probability `epsilon`, among all."""
    draws = jax.random.uniform(key, (1 + len(values),), jnp.float32)
    values = jnp.fmax(values, _FORBIDDEN / 2)  # So that even NaN ranks above a forbidden action.
    ranks = masked(jnp.where(draws[0] < epsilon, 0, values), observation)
    return _argmax(jax.lax.stop_gradient(ranks), tie_breakers=draws[1:].astype(ranks.dtype))


def _argmax(values: jax.Array, tie_breakers: jax.Array) -> jax.Array:
    """Returns the place of the greatest value. Among equals, the greatest tie-breaker wins.

    It reads each value once. `values == values.max()` reads it twice, and can be false everywhere:
    XLA may compute the values anew for each use, and round them differently.
    """

    def better(one: tuple[jax.Array, ...], other: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        wins = jnp.where(one[0] == other[0], one[1] >= other[1], one[0] > other[0])
        return tuple(jnp.where(wins, x, y) for x, y in zip(one, other, strict=True))

    actions = jnp.arange(len(values))
    entries, worst = (values, tie_breakers, actions), (-jnp.inf, -jnp.inf, 0)
    start = tuple(jnp.array(x, array.dtype) for x, array in zip(worst, entries, strict=True))
    return jax.lax.reduce(entries, start, better, dimensions=[0])[2]


def random_actions(key: jax.Array, num_actions: int, shape: tuple[int, ...] = ()) -> jax.Array:
    """Draws uniformly among all actions, with half the random bits of `jax.random.randint`."""
    return (jax.random.bits(key, shape, jnp.uint32) % num_actions).astype(jnp.int32)


def pick(outputs: jax.Array, actions: jax.Array) -> jax.Array:
    """Maps outputs [B, num_actions, ...] to those of the actions [B]."""
    return jnp.asarray(outputs)[jnp.arange(len(actions)), actions]
