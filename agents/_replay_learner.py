"""What the algorithms that learn from replay share: when to learn, and replay by priority."""

from typing import Any

import jax
import jax.numpy as jnp

from ..replay import prioritised
from ._hyperparameters import COUNT, FRACTION, SIZE, Hyperparameters, hyperparameter
from ._learner import Learner

_LEAST_ERROR = 1e-6  # So that every transition keeps a chance.


class ReplayLearner(Learner):
    off_policy = True

    discount: float = hyperparameter(FRACTION, "discount per step", default=0.99)
    replay_capacity: int = hyperparameter(COUNT, "transitions kept", default=10_000)
    min_replay_size: int = hyperparameter(SIZE, "transitions before learning starts", default=100)
    sgd_period: int = hyperparameter(COUNT, "environment steps per SGD step", default=1)

    def check_together(self) -> None:
        super().check_together()
        if self.min_replay_size > self.replay_capacity:
            raise ValueError(
                f"min_replay_size ({self.min_replay_size}) must be at most replay_capacity "
                f"({self.replay_capacity}), or learning would never start."
            )

    def is_due(self, steps: jax.Array) -> jax.Array:
        """Says whether to learn after this many steps of the environment."""
        return (steps >= self.min_replay_size) & (steps % self.sgd_period == 0)


class Priorities(Hyperparameters):
    priority_exponent: float = hyperparameter(FRACTION, "prioritised: power of errors", default=0.5)
    importance_exponent: float = hyperparameter(
        FRACTION, "prioritised: first power of weights", default=0.4
    )
    annealing_steps: int = hyperparameter(
        COUNT, "prioritised: SGD steps until that power is 1", default=100_000
    )

    def draw(
        self, replay: prioritised.Buffer, key: jax.Array, batch_size: int, sgd_steps: jax.Array
    ) -> prioritised.Sample:
        remaining = jnp.maximum(1 - sgd_steps / self.annealing_steps, 0).astype(jnp.float32)
        exponent = 1 - (1 - self.importance_exponent) * remaining
        return prioritised.sample(replay, key, batch_size, exponent)

    def with_errors(
        self, replay: prioritised.Buffer, slots: Any, errors: jax.Array
    ) -> prioritised.Buffer:
        priorities = (jnp.abs(errors) + _LEAST_ERROR) ** self.priority_exponent
        return prioritised.update(replay, slots, priorities)
