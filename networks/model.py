"""The parts of a learned model, as Haiku functions of a batch."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from .mlp import MLP, Linear, flatten
from .one_hot import OneHot
from .pure import Observation

__all__ = ["decoder", "dense", "dynamics", "normalised", "representation"]


def representation(
    observations: Observation, hidden_sizes: Sequence[int], latent_size: int
) -> jax.Array:
    """Maps observations [B, ...] to latents [B, latent_size]."""
    return MLP([*hidden_sizes, latent_size])(flatten(observations))


def dynamics(
    inputs: tuple[jax.Array, jax.Array], hidden_sizes: Sequence[int], num_bins: int
) -> tuple[jax.Array, jax.Array]:
    """Maps latents [B, L] and one-hot actions [B, A] to next latents and reward logits."""
    latents, _ = inputs
    hidden = MLP(hidden_sizes, activate_final=True, name="torso")(flatten(inputs))
    change = Linear(latents.shape[1], name="change")(hidden)
    return latents + change, Linear(num_bins, name="reward", gain=0)(hidden)


def decoder(latents: jax.Array, hidden_sizes: Sequence[int], size: int) -> jax.Array:
    """Maps latents [B, L] to [B, size], which should be the `dense` observations."""
    return MLP([*hidden_sizes, size])(latents)


def normalised(latents: jax.Array) -> jax.Array:
    """Gives each latent a mean square of 1, so that a long unroll cannot grow without bound."""
    return latents * jax.lax.rsqrt(jnp.mean(latents**2, axis=-1, keepdims=True) + 1e-6)


def dense(observations: Observation) -> jax.Array:
    """Returns observations [B, ...] as the [B, features] that a decoder should give."""
    flat = flatten(observations)
    if isinstance(flat, OneHot):
        return jax.nn.one_hot(flat.place.astype(jnp.int32), len(flat.possible), dtype=jnp.float32)
    return flat.astype(jnp.float32)
