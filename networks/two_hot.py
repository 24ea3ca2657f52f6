"""A scalar as weights on its two neighbours among bins, and back.

Schrittwieser et al., "Mastering Atari, Go, chess and shogi by planning with a learned model", 2020.

A value is the mean of the bins under their weights. But a network never learns a weight of exactly
0, and 1e-4 on a bin at 1e5 would swamp a value of 1. So the mean leaves out the bins beyond a
*reach*, which grows with the returns. The loss trains all bins, so one that comes within reach
already has the weight that it should.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import haiku as hk
import jax
import jax.numpy as jnp
import optax
import rlax

__all__ = ["LEARNED", "Support", "widened", "with_reach", "without_reach"]

# A reach is kept among a network's parameters, as its outputs mean nothing without it.
_KEY = "support"
LEARNED = object()


class Support(NamedTuple):
    """Bins for the values from -limit to limit. Values beyond are clipped."""

    limit: Any
    num_bins: int
    # The bins are even in sign(x) log(1 + |x| / unit): so they are fine below the unit and grow in
    # proportion above it. With None they are even in x.
    unit: Any = None
    # No value is larger. With None the mean is MuZero's: taken on the squashed scale, and mapped
    # back. That understates rare large gains and losses. `LEARNED` is one that `of` supplies.
    reach: Any = None

    def of(self, params: hk.Params) -> Self:
        """Returns it with the reach that a network's parameters hold, if any."""
        return self._replace(reach=params[_KEY]["reach"]) if _KEY in params else self

    def squash(self, values: Any) -> jax.Array:
        return values if self.unit is None else rlax.signed_logp1(values / self.unit)

    def unsquash(self, squashed: Any) -> jax.Array:
        return squashed if self.unit is None else rlax.signed_expm1(squashed) * self.unit

    def encode(self, values: jax.Array) -> jax.Array:
        """Maps values [...] to probabilities [..., num_bins], which `decode` maps back."""
        # RLax's `transform_to_2hot` is off by 1e-5 of a bin, which would swamp small values.
        values = jnp.clip(values, -self.limit, self.limit)[..., None]
        if self.reach is None:
            return jax.nn.relu(1 - jnp.abs(self.squash(values) / self._width() - self._places()))
        atoms = self._atoms()
        below, above = (self.unsquash((self._places() + side) * self._width()) for side in (-1, 1))
        rising, falling = (values - below) / (atoms - below), (above - values) / (above - atoms)
        return jax.nn.relu(jnp.minimum(rising, falling))

    def decode(self, probabilities: jax.Array) -> jax.Array:
        """Maps probabilities [..., num_bins] to values [...]."""
        if self.reach is None:
            return self.unsquash((probabilities @ self._places()) * self._width())
        return probabilities @ self._atoms()

    def probabilities(self, logits: jax.Array) -> jax.Array:
        """Maps logits [..., num_bins] to probabilities, which are 0 past the bins at the reach."""
        if self.reach is None:
            return jax.nn.softmax(logits)
        if self.reach is LEARNED:
            raise ValueError(
                "These bins need the reach among the network's parameters. Read them with "
                "support.of(params), and in init pass the parameters through two_hot.with_reach."
            )
        needed = jnp.abs(self._places()) <= self.squash(self.reach) / self._width() + 1
        return jax.nn.softmax(jnp.where(needed, logits, -jnp.inf))

    def expected(self, logits: jax.Array) -> jax.Array:
        """Maps logits [..., num_bins] to values [...]."""
        return self.decode(self.probabilities(logits))

    def cross_entropy(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        """Returns the losses [...] of logits [..., num_bins] that should give these values."""
        return optax.softmax_cross_entropy(logits, self.encode(targets))

    def errors(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        """Returns how far the values of the logits fall short, on the scale of the bins."""
        return self.squash(targets) - self.squash(self.expected(logits))

    def project(self, probabilities: jax.Array, rewards: Any, discounts: Any) -> jax.Array:
        """Maps distributions [B, num_bins] of Z to those of reward + discount × Z, as C51 does."""
        atoms = self._atoms()
        moved = rewards[:, None] + discounts[:, None] * atoms
        return jax.vmap(rlax.categorical_l2_project, (0, 0, None))(moved, probabilities, atoms)

    def _atoms(self) -> jax.Array:
        return self.unsquash(self._places() * self._width())

    def _places(self) -> jax.Array:
        return jnp.arange(self.num_bins, dtype=jnp.float32) - (self.num_bins - 1) / 2

    def _width(self) -> jax.Array:
        return 2 * self.squash(jnp.float32(self.limit)) / (self.num_bins - 1)


def with_reach(params: Mapping[str, Any]) -> dict[str, Any]:
    """Gives a network's parameters a reach of 0, for `widened` to raise."""
    return {**params, _KEY: {"reach": jnp.float32(0)}}


def without_reach(params: hk.Params) -> hk.Params:
    """Returns only the parameters that are trained."""
    return {**params, _KEY: {}} if isinstance(params, Mapping) else params


def widened(params: hk.Params, rewards: jax.Array, discounts: Any = 0.0) -> hk.Params:
    """Raises any reach to cover reward + discount × value, for every value within it."""
    if _KEY not in params:
        return params
    reach = params[_KEY]["reach"]
    largest = jnp.max(jnp.abs(rewards) + discounts * reach)
    return {**params, _KEY: {"reach": jnp.maximum(reach, largest)}}
