"""Running moments, and the standardised inputs that they give a network."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .mlp import flatten
from .one_hot import OneHot
from .pure import Observation, Spec, as_float, blank_batch

__all__ = ["Moments", "apply", "plain", "spec", "start", "update"]

# An input that has hardly varied so far must not swamp the others once it does.
_LEAST_DEVIATION = 0.3
_LEAST_DEVIATION_OF_FIRST = 0.1  # Lower, so that a rare first step still stands out.


class Moments(NamedTuple):
    """Of all values so far."""

    seen: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def start(cls, *shape: int) -> "Moments":
        return cls(jnp.float32(0), jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32))

    def add(self, values: jax.Array, mask: jax.Array) -> "Moments":
        """Takes in the rows of values [N, ...] that are in the mask [N]."""
        count = mask.sum(dtype=jnp.float32)
        weights = mask / jnp.maximum(count, 1)
        mean = jnp.tensordot(weights, values, 1)
        return self.merge(Moments(count, mean, jnp.tensordot(weights, (values - mean) ** 2, 1)))

    def add_one(self, value: jax.Array, counts: jax.Array | bool = True) -> "Moments":
        """Takes in one value, if it counts."""
        return self.merge(Moments(jnp.float32(counts), value, jnp.float32(0)))

    def merge(self, other: "Moments") -> "Moments":
        """Chan, Golub and LeVeque, 1979."""
        seen = self.seen + other.seen
        share, gap = other.seen / jnp.maximum(seen, 1), other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return Moments(seen, self.mean + share * gap, variance)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _StandardisedOneHot(OneHot):
    """Stands for `([one-hot, first] - mean) * scale`, which is dense but needs no dense product."""

    first: jax.Array  # [B]
    mean: jax.Array  # [1, len(possible)]
    scale: jax.Array  # [1, len(possible)]

    def __matmul__(self, weights: jax.Array) -> jax.Array:
        scaled = self.scale.T * weights
        return (
            OneHot.__matmul__(self, scaled[:-1])
            + self.first[:, None] * scaled[-1]
            - self.mean @ scaled
        )


def start(obs_spec: Spec) -> Moments:
    """Returns the moments for `apply` and `update`, before any observation."""
    flat = flatten(blank_batch(obs_spec))
    return Moments.start(1 + (len(flat.possible) if isinstance(flat, OneHot) else flat.shape[1]))


def apply(moments: Moments, observations: Observation, first: jax.Array) -> jax.Array | OneHot:
    """Returns the flat observations [B, ...] with the flag `first` [B] appended, standardised."""
    flat, first = flatten(as_float(observations)), as_float(first)
    least = jnp.full_like(moments.variance, _LEAST_DEVIATION).at[-1].set(_LEAST_DEVIATION_OF_FIRST)
    scale = 1 / jnp.maximum(jnp.sqrt(moments.variance), least)
    if not isinstance(flat, OneHot):
        return (jnp.column_stack([flat, first]) - moments.mean) * scale
    layout = flat.size + 1, (*flat.possible, flat.size)
    return _StandardisedOneHot(flat.place, *layout, first, moments.mean[None], scale[None])


def plain(moments: Moments, values: jax.Array) -> jax.Array:
    """Standardises values [B, n] as they are."""
    return (values - moments.mean) / jnp.maximum(jnp.sqrt(moments.variance), _LEAST_DEVIATION)


def update(
    moments: Moments, observations: Observation, first: jax.Array, mask: jax.Array
) -> Moments:
    """Takes in those of the inputs of `apply` that are in the mask [B]."""
    flat = flatten(as_float(observations))
    if not isinstance(flat, OneHot):
        return moments.add(jnp.column_stack([flat, as_float(first)]), mask)
    count, places = mask.sum(dtype=jnp.float32), flat.place.astype(jnp.int32)
    ones = jnp.zeros(len(flat.possible), jnp.float32).at[places].add(mask, mode="drop")
    mean = jnp.append(ones, (first & mask).sum(dtype=jnp.float32)) / jnp.maximum(count, 1)
    return moments.merge(Moments(count, mean, mean * (1 - mean)))


def spec(obs_spec: Spec) -> Spec:
    """Returns the spec of one row of what `apply` returns."""
    batch = jax.eval_shape(lambda: apply(start(obs_spec), blank_batch(obs_spec), jnp.zeros(1)))
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), batch)
