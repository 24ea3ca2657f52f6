"""Noisy DQN: it explores by learned noise on its weights, in place of random actions.

Each weight is mean + scale × noise. The loss trains the first two, and each use draws the third.

Fortunato et al., "Noisy networks for exploration", 2018.
"""

from typing import Any

import haiku as hk
import jax
from dm_env import TimeStep

from ..networks import noisy
from . import dqn
from .base import AgentState, Aux, Decision, Spec
from .parts import hyperparameters as hp
from .parts import policies
from .parts.q_networks import QNetwork
from .parts.replays import Batch

__all__ = ["Algorithm", "default_agent"]


class Algorithm(dqn.Algorithm):
    initial_noise: float = hp.positive(0.5, "the first scale, times the root of a layer's inputs")

    improvement = "noisy"
    step_cost = 2.0

    def act(self, state: AgentState, key: jax.Array, timestep: TimeStep) -> Decision:
        """Is greedy under one draw of the noise, so `epsilon` plays no part."""
        tie_key, noise_key = jax.random.split(key)
        params = noisy.perturbed(state.training.params, noise_key)
        q_values = self.network.apply_one(params, timestep.observation)
        return policies.epsilon_greedy(tie_key, q_values, 0.0, timestep.observation), (), ()

    def loss(
        self, params: hk.Params, state: dqn.TrainingState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        """DQN's loss, with a draw of its own for each of the two networks."""
        online_key, target_key, key = jax.random.split(key, 3)
        state = state._replace(target_params=noisy.perturbed(state.target_params, target_key))
        return super().loss(noisy.perturbed(params, online_key), state, batch, key)

    @property
    def network(self) -> QNetwork:
        """Its parameters have a scale beside each mean."""
        return super().network._replace(initial_noise=self.initial_noise)


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, algorithm: Any = Algorithm, **settings: Any
) -> dqn.DQN:
    """Returns Noisy DQN with an MLP and Adam. Any hyperparameter can be set by name."""
    return dqn.DQN(obs_spec, action_spec, seed=seed, algorithm=algorithm, **settings)
