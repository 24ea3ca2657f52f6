"""One-step episodes: name the digit in a random MNIST training image."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from .base import Outcome, Twin


class Mnist(Twin):
    images: jax.Array  # [N, 28, 28], int8 or uint8.
    labels: jax.Array  # [N]

    column_names = ("total_regret",)

    def observation_spec(self) -> specs.Array:
        return specs.Array(self.images.shape[1:], np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(10)

    def draw_start(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (), 0, len(self.labels))

    def start(self, draws: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.labels[draws], self.images[draws].astype(jnp.float32) / 255

    def advance(self, state: jax.Array, draws: Any, action: jax.Array) -> Outcome:
        regret = 2.0 * (action != state)
        return Outcome(state, jnp.zeros(self.images.shape[1:]), 1 - regret, jnp.bool(1), (regret,))

    def state_of(self, real: Any) -> Any:
        return real._correct_label
