"""What the policy-gradient agents share: a policy and a critic, with or without memory."""

import dataclasses
from typing import Any, NamedTuple, Self

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..networks import _recurrent
from . import _diagnostics, _heads, _specs
from ._action_space import ActionSpace
from ._algorithm_agent import AlgorithmAgent
from ._hyperparameters import part
from ._learner import Learner
from ._policies import allowed, is_forbidden, masked
from .base import AgentState, Metrics
from .distribution import Distribution


class TrainingState(NamedTuple):
    params: hk.Params
    opt_state: optax.OptState


class PolicyLearner(Learner):
    """Its actor state is the network's memory, and an action's extras are the memory before it."""

    _respects_masks = True

    # Unless this is None, `num_actions` and "logits" stand for the outputs that its head needs.
    action_space: ActionSpace | None = part(default=None)

    @classmethod
    def for_actions(cls, action_spec: Any) -> Self:
        if _specs.is_discrete(action_spec):
            return cls(_specs.num_actions(action_spec))
        space = ActionSpace.of(action_spec)
        return cls(space.num_outputs, action_space=space)

    @property
    def action_size(self) -> int | None:
        return self.action_space.size if self.action_space else None

    def head(self, logits: jax.Array) -> _heads.Softmax | _heads.Factored:
        return (
            _heads.Factored(self.action_space, logits)
            if self.action_space
            else _heads.Softmax(logits)
        )

    def within_mask(self, outputs: Any, observations: Any) -> tuple[jax.Array, jax.Array]:
        logits, values = outputs
        return logits if self.action_space else masked(logits, allowed(observations)), values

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
        inputs = self.inputs(training, observations, first)
        outputs, memories = self.network.unroll(training.params, inputs, memory, first)
        return self.within_mask(outputs, observations), memories

    def inputs(self, training: Any, observations: Any, first: jax.Array) -> Any:
        return observations

    def look(self, training: Any, observation: Any, memory: Any, first: Any) -> Any:
        """`unroll` for one observation."""
        batch, first = jax.tree.map(lambda x: jnp.asarray(x)[None], (observation, first))
        return jax.tree.map(lambda x: x[0], self.unroll(training, batch, memory, first))

    def logits(self, training: Any, observation: Any, first: Any = True) -> jax.Array:
        return self.look(training, observation, self.network.initial_memory, first)[0][0]

    def policy(self, training: Any, observation: Any, first: Any = True) -> jax.Array:
        if self.action_space:
            raise ValueError("These actions have no list of probabilities. Use agent.distribution.")
        return jax.nn.softmax(self.logits(training, observation, first))

    def value(self, training: Any, observation: Any, first: Any = True) -> jax.Array:
        (_, value), _ = self.look(training, observation, self.network.initial_memory, first)
        return value

    def estimate(self, state: AgentState, timestep: dm_env.TimeStep) -> jax.Array:
        """Returns the critic's value, given the actor's memory."""
        return self._outputs(state, timestep)["value"]

    def _outputs(self, state: AgentState, timestep: dm_env.TimeStep) -> Metrics:
        outputs, _ = self.look(state.training, timestep.observation, state.actor, timestep.first())
        return dict(zip(("logits", "value"), outputs, strict=True))

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any, Any]:
        first = timestep.first()
        before = _recurrent.reset(first, self.network.initial_memory, state.actor)
        (logits, _), after = self.look(state.training, timestep.observation, before, first)
        return self.head(logits).sample(key), after, before

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any]:
        observation, first = timestep.observation, timestep.first()
        (logits, _), after = self.look(state.training, observation, state.actor, first)
        return self.head(logits).mode(key), after

    def describe(
        self, params: hk.Params, gradients: hk.Params, outputs: Any, mask: jax.Array
    ) -> Metrics:
        """Returns the diagnostics of logits and values [T, ...], over the rows in the mask."""
        logits, values = outputs
        spreads = _diagnostics.spread("value", values, mask)
        spreads |= _diagnostics.spread("logit", logits, mask[:, None] & ~is_forbidden(logits))
        return _diagnostics.norms(params, gradients) | spreads


class PolicyAgent(AlgorithmAgent):
    """An agent with a policy and a critic. With memory, they are asked as at an episode's start."""

    def policy(self, observation: Any) -> np.ndarray:
        """Returns the action probabilities [num_actions] for one observation."""
        return self._inspect(PolicyLearner.policy, observation)

    def distribution(self, observation: Any) -> Distribution:
        """Returns the policy at one observation, whatever the actions are."""
        return Distribution(self._space, self._inspect(PolicyLearner.logits, observation))

    def value(self, observation: Any) -> float:
        """Returns the critic's value of one observation."""
        return float(self._inspect(PolicyLearner.value, observation))
