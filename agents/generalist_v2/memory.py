"""What the agent remembers of an episode. None of it is learned, so it is stored with each step.

The recall is one read of an associative memory, after Ba et al., "Using fast weights to attend to
the recent past", 2016.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Summary(NamedTuple):
    """An episode so far, as three vectors of one size."""

    present: Any  # The observation.
    trace: Any  # The fading sum of the earlier ones, each less the mean of all observations.
    recall: Any  # What came after the recent observation that is most like the present one.


class Memory(NamedTuple):
    trace: jax.Array  # [size]
    recent: jax.Array  # [span, size], the newest first.
    steps: jax.Array

    @classmethod
    def empty(cls, size: int, span: int) -> "Memory":
        return cls(jnp.zeros(size, jnp.float32), jnp.zeros((span, size), jnp.float32), jnp.int32(0))

    def cleared_if(self, first: jax.Array) -> "Memory":
        return Memory(jnp.where(first, 0, self.trace), self.recent, jnp.where(first, 0, self.steps))

    def read(self, present: jax.Array) -> Summary:
        """The recall is 0 until some observation has had a sequel."""
        cues, sequels = self.recent[1:], self.recent[:-1]
        in_episode = jnp.arange(len(cues)) < self.steps - 1
        distances = jnp.where(in_episode, jnp.sum((cues - present) ** 2, axis=1), jnp.inf)
        recall = jnp.where(self.steps > 1, sequels[jnp.argmin(distances)], 0)
        return Summary(present, self.trace, recall)

    def write(self, present: jax.Array, mean: jax.Array, decay: float) -> "Memory":
        recent = jnp.concatenate([present[None], self.recent[:-1]])
        return Memory(decay * (self.trace + present - mean), recent, self.steps + 1)
