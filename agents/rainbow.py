"""Rainbow: DQN with all six of its improvements.

Hessel et al., "Rainbow: combining improvements in deep reinforcement learning", 2018.
"""

from typing import Any

from dm_env import specs

from . import _specs, dqn

__all__ = ["default_agent"]


class _Algorithm(
    dqn._Algorithm,
    double=True,
    dueling=True,
    noisy=True,
    n_step=5,
    replay="prioritised",
    two_hot=True,
    num_bins=21,
    value_unit=0.3,
    replay_capacity=100_000,
    sgd_period=4,
):
    pass


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> dqn.DQN:
    """Returns DQN with this preset. Any hyperparameter can be set by name."""
    algorithm = _Algorithm(_specs.num_actions(action_spec)).configure(**hyperparameters)
    return dqn.DQN._around(algorithm, obs_spec, action_spec, seed)
