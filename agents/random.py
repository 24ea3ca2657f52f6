"""Uniformly random actions: the floor against which scores are read."""

import secrets
from collections.abc import Mapping
from typing import Any

import dm_env
import jax
import jax.numpy as jnp
from dm_env import specs

from ..networks._pure import MASK
from . import _specs
from ._algorithm_agent import AlgorithmAgent
from ._hyperparameters import Hyperparameters
from ._policies import allowed, epsilon_greedy
from .base import AgentState, Metrics, Transition

__all__ = ["Random", "default_agent"]


class _Algorithm(Hyperparameters):
    _respects_masks = True

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        return AgentState()

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any, Any]:
        if (mask := allowed(timestep.observation)) is not None:
            return epsilon_greedy(key, jnp.zeros(self.num_actions), mask=mask), (), ()
        return jax.random.randint(key, (), 0, self.num_actions), (), ()

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        return state

    def ready(self, state: AgentState) -> bool:
        return False

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        return state, {}


class Random(AlgorithmAgent):
    """Picks each action with equal probability. Without a seed it draws one."""

    def __init__(
        self, action_spec: specs.DiscreteArray, seed: int | None = None, *, obs_spec: Any = None
    ) -> None:
        seed = secrets.randbits(32) if seed is None else seed
        seen = obs_spec if isinstance(obs_spec, Mapping) and MASK in obs_spec else None
        super().__init__(_Algorithm(_specs.num_actions(action_spec)), seen, action_spec, seed)


def default_agent(obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0) -> Random:
    """Returns the random agent, which ignores all of an observation but its mask of actions."""
    return Random(action_spec, seed, obs_spec=obs_spec)
