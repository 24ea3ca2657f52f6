"""Double DQN: the online network picks the next action, and the target network values it.

A maximum over noisy values is too high on average, because the noise that wins the choice is
counted as value too. Two networks have different noise.

van Hasselt et al., "Deep reinforcement learning with double Q-learning", 2016.
"""

from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import rlax

from . import dqn
from .base import Aux, Spec
from .parts import hyperparameters as hp
from .parts import policies
from .parts.replays import Batch

__all__ = ["Algorithm", "default_agent"]


class Algorithm(dqn.Algorithm):
    improvement = "double"
    step_cost = 1.2

    def loss(
        self, params: hk.Params, state: dqn.TrainingState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        o_tm1, a_tm1, r_t, d_t, o_t = batch.steps
        q_tm1 = self.network.training(key).apply(params, o_tm1)  # [B, num_actions]
        q_t_value = self.network.apply(state.target_params, o_t)
        q_t_selector = policies.masked(self.network.apply(jax.lax.stop_gradient(params), o_t), o_t)
        td_errors = jax.vmap(rlax.double_q_learning)(
            q_tm1, a_tm1, r_t, self.discount * d_t, q_t_value, q_t_selector
        )
        return jnp.mean(batch.weights * td_errors**2), {"td_errors": td_errors}


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, algorithm: Any = Algorithm, **settings: Any
) -> dqn.DQN:
    """Returns Double DQN with an MLP and Adam. Any hyperparameter can be set by name."""
    return dqn.DQN(obs_spec, action_spec, seed=seed, algorithm=algorithm, **settings)
