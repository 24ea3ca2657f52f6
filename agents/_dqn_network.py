"""DQN's options for its network: dueling streams, noisy layers and two-hot values."""

from typing import Any

import haiku as hk
import jax

from ..networks import _mlp, _noisy
from ..networks._one_hot import OneHot
from ..networks._pure import Network
from ._binned import Binned
from ._hyperparameters import FLAG, POSITIVE, hyperparameter
from ._learner import Learner


class NetworkOptions(Binned, Learner):
    dueling: bool = hyperparameter(FLAG, "learn a value and advantages apart", default=False)
    noisy: bool = hyperparameter(FLAG, "learn noise on the weights", default=False)
    initial_noise: float = hyperparameter(POSITIVE, "noisy: its first scale", default=0.5)
    two_hot: bool = hyperparameter(FLAG, "learn values as weights on bins", default=False)

    @property
    def _bins(self) -> tuple[int, ...]:
        return (self.num_bins,) if self.two_hot else ()

    def default_network(self) -> Network:
        return self.mlp(_mlp.value_and_advantages if self.dueling else _mlp.q_values, self._bins)

    def init_network(self, key: jax.Array, obs_spec: Any) -> hk.Params:
        per_action = (1, self.num_actions, *self._bins)
        shapes = ((1, *self._bins), per_action) if self.dueling else per_action
        params = self.init_params(key, obs_spec, shapes)
        if not self.noisy:
            return params
        # The noise starts as it would on dense observations, where a first layer has more rows.
        if isinstance(obs_spec, OneHot):
            obs_spec = jax.ShapeDtypeStruct((obs_spec.size,), "float32")
        dense = jax.eval_shape(lambda: self.network.init(key, obs_spec))
        return _noisy.with_scales(params, self.initial_noise, like=dense)

    def outputs(self, params: hk.Params, observations: Any, key: Any = None) -> jax.Array:
        """Returns values [B, num_actions], or with `two_hot` logits [B, num_actions, num_bins].

        The noise, if any, is drawn from the key. Without a key there is none.
        """
        if self.noisy and key is not None:
            params = _noisy.perturbed(params, key)
        if not self.dueling:
            return self.network.apply(params, observations)
        value, advantages = self.network.apply(params, observations)
        return value[:, None] + advantages - advantages.mean(axis=1, keepdims=True)

    def to_values(self, outputs: jax.Array) -> jax.Array:
        return self.expected(outputs) if self.two_hot else outputs
