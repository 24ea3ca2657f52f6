"""A paddle on the bottom row must meet a ball that falls straight down."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from .base import Outcome, Twin

_HEIGHT, _WIDTH = 10, 5


class State(NamedTuple):
    ball_row: jax.Array
    ball_column: jax.Array
    paddle_column: jax.Array


class Catch(Twin):
    columns = ("total_regret",)

    def observation_spec(self) -> specs.Array:
        return specs.BoundedArray((_HEIGHT, _WIDTH), np.float32, minimum=0, maximum=1)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(3)

    def draw_start(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (), 0, _WIDTH, jnp.int32)

    def start(self, draws: jax.Array) -> tuple[State, jax.Array]:
        state = State(jnp.int32(0), draws, jnp.int32(_WIDTH // 2))
        return state, _board(state)

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        paddle_column = jnp.clip(state.paddle_column + action - 1, 0, _WIDTH - 1)
        state = State(state.ball_row + 1, state.ball_column, paddle_column)
        landed = state.ball_row == _HEIGHT - 1
        regret = 2.0 * self.failed(state)
        return Outcome(state, _board(state), landed - regret, landed, (regret,))

    def failed(self, state: State) -> jax.Array:
        return (state.ball_row == _HEIGHT - 1) & (state.paddle_column != state.ball_column)


def _board(state: State) -> jax.Array:
    cells = jnp.arange(_HEIGHT * _WIDTH).reshape(_HEIGHT, _WIDTH)
    ball = state.ball_row * _WIDTH + state.ball_column
    paddle = (_HEIGHT - 1) * _WIDTH + state.paddle_column
    return (cells == ball) | (cells == paddle)
