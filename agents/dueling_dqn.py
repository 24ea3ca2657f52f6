"""Dueling DQN: an action's value is the state's value plus a centred advantage.

So the error of any one action teaches the value of the state, and with it that of all the others.

Wang et al., "Dueling network architectures for deep reinforcement learning", 2016.
"""

from typing import Any

import jax

from . import dqn
from .base import Spec
from .parts import hyperparameters as hp
from .parts.q_networks import QNetwork

__all__ = ["Algorithm", "default_agent"]


class DuelingNetwork(QNetwork):
    """Has two streams. By default they share all hidden layers but the last."""

    def join(self, value: jax.Array, advantages: jax.Array) -> jax.Array:
        """Maps a value [B] and advantages [B, num_actions] to action values [B, num_actions].

        Without the mean, any constant could pass from one stream to the other.
        """
        return value[:, None] + advantages - advantages.mean(axis=1, keepdims=True)


class Algorithm(dqn.Algorithm):
    improvement = "dueling"
    step_cost = 1.8

    @property
    def network(self) -> QNetwork:
        sizes = self.hidden_sizes, self.num_actions
        return DuelingNetwork(
            self.own_network, *sizes, dueling=True, pixel_ranges=self.pixel_ranges
        )


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, algorithm: Any = Algorithm, **settings: Any
) -> dqn.DQN:
    """Returns Dueling DQN with an MLP and Adam. Any hyperparameter can be set by name."""
    return dqn.DQN(obs_spec, action_spec, seed=seed, algorithm=algorithm, **settings)
