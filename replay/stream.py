"""A ring with one row for each step, read as stretches that run on across the ends of episodes.

It stores each observation once, and a stretch needs no padding however short the episodes are.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from . import storage, uniform
from .storage import Spec

__all__ = ["Row", "add", "init", "sample"]


class Row(NamedTuple):
    """A step, which bootstraps from the next row's inputs."""

    inputs: Any
    action: Any
    reward: Any
    discount: Any
    acted: Any  # False in a row that only holds an observation to bootstrap from.
    extras: Any


def init(input_spec: Spec, extras_spec: Spec, capacity: int) -> uniform.Ring:
    """Returns an empty ring of `Row`s. One of its slots holds the inputs that come next."""
    action, number, flag = (jax.ShapeDtypeStruct((), kind) for kind in ("int32", "float32", "bool"))
    return uniform.init(Row(input_spec, action, number, number, flag, extras_spec), capacity)


def add(ring: uniform.Ring, row: Row, next_inputs: Any, cut_short: jax.Array) -> uniform.Ring:
    """`cut_short` says that the last episode did not terminate, and this row starts another.

    The inputs that follow a step wait in the next slot. The next step overwrites them, unless it
    belongs to another episode and they are still needed.
    """
    ring = uniform.add(ring._replace(added=ring.added + cut_short), row)
    waiting = row._replace(inputs=next_inputs, acted=False)
    return uniform.add(ring, waiting)._replace(added=ring.added)


def sample(ring: uniform.Ring, key: jax.Array, batch_size: int, length: int) -> Row:
    """Returns rows [length + 1, batch_size, ...].

    A stretch wraps around from the newest rows to the oldest, so all are drawn equally often. The
    waiting row lies between them, and so no step bootstraps across the seam.
    """
    size = jnp.minimum(ring.added + 1, storage.capacity(ring.items)).astype(jnp.uint32)
    starts = jax.random.bits(key, (batch_size,), jnp.uint32) % size
    return storage.take(
        ring.items, (starts + jnp.arange(length + 1, dtype=jnp.uint32)[:, None]) % size
    )
