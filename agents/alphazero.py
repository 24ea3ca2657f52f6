"""AlphaZero: tree search in the true simulator, guided by a policy and a value that learn from it.

Silver et al., "A general reinforcement learning algorithm that masters chess, shogi, and Go through
self-play", 2018.
"""

from collections.abc import Callable
from typing import Any

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
from dm_env import specs

from ..environments._simulator import Simulator
from ..networks import _mlp
from ..networks._pure import Network
from . import _specs
from ._privileged import PrivilegedAgent
from ._search_learner import Batch, Fit, SearchLearner, TrainingState
from ._tree_search import Node
from .base import AgentState

__all__ = ["AlphaZero", "TrainingState", "default_agent"]


class _Algorithm(SearchLearner, hidden_sizes=(64, 64), epsilon=0.0):
    _privileged = True

    def default_network(self) -> Network:
        return self.mlp(_mlp.flat_logits_and_value, (self.num_bins,))

    def init_network(self, key: jax.Array, obs_spec: Any) -> hk.Params:
        return self.init_params(key, obs_spec, ((1, self.num_actions), (1, self.num_bins)))

    def predict(self, params: hk.Params, observations: Any) -> tuple[jax.Array, jax.Array]:
        return self.network.apply(params, observations)

    def node(self, training: TrainingState, observation: Any, state: Any = ()) -> Node:
        logits, value_logits = self.network.apply_one(training.params, observation)
        return Node(state, logits, self.expected(value_logits))

    def policy(self, training: TrainingState, observation: Any) -> jax.Array:
        return jax.nn.softmax(self.node(training, observation).logits)

    def value(self, training: TrainingState, observation: Any) -> jax.Array:
        return self.node(training, observation).value

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any, Any]:
        logits = self.node(state.training, timestep.observation).logits
        return jax.random.categorical(key, logits), (), jax.nn.softmax(logits)

    def plan(
        self,
        state: AgentState,
        key: jax.Array,
        timestep: dm_env.TimeStep,
        simulator: Simulator,
        greedy: bool = False,
    ) -> tuple[jax.Array, Any, Any]:
        def expand(world: Any, key: jax.Array, action: jax.Array) -> Any:
            outcome = simulator.step(world, key, action)
            _, reward, discount, observation = outcome.timestep
            node = self.node(state.training, observation, outcome.state)
            return reward, self.discount * discount, node

        root = self.node(state.training, timestep.observation, simulator.state)
        return self.act_by_search(key, root, expand, greedy)

    def loss(self, params: hk.Params, batch: Batch) -> tuple[jax.Array, Fit]:
        observations, policies, returns = jax.tree.map(
            lambda x: x[:, 0], (batch.observations, batch.targets.policies, batch.targets.values)
        )
        logits, value_logits = self.predict(params, observations)
        policy_loss = jnp.mean(batch.weights * optax.softmax_cross_entropy(logits, policies))
        value_loss = jnp.mean(batch.weights * self.two_hot_loss(value_logits, returns))
        loss = policy_loss + self.value_cost * value_loss
        losses = {"loss": loss, "policy_loss": policy_loss, "value_loss": value_loss}
        return loss, self.fit(losses, (logits, value_logits), batch.targets)


class AlphaZero(PrivilegedAgent):
    """AlphaZero. `network` maps observations [B, ...] to logits [B, A] and [B, num_bins]."""

    def __init__(
        self,
        obs_spec: Any,
        action_spec: specs.DiscreteArray,
        seed: int = 0,
        *,
        network: Callable[[Any], tuple[jax.Array, jax.Array]] | None = None,
        optimizer: optax.GradientTransformation | None = None,
        **hyperparameters: Any,
    ) -> None:
        algorithm = _Algorithm(_specs.num_actions(action_spec)).using(network, optimizer)
        super().__init__(algorithm.configure(**hyperparameters), obs_spec, action_spec, seed)

    def policy(self, observation: Any) -> np.ndarray:
        """Returns the network's action probabilities [num_actions], without a search."""
        return self._inspect(_Algorithm.policy, observation)

    def value(self, observation: Any) -> float:
        """Returns the network's value of one observation."""
        return float(self._inspect(_Algorithm.value, observation))


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> AlphaZero:
    """Returns AlphaZero with an MLP and Adam. Any hyperparameter can be set by name."""
    return AlphaZero(obs_spec, action_spec, seed, **hyperparameters)
