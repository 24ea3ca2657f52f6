"""A ring for each bucket, so that rare kinds of item are kept longer and drawn as often as any."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import _checks, storage
from .storage import Items, Spec

__all__ = ["Buffer", "add", "init", "sample", "size"]


class Buffer(NamedTuple):
    items: Items  # Each leaf is [buckets * capacity, ...], one bucket after another.
    added: jax.Array  # The items ever added to each bucket, with an axis for each level.


def init(spec: Spec, capacity: int, levels: Sequence[int]) -> Buffer:
    """Returns empty buckets of `capacity` items each. Levels (2, 3) are two groups of three."""
    if np.ndim(levels) != 1 or not len(levels):
        raise ValueError(f"levels must be counts of buckets such as (2, 3), not {levels!r}.")
    shape = tuple(_checks.count("Each of levels", level) for level in levels)
    items = storage.zeros(spec, math.prod(shape) * _checks.count("capacity", capacity))
    return Buffer(items, jnp.zeros(shape, jnp.int32))


def size(buffer: Buffer) -> jax.Array:
    return jnp.minimum(buffer.added, _capacity(buffer)).sum()


def add(buffer: Buffer, item: Items, bucket: Any) -> Buffer:
    """Stores an item in the bucket with these indices, one for each level."""
    levels, indices = buffer.added.shape, jnp.atleast_1d(jnp.asarray(bucket))
    if indices.shape != (len(levels),) or jnp.issubdtype(indices.dtype, jnp.floating):
        raise ValueError(f"bucket must be an integer for each of the levels {levels}: {bucket!r}.")
    message = f"The bucket {{}} lies outside the levels {levels}."
    _checks.require(indices, lambda x: (x >= 0) & (x < levels), message)
    number = jnp.ravel_multi_index(tuple(indices.astype(jnp.int32)), levels, mode="clip")
    capacity, added = _capacity(buffer), buffer.added.ravel()
    items = storage.put(buffer.items, number * capacity + added[number] % capacity, item)
    return Buffer(items, added.at[number].add(1).reshape(levels))


def sample(buffer: Buffer, key: jax.Array, batch_size: int, return_buckets: bool = False) -> Any:
    """Picks uniformly among what is not empty, level by level, and then among a bucket's items.

    Returns items [B, ...], or with `return_buckets` those and their buckets' indices [B, levels].
    """
    _checks.not_empty(buffer.added.max())
    shape = buffer.added.ndim + 1, _checks.count("batch_size", batch_size)
    *level_draws, item_draws = jax.random.bits(key, shape, jnp.uint32)
    numbers, nodes = jnp.zeros(batch_size, jnp.int32), 1
    for width, draws in zip(buffer.added.shape, level_draws, strict=True):
        occupied = buffer.added.reshape(nodes, width, -1).any(axis=2)
        ranks = jnp.cumsum(occupied, axis=1, dtype=jnp.uint32)[numbers]
        choices = (ranks <= (draws % ranks[:, -1])[:, None]).sum(axis=1, dtype=jnp.int32)
        numbers, nodes = numbers * width + choices, nodes * width

    capacity = _capacity(buffer)
    sizes = jnp.minimum(buffer.added.ravel()[numbers], capacity).astype(jnp.uint32)
    items = storage.take(buffer.items, numbers * capacity + (item_draws % sizes).astype(jnp.int32))
    if return_buckets:
        return items, jnp.stack(jnp.unravel_index(numbers, buffer.added.shape), axis=1)
    return items


def _capacity(buffer: Buffer) -> int:
    return storage.capacity(buffer.items) // buffer.added.size
