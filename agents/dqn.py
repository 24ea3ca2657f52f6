"""DQN: Q-learning from replay, with a target network, and options that combine freely.

Mnih et al., "Human-level control through deep reinforcement learning", 2015.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
from dm_env import specs

from ..replay.steps import Step
from . import _diagnostics, _learner, _specs
from ._algorithm_agent import AlgorithmAgent
from ._dqn_network import NetworkOptions
from ._dqn_replay import ReplayOptions
from ._hyperparameters import FLAG, FRACTION, LAYERS, POSITIVE, hyperparameter
from ._policies import allowed, epsilon_greedy, masked, pick
from .base import AgentState, Metrics

__all__ = ["DQN", "TrainingState", "default_agent"]


class TrainingState(NamedTuple):
    params: hk.Params
    target_params: hk.Params
    opt_state: optax.OptState
    step: jax.Array


class _Algorithm(NetworkOptions, ReplayOptions):
    hidden_sizes: tuple[int, ...] = hyperparameter(LAYERS, "MLP widths", default=(64, 64))
    learning_rate: float = hyperparameter(POSITIVE, "Adam's step size", default=1e-3)
    epsilon: float = hyperparameter(
        FRACTION, "chance of a random action, unless noisy", default=0.05
    )
    double: bool = hyperparameter(FLAG, "the online network picks the next action", default=False)

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        params = self.init_network(key, obs_spec)
        training = TrainingState(params, params, self.optimizer.init(params), jnp.int32(0))
        return AgentState(training, buffer=self.init_buffer(obs_spec))

    def q_values(self, training: TrainingState, observation: Any, key: Any = None) -> jax.Array:
        batch = jax.tree.map(lambda x: x[None], observation)
        return self.to_values(self.outputs(training.params, batch, key))[0]

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any, Any]:
        key, noise_key = self._split(key, 2)
        q_values = self.q_values(state.training, timestep.observation, noise_key)
        epsilon = 0.0 if self.noisy else self.epsilon
        return epsilon_greedy(key, q_values, epsilon, allowed(timestep.observation)), (), ()

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        key, noise_key = self._split(key, 2)
        batch, weights, slots = self.sample(state.buffer, key, state.training.step)
        training, metrics, errors = self.sgd_step(state.training, batch, weights, noise_key)
        buffer = self.reprioritise(state.buffer, slots, errors)
        return state._replace(training=training, buffer=buffer), metrics

    def loss(
        self, params: hk.Params, target_params: hk.Params, batch: Step, weights: Any, key: Any
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the weighted mean loss, and each transition's error [B]."""
        online_key, target_key, picking_key = self._split(key, 3)
        q_t = self.to_values(self.outputs(target_params, batch.o_t, target_key))
        mask = allowed(batch.o_t)
        if self.double:
            picker = self.outputs(jax.lax.stop_gradient(params), batch.o_t, picking_key)
            v_t = pick(q_t, masked(self.to_values(picker), mask).argmax(axis=1))
        else:
            v_t = masked(q_t, mask).max(axis=1)

        outputs = self.outputs(params, batch.o_tm1, online_key)
        if not self.two_hot:
            errors = self.td_errors(outputs, v_t, batch)
            return jnp.mean(weights * errors**2), errors
        logits, targets = pick(outputs, batch.a_tm1), batch.r_t + self.discount * batch.d_t * v_t
        losses = optax.softmax_cross_entropy(logits, self.support.encode(targets))
        errors = self.support.squash(targets) - self.support.squash(self.to_values(logits))
        return jnp.mean(weights * losses), errors

    def sgd_step(
        self, state: TrainingState, batch: Step, weights: Any = 1.0, key: Any = None
    ) -> tuple[TrainingState, Metrics, jax.Array]:
        """Also returns the errors [B]. The key is for the noise, if there is any."""
        gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, errors), gradients = gradient(state.params, state.target_params, batch, weights, key)
        params, opt_state = self.descend(state.params, state.opt_state, gradients)
        step = state.step + 1
        target_params = self.next_target(params, state.target_params, step)
        return TrainingState(params, target_params, opt_state, step), {"loss": loss}, errors

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        params, target_params, _, step = state.training
        key, noise_key = jax.random.split(key)
        batch, weights, _ = self.sample(state.buffer, key, step)
        gradient = jax.grad(self.loss, has_aux=True)
        gradients, _ = gradient(params, target_params, batch, weights, noise_key)
        values = self.to_values(self.outputs(params, batch.o_tm1))
        return _diagnostics.norms(params, gradients) | _diagnostics.spread("value", values)

    def _split(self, key: Any, count: int) -> Any:
        """Without noise, only the first key is of use."""
        return jax.random.split(key, count) if self.noisy else [key] + [None] * (count - 1)


class DQN(AlgorithmAgent):
    """DQN with your own network, from observations [B, ...] to values [B, num_actions].

    `options` are further hyperparameters, such as `double=True`. With `two_hot` the network gives
    each value as logits, in a last axis. With `dueling` it returns (values [B], advantages).
    """

    def __init__(
        self,
        obs_spec: Any,
        action_spec: specs.DiscreteArray,
        network: Callable[[Any], Any],
        optimizer: optax.GradientTransformation,
        batch_size: int,
        epsilon: float,
        rng: hk.PRNGSequence,
        discount: float,
        replay_capacity: int,
        min_replay_size: int,
        sgd_period: int,
        target_update_period: int,
        **options: Any,
    ) -> None:
        algorithm = _Algorithm(_specs.num_actions(action_spec))
        algorithm = algorithm.using(network, optimizer).configure(
            batch_size=batch_size,
            epsilon=epsilon,
            discount=discount,
            replay_capacity=replay_capacity,
            min_replay_size=min_replay_size,
            sgd_period=sgd_period,
            target_update_period=target_update_period,
            **options,
        )
        super().__init__(algorithm, obs_spec, action_spec, _learner.seed_from(rng))

    def q_values(self, observation: Any) -> np.ndarray:
        """Returns the action values [num_actions] of one observation, without noise."""
        return self._inspect(_Algorithm.q_values, observation)


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> DQN:
    """Returns DQN with an MLP and Adam. Any hyperparameter can be set by name."""
    algorithm = _Algorithm(_specs.num_actions(action_spec)).configure(**hyperparameters)
    return DQN._around(algorithm, obs_spec, action_spec, seed)
