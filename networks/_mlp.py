"""The default networks, as Haiku functions of a batch of observations."""

import math
from collections.abc import Sequence
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from ._one_hot import OneHot
from ._product import product


def q_values(
    observations: Any, hidden_sizes: Sequence[int], num_actions: int, bins: tuple[int, ...] = ()
) -> jax.Array:
    """Returns action values [B, num_actions], or their logits [B, num_actions, *bins]."""
    return _shaped(flatten(observations), hidden_sizes, (num_actions, *bins), "mlp")


def value_and_advantages(
    observations: Any, hidden_sizes: Sequence[int], num_actions: int, bins: tuple[int, ...] = ()
) -> tuple[jax.Array, jax.Array]:
    """Returns [B, *bins] and [B, num_actions, *bins], from streams that part at the last layer."""
    inputs, own = flatten(observations), hidden_sizes[-1:]
    if shared := hidden_sizes[:-1]:
        inputs = jax.nn.relu(Mlp(shared, name="torso")(inputs))
    value = _shaped(inputs, own, bins, "value")
    return value, _shaped(inputs, own, (num_actions, *bins), "advantages")


def logits_and_value(
    observations: Any, hidden_sizes: Sequence[int], num_actions: int
) -> tuple[jax.Array, jax.Array]:
    """Returns logits [B, num_actions] and values [B] from one torso.

    The torso's last layer has no activation, as in bsuite's baseline.
    """
    embedding = Mlp(hidden_sizes, name="torso")(flatten(observations))
    logits = Linear(num_actions, name="policy")(embedding)
    values = Linear(1, name="value")(embedding)
    return logits, values[:, 0]


def flat_logits_and_value(
    observations: Any, hidden_sizes: Sequence[int], num_actions: int, bins: tuple[int, ...] = ()
) -> tuple[jax.Array, jax.Array]:
    """Returns logits [B, num_actions] and values [B, *bins] from one torso. Both start at 0."""
    embedding = jax.nn.relu(Mlp(hidden_sizes, name="torso")(flatten(observations)))
    logits = Linear(num_actions, name="policy", gain=0)(embedding)
    return logits, Linear(math.prod(bins), name="value", gain=0)(embedding).reshape(-1, *bins)


def normalised_value_and_advantages(
    inputs: tuple[Any, jax.Array], hidden_sizes: Sequence[int], num_actions: int
) -> jax.Array:
    """Maps observations and traces to [B, 1 + num_actions], which start at 0."""
    hidden = flatten(inputs[0])
    for depth, width in enumerate(hidden_sizes):
        hidden = Linear(width, name=f"linear_{depth}")(hidden)
        if depth == 0:  # Starts at 0, so that the past matters only where it helps.
            hidden += Linear(width, name="trace", gain=0)(inputs[1])
        size = jnp.mean(hidden**2, axis=1, keepdims=True)
        hidden = jax.nn.relu(hidden * jax.lax.rsqrt(size + 1e-2))
    return Linear(1 + num_actions, name="heads", gain=0)(hidden)


def with_heads_times(params: hk.Params, factor: jax.Array) -> hk.Params:
    """Returns the parameters of that network with outputs that are larger by this factor."""
    return {**params, "heads": jax.tree.map(lambda leaf: factor * leaf, params["heads"])}


def _shaped(
    inputs: jax.Array | OneHot, hidden_sizes: Sequence[int], shape: tuple[int, ...], name: str
) -> jax.Array:
    return Mlp([*hidden_sizes, math.prod(shape)], name=name)(inputs).reshape(-1, *shape)


class Linear(hk.Module):
    """Has the parameters and the outputs of `hk.Linear`, is quicker, and takes a `OneHot` too."""

    def __init__(self, width: int, name: str, gain: float = 1.0) -> None:
        super().__init__(name)
        self._width, self._gain = width, gain

    def __call__(self, inputs: jax.Array | OneHot) -> jax.Array:
        if isinstance(inputs, OneHot):
            outputs = inputs @ self._weights(inputs.size, np.array(inputs.possible))
        else:
            outputs = product(inputs, self._weights(inputs.shape[1], np.arange(inputs.shape[1])))
        return outputs + hk.get_parameter("b", (self._width,), jnp.float32, jnp.zeros)

    def _weights(self, fan_in: int, rows: np.ndarray) -> jax.Array:
        def init(shape: Sequence[int], dtype: Any) -> jax.Array:
            draw = hk.initializers.TruncatedNormal(self._gain * fan_in**-0.5)
            whole = draw((fan_in, self._width), dtype)
            return whole if len(rows) == fan_in else whole[rows]

        return hk.get_parameter("w", (len(rows), self._width), jnp.float32, init)


class Mlp(hk.Module):
    """`hk.nets.MLP` made of our `Linear`: ReLUs between the layers, and none after the last."""

    def __init__(self, widths: Sequence[int], name: str) -> None:
        super().__init__(name)
        self._layers = [Linear(width, f"linear_{i}") for i, width in enumerate(widths)]

    def __call__(self, inputs: jax.Array | OneHot) -> jax.Array:
        outputs = self._layers[0](inputs)
        for layer in self._layers[1:]:
            outputs = layer(jax.nn.relu(outputs))
        return outputs


def flatten(observations: Any) -> jax.Array | OneHot:
    """Joins the leaves [B, ...] of nested observations into [B, features]."""
    if isinstance(observations, OneHot):
        return observations
    return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(observations)], axis=1)
