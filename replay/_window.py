"""Consecutive steps of one episode, padded to a fixed length so that they compile once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp

_WORTH_HALVING = 8


class Window(NamedTuple):
    """Up to T steps. Entries past `length` are stale, and readers must mask them."""

    observations: Any  # [T + 1, ...]
    actions: jax.Array  # [T]
    rewards: jax.Array  # [T]
    discounts: jax.Array  # [T]
    length: jax.Array  # Valid steps.
    closed: jax.Array  # Whether the window is full or reached the end of its episode.


def init(obs_spec: Any, max_length: int) -> Window:
    return Window(
        observations=jax.tree.map(
            lambda leaf: jnp.zeros((max_length + 1, *leaf.shape), leaf.dtype), obs_spec
        ),
        actions=jnp.zeros(max_length, jnp.int32),
        rewards=jnp.zeros(max_length, jnp.float32),
        discounts=jnp.zeros(max_length, jnp.float32),
        length=jnp.zeros((), jnp.int32),
        closed=jnp.zeros((), bool),
    )


def add(
    window: Window, timestep: dm_env.TimeStep, action: jax.Array, new_timestep: dm_env.TimeStep
) -> Window:
    """Appends a step, starting afresh after a closed window or with a new episode."""
    t = jnp.where(window.closed | timestep.first(), 0, window.length)

    def write(column: jax.Array, *values: Any) -> jax.Array:
        rows = jnp.stack(values).astype(column.dtype)
        return jax.lax.dynamic_update_slice_in_dim(column, rows, t, 0)

    return Window(
        observations=jax.tree.map(
            write, window.observations, timestep.observation, new_timestep.observation
        ),
        actions=write(window.actions, action),
        rewards=write(window.rewards, new_timestep.reward),
        discounts=write(window.discounts, new_timestep.discount),
        length=t + 1,
        closed=(t + 1 == len(window.actions)) | new_timestep.last(),
    )


def with_less_padding(function: Callable[[Window], Any], window: Window) -> Any:
    """Applies a function that masks the padding, to half of the window where that holds it all."""
    rows = (len(window.actions) + 1) // 2  # Of observations.
    if rows < _WORTH_HALVING or jax.default_backend() != "cpu":
        return function(window)

    def on_half() -> Any:
        observations = jax.tree.map(lambda column: column[:rows], window.observations)
        steps = (x[: rows - 1] for x in (window.actions, window.rewards, window.discounts))
        return function(Window._make([observations, *steps, window.length, window.closed]))

    return jax.lax.cond(window.length < rows, on_half, lambda: function(window))
