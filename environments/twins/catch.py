"""A paddle on the bottom row must meet a ball that falls straight down."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..base import static
from .base import Outcome, Twin


class State(NamedTuple):
    ball_row: jax.Array
    ball_column: jax.Array
    paddle_column: jax.Array


class Catch(Twin):
    rows: int = static(default=10)
    columns: int = static(default=5)

    column_names = ("total_regret",)

    def observation_spec(self) -> specs.Array:
        return specs.BoundedArray((self.rows, self.columns), np.float32, minimum=0, maximum=1)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(3)

    def draw_start(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (), 0, self.columns, jnp.int32)

    def start(self, draws: jax.Array) -> tuple[State, jax.Array]:
        state = State(jnp.int32(0), draws, jnp.int32(self.columns // 2))
        return state, self._board(state)

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        paddle_column = jnp.clip(state.paddle_column + action - 1, 0, self.columns - 1)
        state = State(state.ball_row + 1, state.ball_column, paddle_column)
        landed = state.ball_row == self.rows - 1
        regret = 2.0 * self.failed(state)
        return Outcome(state, self._board(state), landed - regret, landed, (regret,))

    def failed(self, state: State) -> jax.Array:
        return (state.ball_row == self.rows - 1) & (state.paddle_column != state.ball_column)

    def state_of(self, real: Any) -> State:
        return State(real._ball_y, real._ball_x, real._paddle_x)

    def _board(self, state: State) -> jax.Array:
        cells = jnp.arange(self.rows * self.columns).reshape(self.rows, self.columns)
        ball = state.ball_row * self.columns + state.ball_column
        paddle = (self.rows - 1) * self.columns + state.paddle_column
        return (cells == ball) | (cells == paddle)
