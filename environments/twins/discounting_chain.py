"""The first action picks one of five delays for the only reward; one of them pays 10% more."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from .base import Outcome, Twin, row

_DELAYS = (1, 3, 10, 30, 100)
_LENGTH = 100


class State(NamedTuple):
    chain: jax.Array  # -1 until chosen.
    steps: jax.Array


class DiscountingChain(Twin):
    mapping_seed: int

    def observation_spec(self) -> specs.Array:
        return specs.Array((1, 2), np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(len(_DELAYS))

    def start(self, draws: Any) -> tuple[State, jax.Array]:
        return State(jnp.int32(-1), jnp.int32(0)), row(-1, 0)

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        chain = jnp.where(state.steps == 0, action, state.chain)
        steps = state.steps + 1
        prize = jnp.where(chain == self.mapping_seed % len(_DELAYS), 1.1, 1.0)
        reward = prize * (steps == jnp.array(_DELAYS)[chain])
        return Outcome(State(chain, steps), row(chain, steps / _LENGTH), reward, steps == _LENGTH)

    def state_of(self, real: Any) -> State:
        return State(real._context, real._timestep)
