"""Items stored as columns: a pytree like one item, with a leading axis of slots on each leaf."""

from typing import Any

import jax
import jax.numpy as jnp

Items = Any  # A pytree of arrays: one item, or many along a leading axis.
Spec = Any  # Like one item, with leaves that have a shape and a dtype.
Observation = Any


def zeros(spec: Spec, capacity: int) -> Items:
    def column(leaf: Any) -> jax.Array:
        if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            raise ValueError(f"Each leaf of a spec needs a shape and a dtype, unlike {leaf!r}.")
        return jnp.zeros((capacity, *leaf.shape), jax.dtypes.canonicalize_dtype(leaf.dtype))

    if not jax.tree.leaves(spec):
        raise ValueError(f"A spec needs at least one array, and {spec!r} has none.")
    return jax.tree.map(column, spec)


def actions(capacity: int, size: int | None) -> jax.Array:
    """Returns a column of whole numbers, or with a `size` one of vectors."""
    return jnp.zeros((capacity, size), jnp.float32) if size else jnp.zeros(capacity, jnp.int32)


def capacity(columns: Items) -> int:
    return len(jax.tree.leaves(columns)[0])


def put(columns: Items, slot: jax.Array, item: Items) -> Items:
    """Writes one item, in the dtypes of the columns."""

    def write(path: Any, column: jax.Array, leaf: Any) -> jax.Array:
        leaf = jnp.asarray(leaf, column.dtype)
        if leaf.shape != column.shape[1:]:
            raise ValueError(
                f"item{jax.tree_util.keystr(path)} must have the shape {column.shape[1:]} of its "
                f"spec, not {leaf.shape}."
            )
        return jax.lax.dynamic_update_index_in_dim(column, leaf, slot, 0)

    return jax.tree.map_with_path(write, columns, item)


def put_rows(columns: Items, slot: jax.Array, *items: Items) -> Items:
    """Writes items into consecutive slots."""

    def write(column: jax.Array, *leaves: Any) -> jax.Array:
        rows = jnp.stack(leaves).astype(column.dtype)
        return jax.lax.dynamic_update_slice_in_dim(column, rows, slot, 0)

    return jax.tree.map(write, columns, *items)


def take(columns: Items, slots: jax.Array) -> Items:
    """Indexes the leading axis of each leaf with slots that are known to lie within it."""

    def read(column: jax.Array) -> jax.Array:
        rows = column.reshape(len(column), -1).at[slots].get(mode="promise_in_bounds")
        # XLA copies whole rows quickly, unless it fuses this with what the reader does next.
        return jax.lax.optimization_barrier(rows).reshape(*slots.shape, *column.shape[1:])

    return jax.tree.map(read, columns)
