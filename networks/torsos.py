"""Torsos: networks from observations to features, to which an agent adds its own linear heads.

Young and Tian, "MinAtar: an Atari-inspired testbed for thorough and reproducible reinforcement
learning experiments", 2019, for the CNN.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import haiku as hk
import jax
import jax.numpy as jnp

from ..checks import pixels
from .mlp import Linear, flatten
from .pure import Network, Observation, Spec, as_float, call_with


@dataclasses.dataclass(frozen=True)
class Torso:
    """Marks a Haiku function from observations [B, ...] to features [B, F]. Use it as a decorator.

    The function gets integer pixels as numbers up to 1.
    """

    function: Callable[..., jax.Array]
    name: str | None = dataclasses.field(default=None, kw_only=True)  # By which `--set` finds it.
    ranges: tuple[float, ...] = dataclasses.field(default=(), kw_only=True, repr=False)

    def __call__(self, observations: Observation, is_training: bool = False) -> jax.Array:
        observations = as_float(observations, self.ranges)
        features = call_with(self.function, observations, is_training=is_training)
        if not hasattr(features, "ndim") or features.ndim < 2:
            shapes = jax.tree.map(jnp.shape, features)
            raise ValueError(f"A torso must return one array of features [B, F], not {shapes}.")
        return features.reshape(len(features), -1)

    @property
    def __wrapped__(self) -> Callable[..., jax.Array]:
        return self.function

    def fitted_to(self, obs_spec: Spec) -> Self:
        return dataclasses.replace(self, ranges=pixel_ranges(obs_spec))


def pixel_ranges(obs_spec: Spec) -> tuple[float, ...]:
    """Returns what `as_float` is to divide each array by, or () if no array needs that."""
    ranges = tuple(map(pixels.brightest, jax.tree.leaves(obs_spec)))
    return ranges if set(ranges) != {1} else ()


def default_or_own(
    own: Callable[..., Any] | None,
    default: Callable[..., Any],
    hidden_sizes: Sequence[int],
    num_actions: int,
    *more: Any,
    ranges: tuple[float, ...] = (),
) -> Network:
    """Returns `default(observations, hidden_sizes, num_actions, *more)`, or the user's network.

    A torso stands in for the hidden layers, and any other function for all of `default`. That
    takes the algorithm's `pixel_ranges` as `ranges`.
    """
    if own is None:
        return Network(default, hidden_sizes, num_actions, *more, ranges=ranges)
    if isinstance(own, Torso):
        return Network(default, (), num_actions, *more, torso=own)
    return Network(own, num_actions=num_actions)


def _cnn(observations: Observation) -> jax.Array:
    """16 filters of 3 × 3 on each image [B, H, W] or [B, H, W, C], then 128 units on all."""
    leaves = jax.tree.leaves(observations)
    is_image = [leaf.ndim in (3, 4) and min(leaf.shape[1:3]) >= 3 for leaf in leaves]
    if not any(is_image):
        raise ValueError(
            "The CNN needs images [height, width] or [height, width, channels] of at least 3 × 3, "
            f"but these observations have the shapes {[leaf.shape[1:] for leaf in leaves]}."
        )
    parts = [_convolved(x) if image else x for x, image in zip(leaves, is_image, strict=True)]
    return jax.nn.relu(Linear(128, name="hidden")(flatten(parts)))


def _convolved(images: jax.Array) -> jax.Array:
    """A convolution without padding, as one product over patches."""
    size, height, width = images.shape[:3]
    images = images.reshape(size, height, width, -1)
    shifted = [images[:, i : height - 2 + i, j : width - 2 + j] for i in range(3) for j in range(3)]
    patches = jnp.concatenate(shifted, axis=3)
    outputs = Linear(16, name="convolution")(patches.reshape(-1, patches.shape[3]))
    return jax.nn.relu(outputs).reshape(size, -1)


def _layer_norm_mlp(observations: Observation) -> jax.Array:
    """Two layers of 64 units, each normalised before its ReLU."""
    hidden: Any = flatten(observations)
    for _ in range(2):
        normalise = hk.LayerNorm(axis=-1, create_scale=True, create_offset=True)
        hidden = jax.nn.relu(normalise(Linear(64, name="hidden")(hidden)))
    return hidden


cnn = Torso(_cnn, name="cnn")
layer_norm_mlp = Torso(_layer_norm_mlp, name="layer_norm_mlp")
