"""A ring whose items are drawn in proportion to their priorities.

Schaul et al., "Prioritized experience replay", 2016.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import _checks, storage, uniform
from .storage import Items, Spec

__all__ = ["Buffer", "Sample", "add", "init", "sample", "size", "update"]

# On a CPU each level costs a few kernels, whatever its width, so a wide tree beats a binary one.
_FAN_OUT = 16

_Tree = tuple[jax.Array, ...]  # From the leaves up. A level is [nodes of the next, _FAN_OUT].


class Buffer(NamedTuple):
    ring: uniform.Ring
    tree: _Tree
    highest: jax.Array  # The highest priority given so far, or 0 before the first.


class Sample(NamedTuple):
    items: Items  # Each leaf is [B, ...].
    slots: jax.Array  # [B], for `update`, and for reading n steps or sequences from the ring.
    weights: jax.Array  # [B], (1 / probability) ^ importance_exponent, scaled to a maximum of 1.
    probabilities: jax.Array  # [B]


def init(spec: Spec, capacity: int) -> Buffer:
    """Returns an empty buffer for items like `spec`, whose leaves have a shape and a dtype."""
    return Buffer(uniform.init(spec, capacity), _empty_tree(capacity), jnp.float32(0))


def size(buffer: Buffer) -> jax.Array:
    return uniform.size(buffer.ring)


def add(buffer: Buffer, item: Items, priority: Any = None) -> Buffer:
    """Stores an item. Without a priority it gets the highest so far, or 1 if none was given yet."""
    slot, ring = uniform.next_slot(buffer.ring)[None], uniform.add(buffer.ring, item)
    if priority is not None:
        return update(buffer._replace(ring=ring), slot, jnp.asarray(priority)[None])
    priority = jnp.where(buffer.highest > 0, buffer.highest, 1)
    return Buffer(ring, _with_weights(buffer.tree, slot, priority[None]), buffer.highest)


def sample(
    buffer: Buffer, key: jax.Array, batch_size: int, importance_exponent: Any = 1.0
) -> Sample:
    """Draws with replacement. At an exponent of 1, the weights undo the bias in full."""
    _checks.not_empty(buffer.ring.added)
    total = buffer.tree[-1].sum()
    _checks.require(total, lambda x: x > 0, "Cannot sample, as every priority is 0.")
    slots, priorities = _descend(buffer.tree, key, _checks.count("batch_size", batch_size))
    weights = (priorities.min() / priorities) ** importance_exponent
    return Sample(storage.take(buffer.ring.items, slots), slots, weights, priorities / total)


def update(buffer: Buffer, slots: Any, priorities: Any) -> Buffer:
    """Sets the priorities [B] of slots [B]. A slot that is named twice gets one of its two."""
    slots = uniform.checked_slots(buffer.ring, slots)
    priorities = jnp.asarray(priorities, jnp.float32)
    if slots.shape != priorities.shape:
        raise ValueError(
            f"slots and priorities must share a shape [batch], not {slots.shape} and "
            f"{priorities.shape}."
        )
    message = "Priorities must be finite and at least 0, unlike {}."
    _checks.require(priorities, lambda x: np.isfinite(x) & (x >= 0), message)
    tree = _with_weights(buffer.tree, slots, priorities)
    return Buffer(buffer.ring, tree, jnp.maximum(buffer.highest, priorities.max()))


# A tree of sums, in which drawing a slot or changing its weight takes logarithmic time.


def _empty_tree(capacity: int) -> _Tree:
    rows = math.ceil(capacity / _FAN_OUT)
    level = jnp.zeros((rows, _FAN_OUT), jnp.float32)
    return (level, *_empty_tree(rows)) if rows > 1 else (level,)


def _with_weights(tree: _Tree, slots: jax.Array, weights: jax.Array) -> _Tree:
    """Sets the weights of slots [N]. Sums are made anew, so rounding errors cannot build up."""
    levels = []
    for level in tree:
        slots, places = jnp.divmod(slots, _FAN_OUT)
        levels.append(level.at[slots, places].set(weights))
        weights = levels[-1][slots].sum(axis=1)
    return tuple(levels)


def _descend(tree: _Tree, key: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Returns slots [count], drawn with replacement, and their weights, which are never 0."""
    places = np.arange(_FAN_OUT)
    earlier = np.float32(places[:, None] < places)  # A product beats `cumsum` on a CPU.
    slots = jnp.zeros(count, jnp.int32)
    # A new draw at each level: what is left of a single float32 would be too coarse for the leaves.
    draws = jax.random.uniform(key, (len(tree), count, 1), jnp.float32)
    for level, draw in zip(reversed(tree), draws, strict=True):
        children = level[slots]
        before = jnp.matmul(children, earlier, precision="highest")
        reached = (before <= draw * children.sum(axis=1, keepdims=True)) & (children > 0)
        slots = slots * _FAN_OUT + jnp.where(reached, places, 0).max(axis=1).astype(jnp.int32)
    return slots, tree[0].ravel()[slots]
