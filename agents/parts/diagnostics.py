"""The statistics that an algorithm's `learn` and `diagnose` return."""

import haiku as hk
import jax
import jax.numpy as jnp
import optax

from ...networks import two_hot
from ..base import Aux, Metrics
from .policies import is_forbidden

__all__ = ["entropy", "norms", "policy", "scalars", "spread"]


def scalars(aux: Aux) -> Metrics:
    """Returns the entries of a loss's `aux` that are single numbers."""
    return {name: x for name, x in aux.items() if jnp.isscalar(x)}


def norms(params: hk.Params, gradients: hk.Params) -> Metrics:
    """Returns the Euclidean norms of all weights, and of all gradients."""
    weight_norm = optax.tree.norm(two_hot.without_reach(params))
    return {"weight_norm": weight_norm, "gradient_norm": optax.tree.norm(gradients)}


def entropy(logits: jax.Array) -> jax.Array:
    """Returns the mean entropy of softmax policies [N, num_actions]."""
    return -(jax.nn.softmax(logits) * jax.nn.log_softmax(logits)).sum(axis=1).mean()


def policy(logits: jax.Array, values: jax.Array, mask: jax.Array | None = None) -> Metrics:
    """Returns the spreads of values [N] and of allowed actions' logits, in the rows of the mask."""
    allowed = ~is_forbidden(logits) if mask is None else mask[:, None] & ~is_forbidden(logits)
    return spread("value", values, mask) | spread("logit", logits, allowed)


def spread(name: str, values: jax.Array, mask: jax.Array | None = None) -> Metrics:
    """Returns the mean, least and greatest of values [N, ...], where the mask [N, ...] is true."""
    where = None if mask is None else jnp.expand_dims(mask, range(mask.ndim, values.ndim))
    return {
        f"{name}_mean": values.mean(where=where),
        f"{name}_min": values.min(where=where, initial=jnp.inf),
        f"{name}_max": values.max(where=where, initial=-jnp.inf),
    }
