"""A time-ordered ring of pytrees that overwrites its oldest item, with uniform sampling."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from . import _checks, _columns

__all__ = ["Ring", "add", "init", "sample", "size"]


class Ring(NamedTuple):
    items: Any  # Each leaf is [capacity, ...]. Item number n lies in slot n % capacity.
    added: jax.Array  # Items ever added, overwritten ones included.


def init(spec: Any, capacity: int) -> Ring:
    """Returns an empty ring for items like `spec`, whose leaves have a shape and a dtype."""
    items = _columns.zeros(spec, _checks.count("capacity", capacity))
    return Ring(items, added=jnp.zeros((), jnp.int32))


def size(ring: Ring) -> jax.Array:
    return jnp.minimum(ring.added, _columns.capacity(ring.items))


def add(ring: Ring, item: Any) -> Ring:
    return Ring(_columns.put(ring.items, _next_slot(ring), item), ring.added + 1)


def sample(ring: Ring, key: jax.Array, batch_size: int) -> Any:
    """Draws items with replacement. Each leaf is [batch_size, ...]."""
    return _columns.take(ring.items, _draw_slots(ring, key, batch_size))


def _next_slot(ring: Ring) -> jax.Array:
    return ring.added % _columns.capacity(ring.items)


def _draw_slots(ring: Ring, key: jax.Array, batch_size: int) -> jax.Array:
    _checks.not_empty(ring.added)
    # Half the work of `randint`. No slot is favoured by more than size / 2^32 of its chance.
    bits = jax.random.bits(key, (_checks.count("batch_size", batch_size),), jnp.uint32)
    return bits % size(ring).astype(jnp.uint32)
