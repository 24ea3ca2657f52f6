"""The statistics that an algorithm's `diagnose` returns."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from .base import Metrics


def norms(params: Any, gradients: Any) -> Metrics:
    return {"weight_norm": optax.tree.norm(params), "gradient_norm": optax.tree.norm(gradients)}


def spread(name: str, values: jax.Array, mask: jax.Array | None = None) -> Metrics:
    """Returns the mean, least and greatest of values [N, ...], where the mask [N, ...] is true."""
    where = None if mask is None else jnp.expand_dims(mask, range(mask.ndim, values.ndim))
    return {
        f"{name}_mean": values.mean(where=where),
        f"{name}_min": values.min(where=where, initial=jnp.inf),
        f"{name}_max": values.max(where=where, initial=-jnp.inf),
    }
