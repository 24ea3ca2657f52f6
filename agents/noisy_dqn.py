"""Noisy DQN: it explores by learned noise on its weights, in place of random actions.

Fortunato et al., "Noisy networks for exploration", 2018.
"""

from typing import Any

from . import dqn
from .base import Spec
from .parts import hyperparameters as hp

__all__ = ["Algorithm", "default_agent"]


class Algorithm(dqn.Algorithm):
    noisy = True
    step_cost = 2.0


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
