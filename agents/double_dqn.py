"""Double DQN: the online network picks the next action, and the target network values it.

van Hasselt et al., "Deep reinforcement learning with double Q-learning", 2016.
"""

from typing import Any

from . import dqn
from .base import Spec
from .parts import hyperparameters as hp

__all__ = ["Algorithm", "default_agent"]


class Algorithm(dqn.Algorithm):
    double = True
    step_cost = 1.2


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
