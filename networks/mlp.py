"""Linear layers and MLPs. They are Haiku's, but quicker on a CPU, and they take a `OneHot` too."""

from collections.abc import Sequence

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from ._product import product
from .one_hot import OneHot
from .pure import Observation


class Linear(hk.Module):
    """Has the parameters and outputs of `hk.Linear`. `gain` scales its first weights."""

    def __init__(self, output_size: int, gain: float = 1.0, name: str | None = None) -> None:
        super().__init__(name)
        self.output_size, self.gain = output_size, gain

    def __call__(self, inputs: jax.Array | OneHot) -> jax.Array:
        if isinstance(inputs, OneHot):
            outputs = inputs @ self._weights(inputs.size, np.array(inputs.possible))
        else:
            outputs = product(inputs, self._weights(inputs.shape[-1]))
        return outputs + hk.get_parameter("b", (self.output_size,), jnp.float32, jnp.zeros)

    def _weights(self, fan_in: int, rows: np.ndarray | None = None) -> jax.Array:
        """Returns these rows of the matrix, or all."""

        def init(shape: Sequence[int], dtype: jax.typing.DTypeLike) -> jax.Array:
            draw = hk.initializers.TruncatedNormal(self.gain * fan_in**-0.5)
            whole = draw((fan_in, self.output_size), dtype)
            return whole if rows is None else whole[rows]

        shape = fan_in if rows is None else len(rows), self.output_size
        return hk.get_parameter("w", shape, jnp.float32, init)


class MLP(hk.Module):
    """Has the parameters and outputs of `hk.nets.MLP`, with ReLUs between its layers."""

    def __init__(
        self, output_sizes: Sequence[int], activate_final: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name)
        self.layers = [Linear(size, name=f"linear_{i}") for i, size in enumerate(output_sizes)]
        self.activate_final = activate_final

    def __call__(self, inputs: jax.Array | OneHot) -> jax.Array:
        if not self.layers:
            return inputs  # type: ignore[return-value]
        outputs = self.layers[0](inputs)
        for layer in self.layers[1:]:
            outputs = layer(jax.nn.relu(outputs))
        return jax.nn.relu(outputs) if self.activate_final else outputs


def flatten(observations: Observation) -> jax.Array | OneHot:
    """Joins the leaves [B, ...] of nested observations into [B, features]."""
    if isinstance(observations, OneHot):
        return observations
    return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(observations)], axis=1)
