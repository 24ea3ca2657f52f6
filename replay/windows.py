"""Consecutive steps of one episode, padded to a fixed length so that they compile once."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp

from . import storage
from .storage import Observation, Spec, put_rows

__all__ = ["Window", "add", "init", "with_less_padding"]


class Window(NamedTuple):
    """Up to T steps. Entries past `length` are stale, and readers must mask them."""

    observations: Observation  # [T + 1, ...]
    actions: jax.Array  # [T]
    rewards: jax.Array  # [T]
    discounts: jax.Array  # [T]
    length: jax.Array  # Valid steps.
    closed: jax.Array  # Whether the window is full or reached the end of its episode.
    memory: Any = ()  # The actor's recurrent state before the first observation.


def init(
    obs_spec: Spec, max_length: int, memory: Any = (), action_size: int | None = None
) -> Window:
    """`memory` is a recurrent network's first. With an `action_size`, actions are vectors."""
    return Window(
        observations=storage.zeros(obs_spec, max_length + 1),
        actions=storage.actions(max_length, action_size),
        rewards=jnp.zeros(max_length, jnp.float32),
        discounts=jnp.zeros(max_length, jnp.float32),
        length=jnp.zeros((), jnp.int32),
        closed=jnp.zeros((), bool),
        memory=memory,
    )


def add(
    window: Window,
    timestep: dm_env.TimeStep,
    action: jax.Array,
    new_timestep: dm_env.TimeStep,
    memory: Any = (),
) -> Window:
    """Appends a step, starting afresh after a closed window or with a new episode.

    `memory` is the recurrent state before `timestep`.
    """
    t = jnp.where(window.closed | timestep.first(), 0, window.length)
    return Window(
        observations=put_rows(
            window.observations, t, timestep.observation, new_timestep.observation
        ),
        actions=put_rows(window.actions, t, action),
        rewards=put_rows(window.rewards, t, new_timestep.reward),
        discounts=put_rows(window.discounts, t, new_timestep.discount),
        length=t + 1,
        closed=(t + 1 == len(window.actions)) | new_timestep.last(),
        memory=jax.tree.map(lambda new, old: jnp.where(t == 0, new, old), memory, window.memory),
    )


def with_less_padding(
    function: Callable[[Window], Any], window: Window, lengths: Iterable[int]
) -> Any:
    """Applies a function that masks the padding, to the shortest of these cuts that holds it all.

    Each length compiles the function once more. It makes actor_critic_rnn 1.6 to 5.9 times as fast.
    """
    whole = len(window.actions)
    shorter = sorted(length for length in lengths if length < whole)
    if not shorter or jax.default_backend() != "cpu":
        return function(window)

    def on_cut(length: int) -> Any:
        cut = window._replace(
            observations=jax.tree.map(lambda column: column[: length + 1], window.observations),
            actions=window.actions[:length],
            rewards=window.rewards[:length],
            discounts=window.discounts[:length],
        )
        return function(cut)

    cuts = [functools.partial(on_cut, length) for length in (*shorter, whole)]
    return jax.lax.switch(sum(jnp.int32(window.length > length) for length in shorter), cuts)
