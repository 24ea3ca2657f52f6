"""A policy's distribution over actions, from its network's outputs [..., num_outputs].

Chou et al., "Improving stochastic policy gradients in continuous control with deep reinforcement
learning using the Beta distribution", 2017.
"""

from typing import Any, NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np

from ..base import Observation
from . import policies
from .action_spaces import ActionSpace, Part

__all__ = ["Head"]

_EDGE = 1e-6  # A Beta with concentrations above 1 has no density at its very ends.
_LEAST_CONCENTRATION = 1.001


class Softmax:
    """Over the actions 0 to N - 1. Its log-probability needs a batch."""

    def __init__(self, logits: jax.Array) -> None:
        self._logits = logits

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self._logits)

    def mode(self, key: jax.Array) -> jax.Array:
        return policies.epsilon_greedy(key, self._logits)

    def log_prob(self, actions: jax.Array) -> jax.Array:
        return policies.pick(jax.nn.log_softmax(self._logits), actions)

    def entropy(self) -> jax.Array:
        return distrax.Softmax(self._logits).entropy()


class Factored:
    """Over the vectors [..., size] of an `ActionSpace`, whose entries are independent."""

    def __init__(self, space: ActionSpace, outputs: jax.Array) -> None:
        ends = np.cumsum([sum(part.widths) for part in space.parts])
        self._factors = list(map(_Factor, space.parts, jnp.split(outputs, ends[:-1], -1)))

    def sample(self, key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, len(self._factors))
        return jnp.concatenate(list(map(_Factor.sample, self._factors, keys)), axis=-1)

    def mode(self, key: jax.Array) -> jax.Array:
        return jnp.concatenate([factor.mode() for factor in self._factors], axis=-1)

    def log_prob(self, actions: jax.Array) -> Any:
        ends = np.cumsum([len(factor.low) for factor in self._factors])
        return sum(map(_Factor.log_prob, self._factors, jnp.split(actions, ends[:-1], -1)))

    def entropy(self) -> Any:
        return sum(factor.entropy() for factor in self._factors)


class _Factor:
    """Over one part of a space. An action is low + scale × a draw."""

    def __init__(self, part: Part, outputs: jax.Array) -> None:
        self.low, high = np.array([part.low, part.high], np.float32)
        self._is_real = part.kind == "beta"
        self._scale = high - self.low if self._is_real else np.ones_like(high)
        self._draws = _distribution(part, outputs)

    def sample(self, key: jax.Array) -> jax.Array:
        return self.low + self._scale * jnp.float32(self._draws.sample(seed=key))

    def mode(self) -> jax.Array:
        return self.low + self._scale * jnp.float32(self._draws.mode())

    def log_prob(self, actions: jax.Array) -> jax.Array:
        draws = (actions - self.low) / self._scale
        draws = draws.clip(_EDGE, 1 - _EDGE) if self._is_real else draws.clip(0).astype(int)
        return (self._draws.log_prob(draws) - np.log(self._scale)).sum(axis=-1)

    def entropy(self) -> jax.Array:
        return (self._draws.entropy() + np.log(self._scale)).sum(axis=-1)


class Head(NamedTuple):
    """Reads a network's outputs as a policy, over discrete actions or those of a `space`."""

    space: ActionSpace | None

    @property
    def action_size(self) -> int | None:
        """The length of an action, or None if it is a whole number."""
        return self.space.size if self.space else None

    def masked(self, logits: jax.Array, observations: Observation) -> jax.Array:
        return logits if self.space else policies.masked(logits, observations)

    def policy(self, logits: jax.Array) -> Softmax | Factored:
        """Returns a distribution with `sample(key)`, `mode(key)`, `log_prob` and `entropy`."""
        return Factored(self.space, logits) if self.space else Softmax(logits)


def _distribution(part: Part, outputs: jax.Array) -> Any:
    if part.kind == "beta":
        return distrax.Beta(*jnp.split(_LEAST_CONCENTRATION + jax.nn.softplus(outputs), 2, -1))
    if part.kind == "bernoulli":
        return distrax.Bernoulli(outputs)
    # Each entry gets a row of logits as long as the longest, with the padding ruled out.
    widths = np.array(part.widths)
    exists = np.arange(widths.max()) < widths[:, None]
    places = exists * ((widths.cumsum() - widths)[:, None] + np.arange(widths.max()))
    return distrax.Categorical(policies.only(outputs[..., places], jnp.asarray(exists)))
