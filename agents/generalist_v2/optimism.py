"""A bonus for states that the network knows little about, in units of the rewards seen.

The network's values are linear in its last hidden layer. As in linear regression, a state is
uncertain if its features there point where those of the replay seldom do.

Jin et al., "Provably efficient reinforcement learning with linear function approximation", 2020.
Riquelme et al., "Deep Bayesian bandits showdown", 2018, for doing so on learned features.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...networks.standardise import Moments

_RATE = 0.02  # At which the covariance follows the features, which learning changes.
_RIDGE = 1e-4  # As a share of the features' mean square.
_LEAST_RIDGE = 1.5e-6  # As a share of their sum of squares, with which rounding errors grow.
# Stands in for the rewards until there is one. Values have a unit of their own, so even this much
# steers the agent, and any real reward outweighs it at once.
_TOKEN = 1e-9
# What isolated rewards count for, as a share of their size. Much more would let noise in the
# rewards steer the agent.
_ISOLATED_SHARE = 0.01


class Rewards(NamedTuple):
    """Of all steps so far."""

    moments: Moments
    products: Moments  # Of each reward but 0 with the next of its episode. Noise averages out.
    latest: jax.Array

    @classmethod
    def start(cls) -> "Rewards":
        return cls(Moments.start(), Moments.start(), jnp.float32(0))

    def add(self, reward: jax.Array, first: jax.Array) -> "Rewards":
        products = self.products.add_one(reward * self.latest, (self.latest != 0) & ~first)
        return Rewards(self.moments.add_one(reward), products, jnp.float32(reward))

    @property
    def any_seen(self) -> jax.Array:
        return (self.moments.mean != 0) | (self.moments.variance > 0)

    @property
    def size(self) -> jax.Array:
        """The root mean square."""
        return jnp.sqrt(self.moments.variance + self.moments.mean**2) + _TOKEN

    @property
    def headroom(self) -> jax.Array:
        """The usual size of a reward that lasts, less what a step already earns on average.

        An agent that is paid at every step, as for balancing a pole, has nothing to gain.
        """
        lasting = jnp.sqrt(jnp.maximum(self.products.mean, 0))
        usual = jnp.maximum(lasting, _ISOLATED_SHARE * self.size)
        return jnp.maximum(usual - jnp.maximum(self.moments.mean, 0), 0) + _TOKEN


def next_covariance(covariance: jax.Array, features: jax.Array, step: jax.Array) -> jax.Array:
    """Moves the mean of the features' outer products towards that of a batch [B, n]."""
    rate = jnp.maximum(_RATE, 1 / (1 + step.astype(jnp.float32)))
    return covariance + rate * (features.T @ features / len(features) - covariance)


def relative_uncertainty(covariance: jax.Array, features: jax.Array) -> jax.Array:
    """Returns each row's Mahalanobis length over the mean of all rows' lengths, less 1.

    So a bonus is 0 on average, and no reason to put off the end of an episode.
    """
    size = len(covariance)
    ridge = max(_RIDGE / size, _LEAST_RIDGE) * jnp.trace(covariance) + 1e-8
    identity = jnp.eye(size, dtype=covariance.dtype)
    whitening = _inverse_of_lower(jnp.linalg.cholesky(covariance + ridge * identity))
    lengths = jnp.linalg.norm(features @ whitening.T, axis=1) + 1e-8
    # Rounding can still spoil the factor if the rows are nearly all alike. Then none is rare.
    return jnp.nan_to_num(lengths / lengths.mean() - 1)


def _inverse_of_lower(triangle: jax.Array) -> jax.Array:
    """By forward substitution. `solve_triangular` is no faster, and wakes all of BLAS's threads."""
    identity = jnp.eye(len(triangle), dtype=triangle.dtype)

    def solve_row(i: jax.Array, inverse: jax.Array) -> jax.Array:
        return inverse.at[i].set((identity[i] - triangle[i] @ inverse) / triangle[i, i])

    return jax.lax.fori_loop(0, len(triangle), solve_row, jnp.zeros_like(triangle))
