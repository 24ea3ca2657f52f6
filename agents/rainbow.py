"""Rainbow, with two-hot values in place of its distributional update.

It has the other five improvements: double Q-learning, dueling streams, noisy layers, n-step returns
and prioritised replay. `distributional=True` gives the paper's sixth, C51.

Hessel et al., "Rainbow: combining improvements in deep reinforcement learning", 2018.
"""

from typing import Any

from . import dqn
from .base import Spec
from .parts import hyperparameters as hp

__all__ = ["Algorithm", "default_agent"]


class Algorithm(dqn.Algorithm):
    double = dueling = noisy = two_hot = True
    n_step = 5
    replay = "prioritised"
    num_bins = 21
    value_unit = 0.1
    replay_capacity = 100_000
    sgd_period = 4

    step_cost = 2.5


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec,
    action_spec: Spec,
    seed: int = 0,
    *,
    algorithm: type[dqn.Algorithm] = Algorithm,
    **hyperparameters: Any,
) -> dqn.DQN:
    """Returns DQN with these defaults. Any hyperparameter can be set by name."""
    return dqn.DQN(obs_spec, action_spec, seed=seed, algorithm=algorithm, **hyperparameters)
