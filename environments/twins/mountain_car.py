"""A car too weak to climb a hill must rock back and forth (Moore, 1990). Each step costs 1."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..base import static
from .base import Outcome, Twin, row

_LEFT_WALL, _GOAL, _RIGHT_WALL = -1.2, 0.5, 0.6
_TOP_SPEED = 0.07


class State(NamedTuple):
    position: jax.Array
    velocity: jax.Array
    steps: jax.Array


class MountainCar(Twin):
    max_steps: int = static(default=1000)

    column_names = ("raw_return",)

    def observation_spec(self) -> specs.Array:
        return specs.Array((1, 3), np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(3)

    def draw_start(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, minval=-0.6, maxval=-0.4)

    def start(self, draws: jax.Array) -> tuple[State, jax.Array]:
        return State(draws, jnp.zeros_like(draws), jnp.int32(0)), row(draws, 0, 0)

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        acceleration = 0.001 * (action - 1) - 0.0025 * jnp.cos(3 * state.position)
        velocity = jnp.clip(state.velocity + acceleration, -_TOP_SPEED, _TOP_SPEED)
        position = jnp.clip(state.position + velocity, _LEFT_WALL, _RIGHT_WALL)
        velocity = jnp.where(position <= _LEFT_WALL, jnp.maximum(velocity, 0), velocity)
        steps = state.steps + 1
        observation = row(position, velocity, steps / self.max_steps)
        last = (position >= _GOAL) | (steps >= self.max_steps)
        reward = jnp.float32(-1)
        return Outcome(State(position, velocity, steps), observation, reward, last, (reward,))

    def state_of(self, real: Any) -> State:
        return State(real._position, real._velocity, real._timestep)
