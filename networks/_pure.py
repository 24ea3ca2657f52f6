"""A Haiku function as a pair of pure functions that take observations of any numeric type."""

from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp

MASK = "action_mask"  # The key of the mask of valid actions, in a dict observation.


class Restricted(NamedTuple):
    """An observation with a mask of actions that is imposed on an agent. No network sees it."""

    observation: Any
    mask: Any


class Network:
    """Wraps a Haiku function of a batch of float32 observations. It remembers nothing."""

    initial_memory: Any = ()

    def __init__(self, function: Callable[..., Any]) -> None:
        self._transformed: Any = hk.without_apply_rng(hk.transform(function))

    def init(self, key: jax.Array, obs_spec: Any) -> hk.Params:
        return self._transformed.init(key, blank_batch(obs_spec))

    def output_shapes(self, params: hk.Params, obs_spec: Any) -> Any:
        """Returns the shape of the output, or of each output, for a batch of one."""
        outputs = jax.eval_shape(self.apply, params, blank_batch(obs_spec))
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(outputs))
        return shapes[0] if len(shapes) == 1 else shapes

    def apply(self, params: hk.Params, observations: Any) -> Any:
        """Maps observations [B, ...] to outputs [B, ...]."""
        return self._transformed.apply(params, as_float(observations))

    def apply_one(self, params: hk.Params, observation: Any) -> Any:
        """Maps one observation to outputs without a batch axis."""
        outputs = self.apply(params, jax.tree.map(lambda x: x[None], observation))
        return jax.tree.map(lambda x: x[0], outputs)

    def unroll(
        self, params: hk.Params, observations: Any, memory: Any, first: jax.Array | None = None
    ) -> tuple[Any, Any]:
        """Maps consecutive observations [T, ...] to outputs [T, ...] and the memory after each.

        Where `first` [T] is true, the memory is reset before that observation.
        """
        return self.apply(params, observations), ()


def as_float(observations: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(jnp.float32), _visible(observations))


def blank_batch(obs_spec: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros((1, *leaf.shape), jnp.float32), _visible(obs_spec))


def _visible(observations: Any) -> Any:
    return observations.observation if isinstance(observations, Restricted) else observations
