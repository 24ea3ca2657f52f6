"""An observation that is 1 in at most one place, kept as that place."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OneHot:
    """Stands for a vector of `size` entries, of which only the `possible` ones are ever 1.

    Weights for the other entries would never be read or get a gradient, so a layer omits them.
    """

    place: Any  # An index into `possible`, or past its end for all zeros. Held in float32.
    size: int = dataclasses.field(metadata={"static": True})
    possible: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def __matmul__(self, weights: jax.Array) -> jax.Array:
        """Multiplies by weights [len(possible), width], which only picks rows."""
        return weights.at[self.place.astype(jnp.int32)].get(mode="fill", fill_value=0)
