"""Summaries of one observation that need no learning. A `OneHot` gives those of its dense form."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...networks import OneHot, add_batch_axis, as_float, flatten
from ..base import Observation

__all__ = ["fingerprint", "folded"]


def fingerprint(observation: Observation) -> jax.Array:
    """Returns a uint32 that is the same for equal observations, and almost never for others."""
    flat = _flat(observation)
    size = flat.size
    factors = np.random.default_rng(0).integers(2**32, size=size, dtype=np.uint32) | 1
    if isinstance(flat, OneHot):
        table = jnp.asarray(factors[list(flat.possible), None])
        return _scrambled(_scrambled(_bits(jnp.float32(1))) * (flat @ table)[0, 0] + 1)
    return _scrambled((_scrambled(_bits(flat[0])) * factors).sum(dtype=jnp.uint32) + 1)


def folded(observation: Observation, most: int) -> jax.Array:
    """Returns the entries, with entry i added into place i % `most`."""
    flat = _flat(observation)
    width = min(flat.size, most)
    if isinstance(flat, OneHot):
        places = jnp.asarray(np.array(flat.possible)[:, None] % width + 1)
        return ((flat @ places)[0] == 1 + jnp.arange(width)).astype(jnp.float32)
    return jnp.pad(flat[0], (0, -flat.size % width)).reshape(-1, width).sum(axis=0)


def _flat(observation: Observation) -> Any:
    return flatten(as_float(add_batch_axis(observation)))


def _bits(x: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(jnp.where(x == 0, 0, x), jnp.uint32)  # -0 is 0.


def _scrambled(bits: jax.Array) -> jax.Array:
    """A bijection that spreads each bit over the others, and keeps 0 at 0."""
    for _ in range(2):
        bits = (bits ^ (bits >> 16)) * np.uint32(0x9E3779B1)
    return bits ^ (bits >> 16)
