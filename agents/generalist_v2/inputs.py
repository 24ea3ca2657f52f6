"""Puts what the network sees on one scale, entry by entry."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ... import networks
from ...networks import OneHot
from ...networks.standardise import Moments
from ..base import Observation
from .memory import Summary

# An entry that has hardly varied must not swamp the others, for it may hold nothing but noise. So
# its deviation counts as at least a share of its range, and its range as a share of the mean range.
_LEAST_DEVIATION, _LEAST_RANGE = 0.3, 0.25
_LEAST_DEVIATION_OF_FIRST = 0.1  # Lower, so that a rare first step still stands out.


class Inputs(NamedTuple):
    """What a step is stored as."""

    observation: Observation
    summary: Summary
    first: Any


class Encoded(NamedTuple):
    """What the network gets. Each field is [B, ...]."""

    observations: Any
    nonzero: Any  # Which entries are not 0. That shows a sparse input's shape, however faint.
    places: Any  # Where each entry of the folded observation lies in its range, from 0 to 1.
    trace: Any
    keyed_trace: Any  # The same, with a scale of its own.
    recall: Any
    first: Any


class Spread(NamedTuple):
    """Of each entry of a vector, over all steps so far."""

    moments: Moments
    low: jax.Array
    high: jax.Array

    @classmethod
    def start(cls, size: int) -> "Spread":
        zeros = jnp.zeros(size, jnp.float32)
        return cls(Moments.start(size), zeros, zeros)

    def add(self, vector: jax.Array) -> "Spread":
        low, high = (jnp.where(self.moments.seen > 0, x, vector) for x in (self.low, self.high))
        moments = self.moments.add_one(vector)
        return Spread(moments, jnp.minimum(low, vector), jnp.maximum(high, vector))

    @property
    def ranges(self) -> jax.Array:
        ranges = self.high - self.low
        return jnp.maximum(ranges, _LEAST_RANGE * ranges.mean())

    def standardise(self, vectors: jax.Array | OneHot) -> jax.Array | OneHot:
        deviation = jnp.maximum(jnp.sqrt(self.moments.variance), _LEAST_DEVIATION * self.ranges)
        return _shifted_and_scaled(vectors, self.moments.mean, _inverse(deviation))

    def place(self, vectors: jax.Array) -> jax.Array:
        """Maps each entry's range to that from 0 to 1."""
        return (vectors - self.low) * _inverse(self.ranges)


class Statistics(NamedTuple):
    observations: Spread
    nonzero: Spread
    summaries: Summary  # A `Spread` of each field.
    first: Moments

    @classmethod
    def start(cls, inputs: Inputs) -> "Statistics":
        entries = Spread.start(len(dense(inputs.observation)))
        summaries = Summary(*(Spread.start(len(vector)) for vector in inputs.summary))
        return cls(entries, entries, summaries, Moments.start())

    def add(self, inputs: Inputs) -> "Statistics":
        entries = dense(inputs.observation)
        return Statistics(
            self.observations.add(entries),
            self.nonzero.add(jnp.float32(entries != 0)),
            Summary(*map(Spread.add, self.summaries, inputs.summary)),
            self.first.add_one(jnp.float32(inputs.first)),
        )

    def encode(
        self, inputs: Inputs, trace_scale: float, keyed_scale: float, recall_scale: float
    ) -> Encoded:
        """Takes inputs [B, ...], and the weight of each way to read the memory."""
        flat = networks.flatten(networks.as_float(inputs.observation))
        nonzero = flat if isinstance(flat, OneHot) else jnp.float32(flat != 0)
        trace = self.summaries.trace.standardise(inputs.summary.trace)
        deviation = jnp.maximum(jnp.sqrt(self.first.variance), _LEAST_DEVIATION_OF_FIRST)
        return Encoded(
            observations=self.observations.standardise(flat),
            nonzero=self.nonzero.standardise(nonzero),
            places=self.summaries.present.place(inputs.summary.present),
            trace=trace_scale * trace,
            keyed_trace=keyed_scale * trace,
            recall=recall_scale * self.summaries.recall.standardise(inputs.summary.recall),
            first=(inputs.first - self.first.mean) / deviation,
        )


def dense(observation: Observation) -> jax.Array:
    """Returns all entries of one observation as a vector."""
    flat = networks.flatten(networks.as_float(networks.add_batch_axis(observation)))
    if isinstance(flat, OneHot):
        place = jnp.array([*flat.possible, -1])[flat.place[0].astype(jnp.int32)]
        return jnp.float32(jnp.arange(flat.size) == place)
    return flat[0]


def _inverse(sizes: jax.Array) -> jax.Array:
    """An entry that has never varied says nothing, and gets a factor of 0."""
    return jnp.where(sizes > 1e-30, 1 / sizes, 0)


def _shifted_and_scaled(vectors: Any, mean: jax.Array, scale: jax.Array) -> jax.Array | OneHot:
    if not isinstance(vectors, OneHot):
        return (vectors - mean) * scale
    rows = jnp.array(vectors.possible)
    layout = vectors.place, vectors.size, vectors.possible
    return _ScaledOneHot(*layout, mean[None, rows], scale[None, rows])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _ScaledOneHot(OneHot):
    """Stands for `(one-hot - mean) * scale`, which is dense but needs no dense product."""

    mean: jax.Array  # [1, len(possible)]
    scale: jax.Array

    def __matmul__(self, weights: jax.Array) -> jax.Array:
        scaled = self.scale.T * weights
        return OneHot.__matmul__(self, scaled) - self.mean @ scaled
