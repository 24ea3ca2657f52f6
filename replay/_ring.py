"""A time-ordered ring of pytrees that overwrites its oldest item, with uniform sampling."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Ring(NamedTuple):
    items: Any  # Each leaf is [capacity, ...].
    added: jax.Array  # Items ever added, overwritten ones included.


def init(spec: Any, capacity: int) -> Ring:
    """Returns an empty ring for items like `spec`, whose leaves have a shape and a dtype."""
    items = jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), spec)
    return Ring(items, added=jnp.zeros((), jnp.int32))


def size(ring: Ring) -> jax.Array:
    return jnp.minimum(ring.added, _capacity(ring))


def add(ring: Ring, item: Any) -> Ring:
    slot = ring.added % _capacity(ring)

    def write(column: jax.Array, leaf: Any) -> jax.Array:
        return jax.lax.dynamic_update_index_in_dim(column, jnp.asarray(leaf, column.dtype), slot, 0)

    return Ring(jax.tree.map(write, ring.items, item), ring.added + 1)


def sample(ring: Ring, key: jax.Array, batch_size: int) -> Any:
    """Draws from a non-empty ring with replacement. Each leaf is [batch_size, ...]."""
    # Half the work of `randint`. No slot is favoured by more than size / 2^32 of its chance.
    slots = jax.random.bits(key, (batch_size,), jnp.uint32) % size(ring).astype(jnp.uint32)
    return take(ring.items, slots)


def take(items: Any, slots: jax.Array) -> Any:
    """Indexes the leading axis of each leaf with slots [N] that are known to lie within it."""

    def read(column: jax.Array) -> jax.Array:
        rows = column.reshape(len(column), -1).at[slots].get(mode="promise_in_bounds")
        # XLA copies whole rows quickly, unless it fuses this with what the reader does next.
        return jax.lax.optimization_barrier(rows).reshape(len(slots), *column.shape[1:])

    return jax.tree.map(read, items)


def _capacity(ring: Ring) -> int:
    return jax.tree.leaves(ring.items)[0].shape[0]
