"""Double DQN: the online network picks the next action, and the target network values it.

van Hasselt et al., "Deep reinforcement learning with double Q-learning", 2016.
"""

from typing import Any

from dm_env import specs

from . import _specs, dqn

__all__ = ["default_agent"]


class _Algorithm(dqn._Algorithm, double=True):
    pass


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> dqn.DQN:
    """Returns DQN with this preset. Any hyperparameter can be set by name."""
    algorithm = _Algorithm(_specs.num_actions(action_spec)).configure(**hyperparameters)
    return dqn.DQN._around(algorithm, obs_spec, action_spec, seed)
