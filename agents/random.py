"""Uniformly random actions: the floor against which scores are read."""

import secrets
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from dm_env import TimeStep

from . import AlgorithmAgent
from .base import AgentState, Decision, Metrics, Spec, Transition
from .parts import hyperparameters as hp
from .parts import policies

__all__ = ["Algorithm", "Random", "default_agent"]


class Algorithm(hp.Configurable):
    respects_masks = compact_observations = True
    step_cost = 0.02

    def init(self, key: jax.Array, obs_spec: Spec, action_spec: Spec) -> AgentState:
        return AgentState()

    def act(self, state: AgentState, key: jax.Array, timestep: TimeStep) -> Decision:
        if policies.allowed(timestep.observation) is None:
            return jax.random.randint(key, (), 0, self.num_actions), (), ()
        ties = jnp.zeros(self.num_actions)
        return policies.epsilon_greedy(key, ties, 0.0, timestep.observation), (), ()

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        return state

    def ready(self, state: AgentState) -> bool:
        return False

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        return state, {}


class Random(AlgorithmAgent, algorithm=Algorithm):
    """Picks each action with equal probability. Without a seed it draws one."""

    def __init__(
        self,
        action_spec: Spec,
        seed: int | None = None,
        *,
        obs_spec: Spec = None,
        algorithm: type[Algorithm] = Algorithm,
        **settings: Any,
    ) -> None:
        seed = secrets.randbits(32) if seed is None else seed
        # Without a spec the agent is shown no observations, so they can be of any form.
        names = obs_spec if isinstance(obs_spec, Mapping) else getattr(obs_spec, "_fields", ())
        has_mask = policies.MASK in names
        seen = obs_spec if has_mask or algorithm is not Algorithm else None
        super().__init__(algorithm(action_spec, **settings), seen, action_spec, seed)


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, **hyperparameters: Any
) -> Random:
    """Returns the random agent, which ignores all of an observation but its mask of actions."""
    return Random(action_spec, seed, obs_spec=obs_spec, **hyperparameters)
