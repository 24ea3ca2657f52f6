"""A dive through an N × N grid where only N costly moves to the right reach the treasure."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ...networks.one_hot import OneHot
from ..base import static
from .base import Outcome, Twin, drawn_if


class State(NamedTuple):
    depth: jax.Array
    column: jax.Array
    strayed: jax.Array  # Whether the diver chose to leave the diagonal in this episode.


class Draws(NamedTuple):
    current: jax.Array  # Uniform in [0, 1); at most 1 / N holds the diver back.
    noise: jax.Array  # Standard normal; added to the reward in the two bottom corners.


class DeepSea(Twin):
    rightward: jax.Array  # [N, N]: the action that means "right" in each cell.
    stochastic: bool
    move_cost: float = static(default=0.01)  # Of a whole dive to the right.
    dense: bool = static(default=True)

    column_names = ("total_bad_episodes", "denoised_return")

    @classmethod
    def create(
        cls,
        size: int,
        mapping_seed: int,
        deterministic: bool = True,
        unscaled_move_cost: float = 0.01,
        randomize_actions: bool = True,
    ) -> Self:
        rightward = np.random.RandomState(mapping_seed).binomial(1, 0.5, (size, size))
        rightward = rightward if randomize_actions else np.ones_like(rightward)
        return cls(jnp.asarray(rightward, jnp.int32), not deterministic, unscaled_move_cost)

    def compact(self) -> Self:
        return dataclasses.replace(self, dense=False)

    def observation_spec(self) -> Any:
        if self.dense:
            return specs.Array(self.rightward.shape, np.float32)
        return self._one_hot(specs.Array((), np.float32))

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(2)

    def start(self, draws: Any) -> tuple[State, Any]:
        state = State(jnp.int32(0), jnp.int32(0), jnp.bool(0))
        return state, self._observe(state)

    def draw_step(self, key: jax.Array) -> Draws:
        def draw() -> Draws:
            current_key, noise_key = jax.random.split(key)
            return Draws(jax.random.uniform(current_key), jax.random.normal(noise_key))

        return drawn_if(self.stochastic, draw)

    def advance(self, state: State, draws: Draws, action: jax.Array) -> Outcome:
        size = len(self.rightward)
        right = action == self.rightward[state.depth, state.column]
        last = state.depth == size - 1
        treasure = right & (state.column == size - 1)
        reward = treasure - right * (self.move_cost / size)
        in_corner = last & ((state.column == 0) | (state.column == size - 1))
        reward += in_corner * draws.noise
        held_back = self.stochastic & (draws.current <= 1 / size)
        move = jnp.where(right, jnp.where(held_back, 0, 1), -1)
        state = State(
            depth=state.depth + 1,
            column=jnp.clip(state.column + move, 0, size - 1),
            strayed=state.strayed | (~right & (state.depth == state.column)),
        )
        return Outcome(state, self._observe(state), reward, last, (last & state.strayed, treasure))

    def state_of(self, real: Any) -> State:
        return State(real._row, real._column, real._bad_episode)

    def _observe(self, state: State) -> jax.Array | OneHot:
        """Returns a one-hot grid, which is empty once the diver is below the last row."""
        size = len(self.rightward)
        if self.dense:
            return jnp.arange(size * size).reshape(size, size) == state.depth * size + state.column
        return self._one_hot(state.depth * (state.depth + 1) // 2 + state.column)

    def _one_hot(self, place: Any) -> OneHot:
        """Counts only the cells on or left of the diagonal: the diver can reach no others."""
        reachable = np.flatnonzero(np.tri(len(self.rightward)))
        return OneHot(place, self.rightward.size, tuple(reachable.tolist()))
