"""Bits are shown at the start of an episode, and the last action must repeat the one asked for."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..base import static
from .base import Outcome, Twin, row


class Cue(NamedTuple):
    bits: jax.Array  # [num_bits]
    query: jax.Array  # The index of the bit to repeat.


class State(NamedTuple):
    cue: Cue
    steps: jax.Array


class MemoryChain(Twin):
    memory_length: int
    num_bits: int = static(default=1)

    column_names = ("total_perfect", "total_regret")

    def observation_spec(self) -> specs.Array:
        return specs.Array((1, 2 + self.num_bits), np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(2)

    def draw_start(self, key: jax.Array) -> Cue:
        bits_key, query_key = jax.random.split(key)
        return Cue(
            bits=jax.random.bernoulli(bits_key, shape=(self.num_bits,)),
            query=jax.random.randint(query_key, (), 0, self.num_bits),
        )

    def start(self, draws: Cue) -> tuple[State, jax.Array]:
        state = State(draws, jnp.int32(0))
        return state, self._observe(state)

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        last = state.steps == self.memory_length
        correct = action == state.cue.bits[state.cue.query]
        regret = 2.0 * (last & ~correct)
        # bsuite observes before it advances time, so the first observation appears twice.
        observation = self._observe(state)
        state = State(state.cue, state.steps + 1)
        return Outcome(state, observation, last - regret, last, (last & correct, regret))

    def state_of(self, real: Any) -> State:
        return State(Cue(real._context, real._query), real._timestep)

    def _observe(self, state: State) -> jax.Array:
        remaining = self.memory_length - state.steps
        return row(
            remaining / self.memory_length,
            jnp.where(remaining == 1, state.cue.query, 0),
            jnp.where(state.steps == 0, 2 * state.cue.bits - 1, 0),
        )
