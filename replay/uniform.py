"""A time-ordered ring of pytrees that overwrites its oldest item, with uniform sampling."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import _checks, storage
from .storage import Items, Spec

__all__ = ["Ring", "add", "init", "sample", "size"]


class Ring(NamedTuple):
    items: Items  # Each leaf is [capacity, ...]. Item number n lies in slot n % capacity.
    added: jax.Array  # Items ever added, overwritten ones included.


def init(spec: Spec, capacity: int) -> Ring:
    """Returns an empty ring for items like `spec`, whose leaves have a shape and a dtype."""
    items = storage.zeros(spec, _checks.count("capacity", capacity))
    return Ring(items, added=jnp.zeros((), jnp.int32))


def size(ring: Ring) -> jax.Array:
    return jnp.minimum(ring.added, storage.capacity(ring.items))


def add(ring: Ring, item: Items) -> Ring:
    """Returns the ring with this item, in place of the oldest if it is full."""
    return Ring(storage.put(ring.items, next_slot(ring), item), ring.added + 1)


def sample(ring: Ring, key: jax.Array, batch_size: int) -> Items:
    """Draws items with replacement. Each leaf is [batch_size, ...]."""
    return storage.take(ring.items, draw_slots(ring, key, batch_size))


# For the buffers and readers that are built on a ring.


def next_slot(ring: Ring) -> jax.Array:
    return ring.added % storage.capacity(ring.items)


def draw_slots(ring: Ring, key: jax.Array, batch_size: int) -> jax.Array:
    _checks.not_empty(ring.added)
    # Half the work of `randint`. No slot is favoured by more than size / 2^32 of its chance.
    bits = jax.random.bits(key, (_checks.count("batch_size", batch_size),), jnp.uint32)
    return bits % size(ring).astype(jnp.uint32)


def checked_slots(ring: Ring, slots: Any) -> jax.Array:
    """Returns slots [B] as an array. Refuses any that hold no item."""
    slots = jnp.asarray(slots, jnp.int32)
    if slots.ndim != 1:
        raise ValueError(f"slots must have the shape [batch], not {slots.shape}.")
    filled = (slots >= 0) & (slots < size(ring))
    _checks.require(filled, np.all, "Each slot must be from 0 to the buffer's size - 1.")
    return slots
