"""Arms that pay from 0 to 1 in even steps, in a shuffled order."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from .base import Outcome, Twin, row


class Bandit(Twin):
    payments: jax.Array  # [arms]
    regrets: jax.Array  # [arms]; subtracted in float64, since 1 - 0.9 loses digits in float32.

    column_names = ("total_regret",)

    @classmethod
    def create(cls, mapping_seed: int, num_actions: int = 11) -> Self:
        payments = np.random.RandomState(mapping_seed).permutation(num_actions) / (num_actions - 1)
        return cls(jnp.asarray(payments, jnp.float32), jnp.asarray(1 - payments, jnp.float32))

    def observation_spec(self) -> specs.Array:
        return specs.Array((1, 1), np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(len(self.payments))

    def start(self, draws: Any) -> tuple[Any, jax.Array]:
        return (), row(1)

    def advance(self, state: Any, draws: Any, action: jax.Array) -> Outcome:
        return Outcome(state, row(1), self.payments[action], jnp.bool(1), (self.regrets[action],))

    def state_of(self, real: Any) -> Any:
        return ()
