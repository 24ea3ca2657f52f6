"""What DQN and bootstrapped DQN share: TD errors and target networks."""

from typing import Any

import chex
import dm_env
import haiku as hk
import jax
import rlax

from ..replay.steps import Step
from ._hyperparameters import COUNT, hyperparameter
from ._policies import allowed, epsilon_greedy, masked, pick
from ._replay_learner import ReplayLearner
from .base import AgentState, Metrics


class QLearner(ReplayLearner):
    """Learns action values from replay, against a periodically copied target network."""

    _respects_masks = True

    target_update_period: int = hyperparameter(COUNT, "SGD steps per target copy", default=4)

    def q_values(self, training: Any, observation: Any) -> jax.Array:
        """Returns values [num_actions], or an ensemble's [members, num_actions]."""
        raise NotImplementedError

    def _outputs(self, state: AgentState, timestep: dm_env.TimeStep) -> Metrics:
        """An ensemble gives its mean."""
        q_values = self.q_values(state.training, timestep.observation)
        return {"q_values": q_values.reshape(-1, self.num_actions).mean(axis=0)}

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any]:
        q_values = self._outputs(state, timestep)["q_values"]
        return epsilon_greedy(key, q_values, mask=allowed(timestep.observation)), state.actor

    def estimate(self, state: AgentState, timestep: dm_env.TimeStep) -> jax.Array:
        """Returns the value of the best action."""
        return masked(
            self._outputs(state, timestep)["q_values"], allowed(timestep.observation)
        ).max()

    def td_errors(self, q_tm1: jax.Array, v_t: jax.Array, batch: Step) -> jax.Array:
        """Maps online values [B, num_actions] and next states' values [B] to TD errors [B]."""
        chex.assert_shape(q_tm1, (len(batch.a_tm1), self.num_actions))
        # This is `rlax.q_learning`, whose indexing would make the gradient a slow scatter.
        taken = pick(q_tm1, batch.a_tm1)
        return jax.vmap(rlax.td_learning)(taken, batch.r_t, self.discount * batch.d_t, v_t)

    def next_target(self, params: hk.Params, target: hk.Params, step: jax.Array) -> hk.Params:
        """Returns the target parameters after SGD step number `step`."""
        due = step % self.target_update_period == 0
        return jax.lax.cond(due, lambda: params, lambda: target)
