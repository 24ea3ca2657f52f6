"""A scalar as weights on its two neighbours among evenly spaced bins, and back.

Schrittwieser et al., "Mastering Atari, Go, chess and shogi by planning with a learned model", 2020.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
import rlax

__all__ = ["Support"]


class Support(NamedTuple):
    """Bins for the values from -limit to limit. Values beyond are clipped."""

    limit: Any
    num_bins: int
    # The bins are even in sign(x) log(1 + |x| / unit): so they are fine below the unit and grow in
    # proportion above it. With None they are even in x.
    unit: Any = None

    def squash(self, values: Any) -> jax.Array:
        return values if self.unit is None else rlax.signed_logp1(values / self.unit)

    def unsquash(self, squashed: Any) -> jax.Array:
        return squashed if self.unit is None else rlax.signed_expm1(squashed) * self.unit

    def encode(self, values: jax.Array) -> jax.Array:
        """Maps values [...] to probabilities [..., num_bins]."""
        # RLax's `transform_to_2hot` is off by 1e-5 of a bin, which would swamp small values.
        reach = (self.num_bins - 1) / 2
        places = jnp.clip(self.squash(values) / self._width(), -reach, reach)
        return jax.nn.relu(1 - jnp.abs(places[..., None] - self._places()))

    def decode(self, probabilities: jax.Array) -> jax.Array:
        """Maps probabilities [..., num_bins] to values [...]: the mean on the squashed scale."""
        return self.unsquash((probabilities @ self._places()) * self._width())

    def expected(self, logits: jax.Array) -> jax.Array:
        """Maps logits [..., num_bins] to values [...]."""
        return self.decode(jax.nn.softmax(logits))

    def cross_entropy(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        """Returns the losses [...] of logits [..., num_bins] that should give these values."""
        return optax.softmax_cross_entropy(logits, self.encode(targets))

    def errors(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        """Returns how far the values of the logits fall short, on the scale of the bins."""
        return self.squash(targets) - self.squash(self.expected(logits))

    def project(self, probabilities: jax.Array, rewards: Any, discounts: Any) -> jax.Array:
        """Maps distributions [B, num_bins] of Z to those of reward + discount × Z, as C51 does."""
        atoms = self.unsquash(self._places() * self._width())
        moved = rewards[:, None] + discounts[:, None] * atoms
        return jax.vmap(rlax.categorical_l2_project, (0, 0, None))(moved, probabilities, atoms)

    def _places(self) -> jax.Array:
        return jnp.arange(self.num_bins, dtype=jnp.float32) - (self.num_bins - 1) / 2

    def _width(self) -> jax.Array:
        return 2 * self.squash(jnp.float32(self.limit)) / (self.num_bins - 1)
