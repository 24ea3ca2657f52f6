"""Noisy DQN: it explores by learned noise on its weights, in place of random actions.

Fortunato et al., "Noisy networks for exploration", 2018.
"""

from typing import Any

from dm_env import specs

from . import _specs, dqn

__all__ = ["default_agent"]


class _Algorithm(dqn._Algorithm, noisy=True):
    pass


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> dqn.DQN:
    """Returns DQN with this preset. Any hyperparameter can be set by name."""
    algorithm = _Algorithm(_specs.num_actions(action_spec)).configure(**hyperparameters)
    return dqn.DQN._around(algorithm, obs_spec, action_spec, seed)
