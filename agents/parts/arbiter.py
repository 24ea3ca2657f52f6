"""Chooses whether the network or the table plays the next episode.

The table may play only while most observations are ones seen before. It then plays as long as it
finds new ones much faster than the network does. Otherwise recent returns decide, by Thompson
sampling with fading counts (Raj and Kalyani, "Taming non-stationary bandits", 2017).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...networks.standardise import Moments

__all__ = ["Arbiter"]

# Returns fade over this many episodes, plus this share of all.
_LEAST_MEMORY, _MEMORY_SHARE = 20, 0.1
_NOVELTY_RATE = 0.05
_LEAST_NOVELTY, _FASTER = 1e-5, 5
_MOSTLY = 1.3  # A normal draw exceeds it one time in ten, which keeps the network's figures fresh.


class Arbiter(NamedTuple):
    """Arrays [2] hold the network's figure, then the table's."""

    counts: jax.Array
    means: jax.Array  # Of recent returns.
    novelty: jax.Array  # The recent share of steps from an observation never seen before.
    returns: Moments  # Of all episodes.

    @classmethod
    def start(cls) -> "Arbiter":
        zeros = jnp.zeros(2, jnp.float32)
        return cls(zeros, zeros, jnp.ones(2, jnp.float32), Moments.start())

    def record(
        self,
        by_table: jax.Array,
        episode_return: jax.Array,
        novelty: jax.Array,
        is_due: jax.Array | bool = True,
    ) -> "Arbiter":
        """Takes in an episode's figures, or stays as it is if they are not due."""
        played = jnp.stack([~by_table, by_table])
        memory = _LEAST_MEMORY + _MEMORY_SHARE * self.returns.seen
        counts = (1 - 1 / memory) * self.counts + played
        recorded = Arbiter(
            counts,
            self.means + played * (episode_return - self.means) / jnp.maximum(counts, 1),
            self.novelty + played * _NOVELTY_RATE * (novelty - self.novelty),
            self.returns.add_one(episode_return),
        )
        return jax.tree.map(lambda new, old: jnp.where(is_due, new, old), recorded, self)

    def picks_table(self, key: jax.Array, has_room: jax.Array) -> jax.Array:
        draws = jax.random.normal(key, (2,), jnp.float32)
        deviation = jnp.sqrt(self.returns.variance * (1 / (self.counts + 1e-6)).sum())
        luckier = self.means[1] + deviation * draws[0] >= self.means[0]
        discovering = self.novelty[1] > _FASTER * self.novelty[0] + _LEAST_NOVELTY
        return self._familiar & jnp.where(discovering & has_room, draws[1] < _MOSTLY, luckier)

    def trusts_table(self) -> jax.Array:
        """The choice without exploration."""
        return self._familiar & (self.counts[1] > 0) & (self.means[1] > self.means[0])

    @property
    def table_share(self) -> jax.Array:
        """Of recent episodes."""
        return self.counts[1] / jnp.maximum(self.counts.sum(), 1)

    @property
    def _familiar(self) -> jax.Array:
        return self.novelty[0] < 0.5
