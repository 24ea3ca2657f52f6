"""The two faces of an agent: a stateful `Agent`, and the pure `Algorithm` behind ours."""

import abc
from typing import Any, NamedTuple, Protocol

import dm_env
import jax

__all__ = ["Action", "Agent", "AgentState", "Algorithm", "Metrics", "Transition"]

Action = int
Metrics = dict[str, jax.Array]


class Agent(abc.ABC):
    """Chooses actions and learns from their results. The interface is that of bsuite's agents."""

    @abc.abstractmethod
    def select_action(self, timestep: dm_env.TimeStep) -> Action:
        """Draws an action from the agent's policy."""

    @abc.abstractmethod
    def update(
        self, timestep: dm_env.TimeStep, action: Action, new_timestep: dm_env.TimeStep
    ) -> None:
        """Learns that taking `action` at `timestep` led to `new_timestep`."""

    def act(self, timestep: dm_env.TimeStep) -> Action:
        """The same call as `select_action`."""
        return self.select_action(timestep)


class AgentState(NamedTuple):
    """All that changes as an algorithm runs. Each part is a pytree of fixed shapes and dtypes."""

    training: Any = ()  # What `sgd_step` changes: parameters and optimiser state.
    actor: Any = ()  # What `act` changes, such as the ensemble member in use.
    buffer: Any = ()  # What `observe` changes: stored experience.


class Transition(NamedTuple):
    """One step. `new_timestep.discount` controls bootstrapping, and `.last()` ends the episode."""

    timestep: dm_env.TimeStep
    action: jax.Array
    new_timestep: dm_env.TimeStep
    extras: Any = ()  # What `act` returned along with the action.


class Algorithm(Protocol):
    """An agent as pure, jittable functions, written for a single unbatched run.

    On each step a backend calls `act`, then `observe`, then `learn` if `ready`. Timesteps hold
    arrays; the first of an episode has reward 0 and discount 1. Each call gets a fresh key.
    """

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        """Returns the state before any experience."""

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any, Any]:
        """Returns an action, the new `state.actor`, and extras for `observe`."""

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        """Stores a transition."""

    def ready(self, state: AgentState) -> jax.Array | bool:
        """Says whether to learn now."""

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        """Takes a batch from the buffer and does an `sgd_step`. Metrics are named scalars."""
