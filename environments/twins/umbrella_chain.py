"""Only the first action matters, and it is judged after a chain of random rewards and pixels."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..base import static
from .base import Outcome, Twin, row


class State(NamedTuple):
    needs_umbrella: jax.Array
    has_umbrella: jax.Array
    steps: jax.Array


class UmbrellaChain(Twin):
    chain_length: int
    n_distractor: int = static(default=0)

    column_names = ("total_regret",)

    def observation_spec(self) -> specs.Array:
        return specs.Array((1, 3 + self.n_distractor), np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(2)

    def draw_start(self, key: jax.Array) -> jax.Array:
        """Flips coins for the need, for the umbrella and for each distractor."""
        return jax.random.bernoulli(key, shape=(2 + self.n_distractor,))

    def start(self, draws: jax.Array) -> tuple[State, jax.Array]:
        state = State(draws[0], draws[1], jnp.int32(0))
        return state, self._observe(state, draws[2:])

    def draw_step(self, key: jax.Array) -> jax.Array:
        """Flips coins for the reward and for each distractor."""
        return jax.random.bernoulli(key, shape=(1 + self.n_distractor,))

    def advance(self, state: State, draws: jax.Array, action: jax.Array) -> Outcome:
        has_umbrella = jnp.where(state.steps == 0, action == 1, state.has_umbrella)
        state = State(state.needs_umbrella, has_umbrella, state.steps + 1)
        last = state.steps == self.chain_length
        lucky = jnp.where(last, has_umbrella == state.needs_umbrella, draws[0])
        regret = 2.0 * (last & ~lucky)
        return Outcome(state, self._observe(state, draws[1:]), 2.0 * lucky - 1, last, (regret,))

    def state_of(self, real: Any) -> State:
        return State(real._need_umbrella, real._has_umbrella, real._timestep)

    def _observe(self, state: State, distractors: jax.Array) -> jax.Array:
        time_left = (self.chain_length - state.steps) / self.chain_length
        return row(state.needs_umbrella, state.has_umbrella, time_left, distractors)
