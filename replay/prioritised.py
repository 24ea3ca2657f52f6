"""A ring whose items are drawn in proportion to their priorities.

Schaul et al., "Prioritized experience replay", 2016.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import _checks, _sum_tree, storage, uniform
from .storage import Items, Spec

__all__ = ["Buffer", "Sample", "add", "init", "sample", "size", "update"]


class Buffer(NamedTuple):
    ring: uniform.Ring
    tree: _sum_tree.Tree
    highest: jax.Array  # The highest priority given so far, or 0 before the first.


class Sample(NamedTuple):
    items: Items  # Each leaf is [B, ...].
    slots: jax.Array  # [B], for `update`, and for reading n steps or sequences from the ring.
    weights: jax.Array  # [B], (1 / probability) ^ importance_exponent, scaled to a maximum of 1.
    probabilities: jax.Array  # [B]


def init(spec: Spec, capacity: int) -> Buffer:
    return Buffer(uniform.init(spec, capacity), _sum_tree.init(capacity), jnp.float32(0))


def size(buffer: Buffer) -> jax.Array:
    return uniform.size(buffer.ring)


def add(buffer: Buffer, item: Items, priority: Any = None) -> Buffer:
    """Stores an item. Without a priority it gets the highest so far, or 1 if none was given yet."""
    slot, ring = uniform._next_slot(buffer.ring)[None], uniform.add(buffer.ring, item)
    if priority is not None:
        return update(buffer._replace(ring=ring), slot, jnp.asarray(priority)[None])
    priority = jnp.where(buffer.highest > 0, buffer.highest, 1)
    return Buffer(ring, _sum_tree.update(buffer.tree, slot, priority[None]), buffer.highest)


def sample(
    buffer: Buffer, key: jax.Array, batch_size: int, importance_exponent: Any = 1.0
) -> Sample:
    """Draws with replacement. At an exponent of 1, the weights undo the bias in full."""
    _checks.not_empty(buffer.ring.added)
    total = buffer.tree[-1].sum()
    _checks.require(total, lambda x: x > 0, "Cannot sample, as every priority is 0.")
    slots, priorities = _sum_tree.sample(buffer.tree, key, _checks.count("batch_size", batch_size))
    weights = (priorities.min() / priorities) ** importance_exponent
    return Sample(storage.take(buffer.ring.items, slots), slots, weights, priorities / total)


def update(buffer: Buffer, slots: Any, priorities: Any) -> Buffer:
    """Sets the priorities [B] of slots [B]. A slot that is named twice gets one of its two."""
    slots, priorities = jnp.asarray(slots, jnp.int32), jnp.asarray(priorities, jnp.float32)
    if slots.ndim != 1 or slots.shape != priorities.shape:
        raise ValueError(
            f"slots and priorities must share a shape [batch], not {slots.shape} and "
            f"{priorities.shape}."
        )
    filled = (slots >= 0) & (slots < size(buffer))
    _checks.require(filled, lambda ok: ok, "Each slot must be from 0 to the buffer's size - 1.")
    message = "Priorities must be finite and at least 0, unlike {}."
    _checks.require(priorities, lambda x: np.isfinite(x) & (x >= 0), message)
    tree = _sum_tree.update(buffer.tree, slots, priorities)
    return Buffer(buffer.ring, tree, jnp.maximum(buffer.highest, priorities.max()))
