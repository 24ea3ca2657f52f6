"""A network of action values, plain or with dueling streams, noise and values on bins."""

from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
from dm_env import TimeStep

from ... import networks
from ...networks import noisy
from ...networks.two_hot import Support
from ..base import AgentState, Metrics, Observation, Spec
from . import diagnostics, dqn_family, keys, policies

__all__ = ["Inspectable", "QNetwork", "best_value", "greedy"]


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
        return self.values(params, self.outputs(params, observations, key))

    def apply_one(self, params: hk.Params, observation: Observation, key: Any = None) -> jax.Array:
        return self.apply(params, networks.add_batch_axis(observation), key)[0]

    def outputs(self, params: hk.Params, observations: Observation, key: Any = None) -> jax.Array:
        """Returns the values, or with a support their logits [B, num_actions, num_bins]."""
        if self.initial_noise is not None and key is not None:
            params = noisy.perturbed(params, key)
        outputs = self._network.apply(params, observations)
        return self.join(*outputs) if self.dueling else outputs

    def values(self, params: hk.Params, outputs: jax.Array) -> jax.Array:
        """Maps what `outputs` gave under these parameters to action values [B, num_actions]."""
        return self.support.of(params).expected(outputs) if self.support else outputs

    def join(self, value: jax.Array, advantages: jax.Array) -> jax.Array:
        """Makes one output of the two dueling streams."""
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


def greedy(
    algorithm: Any, state: AgentState, key: jax.Array, timestep: TimeStep
) -> tuple[jax.Array, Any]:
    """Is the `act_greedily` of an algorithm that has `q_values(state, observation)`."""
    q_values = algorithm.q_values(state, timestep.observation)
    return policies.epsilon_greedy(key, q_values, 0.0, timestep.observation), state.actor


def best_value(algorithm: Any, state: AgentState, timestep: TimeStep) -> jax.Array:
    """Is the `state_value` of such an algorithm."""
    q_values = algorithm.q_values(state, timestep.observation)
    return policies.masked(q_values, timestep.observation).max()


class Inspectable(dqn_family.Base):
    """Evaluation, inspection and hints for speed, for an algorithm such as DQN.

    It must have a `QNetwork` as its `network`, and DQN's `sample`, `loss` and `sgd_period`.
    """

    @property
    def quick_to_compile(self) -> bool:  # type: ignore[override]
        return getattr(self, "own_network", None) is None  # A CNN would take a tenth longer.

    @property
    def steps_per_update(self: Any) -> int:  # type: ignore[override]
        return self.sgd_period

    def q_values(self: Any, state: AgentState, observation: Observation) -> jax.Array:
        return self.network.apply_one(state.training.params, observation)

    act_greedily = greedy
    state_value = best_value

    def recorded_outputs(self, state: AgentState, timestep: TimeStep) -> dict[str, jax.Array]:
        return {"q_values": self.q_values(state, timestep.observation)}

    def diagnose(self: Any, state: AgentState, key: jax.Array) -> Metrics:
        sample_key, loss_key = jax.random.split(key)
        training, batch = state.training, self.sample(state, sample_key)
        gradients, _ = jax.grad(self.loss, has_aux=True)(training.params, training, batch, loss_key)
        values = self.network.apply(training.params, batch.steps.o_tm1)
        return diagnostics.norms(training.params, gradients) | diagnostics.spread("value", values)
