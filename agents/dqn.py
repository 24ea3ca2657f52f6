"""DQN: one-step Q-learning from uniform replay, with a target network.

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

from ..replay import _ring
from . import _learner, _specs
from ._algorithm_agent import AlgorithmAgent
from ._hyperparameters import COUNT, FRACTION, LAYERS, POSITIVE, hyperparameter
from ._policies import epsilon_greedy
from ._q_learning import QLearner, Step
from .base import AgentState, Metrics, Transition

__all__ = ["DQN", "TrainingState", "default_agent"]


class TrainingState(NamedTuple):
    params: hk.Params
    target_params: hk.Params
    opt_state: optax.OptState
    step: jax.Array


class _Algorithm(QLearner):
    hidden_sizes: tuple[int, ...] = hyperparameter(LAYERS, "MLP widths", default=(64, 64))
    learning_rate: float = hyperparameter(POSITIVE, "Adam's step size", default=1e-3)
    batch_size: int = hyperparameter(COUNT, "transitions per SGD step", default=32)
    epsilon: float = hyperparameter(FRACTION, "chance of a random action", default=0.05)

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        params = self.init_params(key, obs_spec, output_shapes=(1, self.num_actions))
        training = TrainingState(params, params, self.optimizer.init(params), jnp.int32(0))
        return AgentState(training, buffer=_ring.init(Step.spec(obs_spec), self.replay_capacity))

    def q_values(self, training: TrainingState, observation: Any) -> jax.Array:
        return self.network.apply_one(training.params, observation)

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any, Any]:
        q_values = self.q_values(state.training, timestep.observation)
        return epsilon_greedy(key, q_values, self.epsilon), (), ()

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any]:
        return epsilon_greedy(key, self.q_values(state.training, timestep.observation)), ()

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        return state._replace(buffer=_ring.add(state.buffer, Step.of(transition)))

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        batch = _ring.sample(state.buffer, key, self.batch_size)
        training, metrics = self.sgd_step(state.training, batch)
        return state._replace(training=training), metrics

    def loss(self, params: hk.Params, target_params: hk.Params, batch: Step) -> jax.Array:
        q_tm1 = self.network.apply(params, batch.o_tm1)
        q_t = self.network.apply(target_params, batch.o_t)
        return jnp.mean(self.td_errors(q_tm1, q_t, batch) ** 2)

    def sgd_step(self, state: TrainingState, batch: Step) -> tuple[TrainingState, Metrics]:
        loss, gradients = jax.value_and_grad(self.loss)(state.params, state.target_params, batch)
        params, opt_state = self.descend(state.params, state.opt_state, gradients)
        step = state.step + 1
        target_params = self.next_target(params, state.target_params, step)
        return TrainingState(params, target_params, opt_state, step), {"loss": loss}


class DQN(AlgorithmAgent):
    """DQN with your own network, from observations [B, ...] to values [B, num_actions]."""

    def __init__(
        self,
        obs_spec: Any,
        action_spec: specs.DiscreteArray,
        network: Callable[[Any], jax.Array],
        optimizer: optax.GradientTransformation,
        batch_size: int,
        epsilon: float,
        rng: hk.PRNGSequence,
        discount: float,
        replay_capacity: int,
        min_replay_size: int,
        sgd_period: int,
        target_update_period: int,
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
        )
        super().__init__(algorithm, obs_spec, action_spec, _learner.seed_from(rng))

    def q_values(self, observation: Any) -> np.ndarray:
        """Returns the action values [num_actions] of one observation."""
        return self._inspect(_Algorithm.q_values, observation)


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> DQN:
    """Returns DQN with an MLP and Adam. Any hyperparameter can be set by name."""
    algorithm = _Algorithm(_specs.num_actions(action_spec)).configure(**hyperparameters)
    return DQN._around(algorithm, obs_spec, action_spec, seed)
