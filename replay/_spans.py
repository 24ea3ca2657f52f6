"""Finds the steps that follow a slot of a ring of `Entry`s within its episode."""

from typing import Any

import jax
import jax.numpy as jnp

from . import _checks, storage, uniform
from .steps import Entry


def entries(ring: uniform.Ring) -> Entry:
    if not isinstance(ring.items, Entry):
        raise ValueError("This needs a ring of steps.Entry: build it from Entry.spec(obs_spec).")
    return ring.items


def following(ring: uniform.Ring, starts: Any, length: int) -> tuple[jax.Array, jax.Array]:
    """Returns slots [B, length] from starts [B] on, and the mask of those that belong.

    A span stops at the newest step, and before the next episode, even if its own was abandoned.
    """
    stored, capacity = entries(ring), storage.capacity(ring.items)
    _checks.not_empty(ring.added)
    starts = jnp.asarray(starts, jnp.int32)
    if starts.ndim != 1:
        raise ValueError(f"slots must have the shape [batch], not {starts.shape}.")
    filled = (starts >= 0) & (starts < uniform.size(ring))
    _checks.require(filled, lambda ok: ok, "Each slot must be from 0 to the ring's size - 1.")
    offsets = jnp.arange(length)
    slots = (starts[:, None] + offsets) % capacity
    newer = (ring.added - 1 - starts[:, None]) % capacity
    cut = (offsets > newer) | (offsets > 0) & (stored.first[slots] | stored.last[slots - 1])
    return slots, offsets < jnp.where(cut, offsets, length).min(axis=1, keepdims=True)
