"""What the policy-gradient agents share: a softmax policy and a critic, with or without memory."""

import dataclasses
from typing import Any, NamedTuple, Self

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..networks import _recurrent
from . import _diagnostics
from ._algorithm_agent import AlgorithmAgent
from ._learner import Learner
from ._policies import epsilon_greedy
from .base import AgentState, Metrics


class TrainingState(NamedTuple):
    params: hk.Params
    opt_state: optax.OptState


class PolicyLearner(Learner):
    """Its actor state is the network's memory, and an action's extras are the memory before it."""

    def using(
        self, network: Any = None, optimizer: Any = None, initial_rnn_state: Any = None
    ) -> Self:
        changed = super().using(network, optimizer)
        if initial_rnn_state is None:
            return changed
        if network is None:
            raise ValueError("initial_rnn_state needs the recurrent network that it belongs to.")
        memory = jax.tree.map(lambda x: np.asarray(jnp.asarray(x)), initial_rnn_state)
        return dataclasses.replace(changed, own_network=_recurrent.Stepwise(network, memory))

    def replaced(self) -> dict[str, tuple[str, ...]]:
        replaced = super().replaced()
        if self.own_network:
            replaced["network"] += "core", "core_size"
        if isinstance(self.own_network, _recurrent.Recurrent):
            replaced["initial_rnn_state"] = ()
        return replaced

    def init_training(self, key: jax.Array, obs_spec: Any) -> TrainingState:
        params = self.init_params(key, obs_spec, output_shapes=((1, self.num_actions), (1,)))
        return TrainingState(params, self.optimizer.init(params))

    def unroll(self, training: Any, observations: Any, memory: Any, first: jax.Array) -> Any:
        """Maps observations [T, ...] to (logits, values), and the memory after each."""
        return self.network.unroll(training.params, observations, memory, first)

    def look(self, training: Any, observation: Any, memory: Any, first: Any) -> Any:
        """`unroll` for one observation."""
        batch, first = jax.tree.map(lambda x: jnp.asarray(x)[None], (observation, first))
        return jax.tree.map(lambda x: x[0], self.unroll(training, batch, memory, first))

    def policy(self, training: Any, observation: Any, first: Any = True) -> jax.Array:
        (logits, _), _ = self.look(training, observation, self.network.initial_memory, first)
        return jax.nn.softmax(logits)

    def value(self, training: Any, observation: Any, first: Any = True) -> jax.Array:
        (_, value), _ = self.look(training, observation, self.network.initial_memory, first)
        return value

    def estimate(self, state: AgentState, timestep: dm_env.TimeStep) -> jax.Array:
        """Returns the critic's value, given the actor's memory."""
        return self.look(state.training, timestep.observation, state.actor, timestep.first())[0][1]

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any, Any]:
        first = timestep.first()
        before = _recurrent.reset(first, self.network.initial_memory, state.actor)
        (logits, _), after = self.look(state.training, timestep.observation, before, first)
        return jax.random.categorical(key, logits), after, before

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any]:
        observation, first = timestep.observation, timestep.first()
        (logits, _), after = self.look(state.training, observation, state.actor, first)
        return epsilon_greedy(key, logits), after

    def describe(
        self, params: hk.Params, gradients: hk.Params, outputs: Any, mask: jax.Array
    ) -> Metrics:
        """Returns the diagnostics of logits and values [T, ...], over the rows in the mask."""
        logits, values = outputs
        spreads = _diagnostics.spread("value", values, mask)
        spreads |= _diagnostics.spread("logit", logits, mask)
        return _diagnostics.norms(params, gradients) | spreads


class PolicyAgent(AlgorithmAgent):
    """An agent with a policy and a critic. With memory, they are asked as at an episode's start."""

    def policy(self, observation: Any) -> np.ndarray:
        """Returns the action probabilities [num_actions] for one observation."""
        return self._inspect(PolicyLearner.policy, observation)

    def value(self, observation: Any) -> float:
        """Returns the critic's value of one observation."""
        return float(self._inspect(PolicyLearner.value, observation))
