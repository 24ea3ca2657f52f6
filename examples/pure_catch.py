"""Catch, as a pure environment of your own.

bsuite-zoo run --agent=dqn --env=examples/pure_catch.py --env_set rows=12 --num_steps=2e4
"""

from typing import NamedTuple

import dm_env
import jax
import jax.numpy as jnp
from dm_env import specs

from bsuite_zoo import environments


class State(NamedTuple):
    ball_row: jax.Array
    ball_column: jax.Array
    paddle: jax.Array


class Catch:
    """A paddle on the bottom row must meet a ball that falls straight down."""

    def __init__(self, rows: int = 10, columns: int = 5) -> None:
        self.rows, self.columns = rows, columns

    def observation_spec(self) -> specs.Array:
        return specs.BoundedArray((self.rows, self.columns), jnp.float32, minimum=0, maximum=1)

    def action_spec(self) -> specs.Array:
        return specs.DiscreteArray(3)  # Left, stay and right.

    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]:
        column = jax.random.randint(key, (), 0, self.columns, jnp.int32)
        state = State(jnp.int32(0), column, jnp.int32(self.columns // 2))
        return state, dm_env.restart(self.board(state))

    def step(
        self, state: State, key: jax.Array, action: jax.Array
    ) -> tuple[State, dm_env.TimeStep]:
        paddle = jnp.clip(state.paddle + action - 1, 0, self.columns - 1)
        state = State(state.ball_row + 1, state.ball_column, paddle)
        landed = state.ball_row == self.rows - 1
        reward = landed * jnp.where(paddle == state.ball_column, 1.0, -1.0)
        return state, environments.transition(reward, self.board(state), terminated=landed)

    def board(self, state: State) -> jax.Array:
        cells = jnp.arange(self.rows * self.columns).reshape(self.rows, self.columns)
        ball = state.ball_row * self.columns + state.ball_column
        return (cells == ball) | (cells == (self.rows - 1) * self.columns + state.paddle)
