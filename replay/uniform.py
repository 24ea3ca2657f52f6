"""A time-ordered ring of pytrees that overwrites its oldest item, with uniform sampling."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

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
    return Ring(storage.put(ring.items, _next_slot(ring), item), ring.added + 1)


def sample(ring: Ring, key: jax.Array, batch_size: int) -> Items:
    """Draws items with replacement. Each leaf is [batch_size, ...]."""
    return storage.take(ring.items, _draw_slots(ring, key, batch_size))


def _next_slot(ring: Ring) -> jax.Array:
    return ring.added % storage.capacity(ring.items)


def _draw_slots(ring: Ring, key: jax.Array, batch_size: int) -> jax.Array:
    _checks.not_empty(ring.added)
    # Half the work of `randint`. No slot is favoured by more than size / 2^32 of its chance.
    bits = jax.random.bits(key, (_checks.count("batch_size", batch_size),), jnp.uint32)
    return bits % size(ring).astype(jnp.uint32)
