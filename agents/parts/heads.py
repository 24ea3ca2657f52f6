"""A policy's distribution over actions, from its network's outputs [..., num_outputs].

Chou et al., "Improving stochastic policy gradients in continuous control with deep reinforcement
learning using the Beta distribution", 2017.
"""

from collections.abc import Iterator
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
        self._parts = space.parts
        self._each = list(map(_distribution, space.parts, jnp.split(outputs, ends[:-1], -1)))

    def sample(self, key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, len(self._each))
        return self._joined([d.sample(seed=key) for d, key in zip(self._each, keys, strict=True)])

    def mode(self, key: jax.Array) -> jax.Array:
        return self._joined([distribution.mode() for distribution in self._each])

    def log_prob(self, actions: jax.Array) -> jax.Array:
        ends = np.cumsum([len(part.low) for part in self._parts])
        total: Any = 0
        pieces = jnp.split(actions, ends[:-1], -1)
        for (part, each, low, scale), piece in zip(self._scaled(), pieces, strict=True):
            draw = (piece - low) / scale
            draw = draw.clip(_EDGE, 1 - _EDGE) if part.kind == "beta" else draw.clip(0).astype(int)
            total += (each.log_prob(draw) - np.log(scale)).sum(axis=-1)
        return total

    def entropy(self) -> Any:
        return sum((d.entropy() + np.log(scale)).sum(axis=-1) for _, d, _, scale in self._scaled())

    def _joined(self, draws: list[jax.Array]) -> jax.Array:
        scaled = zip(self._scaled(), draws, strict=True)
        return jnp.concatenate([low + s * jnp.float32(x) for (*_, low, s), x in scaled], axis=-1)

    def _scaled(self) -> Iterator[tuple[Part, Any, np.ndarray, np.ndarray]]:
        """Yields each part and its distribution, with the offset and scale from draw to action."""
        for part, distribution in zip(self._parts, self._each, strict=True):
            low, high = np.array([part.low, part.high], np.float32)
            yield part, distribution, low, high - low if part.kind == "beta" else np.ones_like(low)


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
    widths = np.array(part.widths)
    exists = np.arange(widths.max()) < widths[:, None]
    places = exists * ((widths.cumsum() - widths)[:, None] + np.arange(widths.max()))
    return distrax.Categorical(policies.only(outputs[..., places], jnp.asarray(exists)))
