"""A network of action values, with DQN's options: dueling streams, noise and two-hot values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax

from ... import networks
from ...networks import noisy
from ...networks.two_hot import Support
from ..base import Observation, Spec
from . import keys

__all__ = ["QNetwork"]


class QNetwork(NamedTuple):
    function: Callable[..., Any] | None  # A Haiku function, or None for an MLP.
    hidden_sizes: tuple[int, ...]
    num_actions: int
    dueling: bool = False  # The function gives a value and advantages (Wang et al., 2016).
    initial_noise: float | None = None  # With one, its linear layers are noisy.
    support: Support | None = None  # With one, it gives each value as logits over these bins.
    pixel_ranges: tuple[float, ...] = ()
    dropout_key: Any = None

    def training(self, key: jax.Array) -> "QNetwork":
        """Returns the network as a loss should call it, as `Network.training` does."""
        return self._replace(dropout_key=keys.spare(key))

    def init(self, key: jax.Array, obs_spec: Spec) -> hk.Params:
        per_action = (1, self.num_actions, *self._bins)
        shapes = ((1, *self._bins), per_action) if self.dueling else per_action
        params = self._network.init(key, obs_spec, shapes)
        if self.initial_noise is None:
            return params
        # The noise starts as it would on dense observations, where a first layer has more rows.
        if isinstance(obs_spec, networks.OneHot):
            obs_spec = jax.ShapeDtypeStruct((obs_spec.size,), "float32")
        dense = jax.eval_shape(lambda: self._network.init(key, obs_spec))
        return noisy.with_scales(params, self.initial_noise, like=dense)

    def apply(self, params: hk.Params, observations: Observation, key: Any = None) -> jax.Array:
        """Returns action values [B, num_actions]. The noise, if any, is drawn from the key."""
        outputs = self.outputs(params, observations, key)
        return self.support.of(params).expected(outputs) if self.support else outputs

    def apply_one(self, params: hk.Params, observation: Observation, key: Any = None) -> jax.Array:
        return self.apply(params, networks.add_batch_axis(observation), key)[0]

    def outputs(self, params: hk.Params, observations: Observation, key: Any = None) -> jax.Array:
        """Returns the values, or with a support their logits [B, num_actions, num_bins]."""
        if self.initial_noise is not None and key is not None:
            params = noisy.perturbed(params, key)
        if not self.dueling:
            return self._network.apply(params, observations)
        value, advantages = self._network.apply(params, observations)
        return value[:, None] + advantages - advantages.mean(axis=1, keepdims=True)

    def split(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns a key to go on with, and one for the noise. Without noise, the first is `key`."""
        first, second = jax.random.split(key)
        return key if self.initial_noise is None else first, second

    @property
    def _bins(self) -> tuple[int, ...]:
        return (self.support.num_bins,) if self.support else ()

    @property
    def _network(self) -> networks.Network:
        mlp = networks.value_and_advantages if self.dueling else networks.q_values
        sizes = self.hidden_sizes, self.num_actions, self._bins
        network = networks.default_or_own(self.function, mlp, *sizes, ranges=self.pixel_ranges)
        return network.training(self.dropout_key)
