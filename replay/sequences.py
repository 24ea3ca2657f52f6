"""Reads a ring of `steps.Entry` as sequences or whole episodes, padded to one length."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from . import _checks, storage, uniform
from .steps import entries, following
from .storage import Observation

__all__ = ["Sequences", "read", "sample", "sample_episodes"]


class Sequences(NamedTuple):
    """Up to T steps each of one episode. Padding is zero."""

    observations: Observation  # [B, T + 1, ...]. The one at `length` follows the last step.
    actions: jax.Array  # [B, T]
    rewards: jax.Array  # [B, T]
    discounts: jax.Array  # [B, T]
    extras: Any  # [B, T, ...]
    mask: jax.Array  # [B, T], true for real steps.
    length: jax.Array  # [B], the number of real steps.
    ended: jax.Array  # [B], whether the last of them ends the episode.


def sample(ring: uniform.Ring, key: jax.Array, batch_size: int, length: int) -> Sequences:
    """`read` from slots drawn uniformly."""
    return read(ring, uniform.draw_slots(ring, key, batch_size), length)


def sample_episodes(ring: uniform.Ring, key: jax.Array, batch_size: int, length: int) -> Sequences:
    """Draws uniformly among the episodes that are stored whole, and keeps `length` steps of each.

    It takes time in proportion to the capacity.
    """
    stored, capacity = entries(ring), storage.capacity(ring.items)
    ages = jnp.arange(capacity)
    slots = (ring.added + ages) % capacity  # From the oldest on. Unused ones have no flag set.
    latest_start = jax.lax.cummax(jnp.where(stored.first[slots], ages, -1))
    whole = jnp.cumsum(stored.last[slots] & (latest_start >= 0))
    _checks.require(whole[-1], lambda n: n > 0, "The buffer holds no whole episode to sample.")
    chosen = jax.random.randint(key, (_checks.count("batch_size", batch_size),), 0, whole[-1])
    return read(ring, slots[latest_start[jnp.searchsorted(whole, chosen, side="right")]], length)


def read(ring: uniform.Ring, slots: Any, length: int) -> Sequences:
    """Reads from each of the slots [B] on, up to the end of its episode or the newest step."""
    slots, mask = following(ring, slots, _checks.count("length", length))

    def pad(rows: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(mask, range(2, rows.ndim)), rows, rows.dtype.type(0))

    def padded(columns: Any) -> Any:
        return jax.tree.map(pad, storage.take(columns, slots))

    steps = ring.items.step
    first, later = storage.take(steps.o_tm1, slots[:, :1]), padded(steps.o_t)
    return Sequences(
        observations=jax.tree.map(lambda *both: jnp.concatenate(both, axis=1), first, later),
        actions=padded(steps.a_tm1),
        rewards=padded(steps.r_t),
        discounts=padded(steps.d_t),
        extras=padded(ring.items.extras),
        mask=mask,
        length=mask.sum(axis=1),
        ended=padded(ring.items.last).any(axis=1),
    )
